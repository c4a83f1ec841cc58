package auth

import (
	"fmt"
	"iter"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/minilet/minilet/agent/internal/store"
)

// grant is a binding, as it applies to one subject in one namespace, or in all for "".
type grant struct {
	binding, namespace string
	role               rbacv1.RoleRef
}

func (g grant) String() string {
	binding := fmt.Sprintf("ClusterRoleBinding %q", g.binding)
	if g.namespace != "" {
		binding = fmt.Sprintf("RoleBinding %q", g.binding+"/"+g.namespace)
	}
	return fmt.Sprintf("%s of %s %q", binding, g.role.Kind, g.role.Name)
}

// grantee is a user or a group, in a namespace or in all. An account is a user.
type grantee struct{ kind, name, namespace string }

// grantIndex has the bindings by subject, so that a request costs no more for the bindings of others.
type grantIndex struct {
	mu       sync.Mutex
	versions [2]store.Version // of the two tables of bindings
	grants   map[grantee][]grant
}

// currentGrants returns the index, which is made anew if a binding has changed, and never changed afterwards.
func (a *Access) currentGrants() map[grantee][]grant {
	index := &a.grants
	index.mu.Lock()
	defer index.mu.Unlock()
	versions := [2]store.Version{a.clusterBindings.LastChange(), a.bindings.LastChange()}
	if index.grants != nil && versions == index.versions {
		return index.grants
	}
	index.versions, index.grants = versions, map[grantee][]grant{}
	add := func(g grant, subjects []rbacv1.Subject) {
		for _, subject := range subjects {
			to := granteeOf(subject, g.namespace)
			index.grants[to] = append(index.grants[to], g)
		}
	}
	for _, b := range a.clusterBindings.List("") {
		add(grant{b.Name, "", b.RoleRef}, b.Subjects)
	}
	for _, b := range a.bindings.List("") {
		add(grant{b.Name, b.Namespace, b.RoleRef}, b.Subjects)
	}
	return index.grants
}

func granteeOf(subject rbacv1.Subject, namespace string) grantee {
	switch {
	case subject.Kind != rbacv1.ServiceAccountKind:
		return grantee{subject.Kind, subject.Name, namespace}
	case subject.Namespace == "":
		return grantee{rbacv1.UserKind, accountUsername(namespace, subject.Name), namespace}
	default:
		return grantee{rbacv1.UserKind, accountUsername(subject.Namespace, subject.Name), namespace}
	}
}

// rolesOf yields the rules of each role that a user has in a namespace, once, with a binding that gives it.
func (a *Access) rolesOf(user User, namespace string) iter.Seq2[grant, []rbacv1.PolicyRule] {
	scopes := []string{""}
	if namespace != "" {
		scopes = append(scopes, namespace)
	}
	var grantees []grantee
	for _, scope := range scopes {
		grantees = append(grantees, grantee{rbacv1.UserKind, user.Username, scope})
		for _, group := range user.Groups {
			grantees = append(grantees, grantee{rbacv1.GroupKind, group, scope})
		}
	}
	return func(yield func(grant, []rbacv1.PolicyRule) bool) {
		index, seen := a.currentGrants(), map[rbacv1.RoleRef]bool{}
		for _, to := range grantees {
			for _, g := range index[to] {
				if seen[g.role] {
					continue
				}
				seen[g.role] = true
				if rules, ok := a.rulesOf(g.role, g.namespace); ok && !yield(g, rules) {
					return
				}
			}
		}
	}
}

// rulesOf looks up the role that a binding in a namespace refers to.
func (a *Access) rulesOf(ref rbacv1.RoleRef, namespace string) ([]rbacv1.PolicyRule, bool) {
	if ref.Kind == "Role" {
		if role, ok := a.roles.Get(namespace, ref.Name); ok {
			return role.Rules, true
		}
	} else if role, ok := a.clusterRoles.Get("", ref.Name); ok {
		return role.Rules, true
	}
	return nil, false
}

// Rules lists all that roles allow a user in a namespace.
func (a *Access) Rules(user User, namespace string) []rbacv1.PolicyRule {
	var all []rbacv1.PolicyRule
	for _, rules := range a.rolesOf(user, namespace) {
		all = append(all, rules...)
	}
	return all
}

// Authorize says whether a user may make a request, and which binding allows it. The administrator needs none.
func (a *Access) Authorize(user User, request Request) (allowed bool, reason string) {
	if isAdmin(user) {
		return true, ""
	}
	needed := []rbacv1.PolicyRule{request.rule()}
	for g, rules := range a.rolesOf(user, a.scopeOf(request)) {
		if covered, _ := validation.Covers(rules, needed); covered {
			return true, "RBAC: allowed by " + g.String()
		}
	}
	return false, ""
}

// scopeOf is the namespace whose bindings count. A joined cluster's pod holds that cluster's secrets, and its namespace
// only shares a name with the one here, so all but reading its spec takes a right on the whole node.
func (a *Access) scopeOf(request Request) string {
	onlyReads := request.Subresource == "" && (request.Verb == "get" || request.Verb == "list" || request.Verb == "watch")
	if request.isAboutPods() && !onlyReads {
		if pod, ok := a.store.Pods.Get(request.Namespace, request.Name); ok && store.FromCluster(pod) {
			return ""
		}
	}
	return request.Namespace
}

func (a *Access) allows(user User, request Request) bool {
	allowed, _ := a.Authorize(user, request)
	return allowed
}

// require is Authorize, with the answer to a request that is not allowed.
func (a *Access) require(user User, request Request) error {
	if a.allows(user, request) {
		return nil
	}
	request.Namespace = a.scopeOf(request)
	return request.forbidden(user)
}
