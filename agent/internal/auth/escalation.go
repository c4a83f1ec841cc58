package auth

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

const (
	// maxPermissions bounds the check of a role. A rule stands for the product of its lists, so a small request could
	// otherwise take all memory. The role "admin" has about 500.
	maxPermissions = 10_000
	// shownPermissions is how many of those that a caller lacks are named.
	shownPermissions = 10
)

// CheckWrite refuses the writes that a request's path does not give away: creating an object by PUT or apply without the
// right to create, and handing out rights that the caller lacks. old is nil for a new object.
func (a *Access) CheckWrite(ctx context.Context, old, object store.Object) error {
	c, ok := callerFrom(ctx)
	switch {
	case !ok:
		return errUnauthorized
	case isAdmin(c.user):
		return nil
	}
	kind := kinds.Of(object)
	write := Request{Verb: "create", Group: kind.Group, Resource: kind.Plural, Namespace: object.GetNamespace(), Name: c.request.Name}
	if old == nil && c.request.Verb != write.Verb {
		if err := a.require(c.user, write); err != nil {
			return err
		}
	}
	if kind.Group != rbacv1.GroupName || old != nil && changesOnlyOwnership(old, object) {
		return nil
	}
	err := a.checkEscalation(c.user, write, old, object)
	if err == nil || apierrors.IsNotFound(err) {
		return err
	}
	return apierrors.NewForbidden(schema.GroupResource{Group: kind.Group, Resource: kind.Plural}, object.GetName(), err)
}

// changesOnlyOwnership lets a controller release a role or a binding whose rights it lacks.
func changesOnlyOwnership(old, updated store.Object) bool {
	like := updated.DeepCopyObject().(store.Object)
	meta, was := kinds.MetaOf(like), kinds.MetaOf(old)
	labels, annotations := meta.Labels, meta.Annotations
	*meta = *was
	meta.Labels, meta.Annotations = labels, annotations
	return equality.Semantic.DeepEqual(old, like)
}

func (a *Access) checkEscalation(user User, write Request, old, object store.Object) error {
	write.Verb = "escalate"
	switch object := object.(type) {
	case *rbacv1.RoleBinding:
		return a.checkBinding(user, object.Namespace, object.RoleRef)
	case *rbacv1.ClusterRoleBinding:
		return a.checkBinding(user, "", object.RoleRef)
	case *rbacv1.Role:
		if !a.allows(user, write) {
			return a.checkHeld(user, object.Namespace, object.Rules)
		}
	case *rbacv1.ClusterRole:
		was, _ := old.(*rbacv1.ClusterRole)
		aggregates := object.AggregationRule != nil || was != nil && was.AggregationRule != nil
		switch {
		case a.allows(user, write):
		case !aggregates:
			return a.checkHeld(user, "", object.Rules)
		case a.checkHeld(user, "", everything()) != nil: // a selector can gather any role
			return errors.New("must have cluster-admin privileges to use the aggregationRule")
		}
	}
	return nil
}

func (a *Access) checkBinding(user User, namespace string, role rbacv1.RoleRef) error {
	bind := Request{Verb: "bind", Group: rbacv1.GroupName, Resource: kinds.Named(role.Kind).Plural, Namespace: namespace, Name: role.Name}
	if a.allows(user, bind) {
		return nil
	}
	rules, ok := a.rulesOf(role, namespace)
	if !ok { // whoever makes it later could put anything in it
		return apierrors.NewNotFound(rbacv1.Resource(bind.Resource), role.Name)
	}
	return a.checkHeld(user, namespace, rules)
}

// checkHeld fails unless a user has all that some rules allow.
func (a *Access) checkHeld(user User, namespace string, rules []rbacv1.PolicyRule) error {
	if countPermissions(rules) > maxPermissions {
		return fmt.Errorf("the role has more than %d permissions, so it takes the verb escalate to write it, and bind to bind it", maxPermissions)
	}
	held, lacking := validation.Covers(a.Rules(user, namespace), rules)
	if held {
		return nil
	}
	var named []string
	for _, rule := range lacking[:min(len(lacking), shownPermissions)] {
		what := strings.Trim(strings.Join(slices.Concat(rule.Resources, rule.APIGroups), "."), ".")
		named = append(named, strings.Join(slices.Concat(rule.Verbs, strings.Fields(what), rule.ResourceNames, rule.NonResourceURLs), " "))
	}
	if more := len(lacking) - len(named); more > 0 {
		named = append(named, fmt.Sprintf("and %d more", more))
	}
	return fmt.Errorf("user %q (groups=%q) is attempting to grant RBAC permissions not currently held: %s",
		user.Username, user.Groups, strings.Join(named, ", "))
}

// countPermissions counts in floating point, which does not overflow.
func countPermissions(rules []rbacv1.PolicyRule) (count float64) {
	for _, r := range rules {
		objects := float64(len(r.APIGroups)) * float64(len(r.Resources)) * float64(max(len(r.ResourceNames), 1))
		count += float64(len(r.Verbs)) * (objects + float64(len(r.NonResourceURLs)))
	}
	return count
}
