package auth

import (
	"context"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

func TestNobodyHandsOutARightThatTheyLack(t *testing.T) {
	type rules = []rbacv1.PolicyRule
	const rbac, notHeld = rbacv1.GroupName, "not currently held"
	pods, secrets, many := allow("get", core, "pods"), allow("get", core, "secrets"), strings.Repeat("a ", 1<<16)
	role := func(namespace string, r ...rbacv1.PolicyRule) *rbacv1.Role {
		return &rbacv1.Role{ObjectMeta: named(namespace, "r"), Rules: r}
	}
	finalized := role("a", secrets)
	finalized.Finalizers = []string{"example.com/f"}
	relabelled := clusterRole("c", "view", secrets)
	huge := rbacv1.PolicyRule{Verbs: strings.Fields(many), APIGroups: strings.Fields(many), Resources: strings.Fields(many), ResourceNames: strings.Fields(many)}

	for name, c := range map[string]struct {
		in          string // where the caller holds the rules
		holds       rules
		old, object store.Object
		want        string
	}{
		"a role of what is held":        {"a", rules{pods}, nil, role("a", pods), ""},
		"a role of more":                {"a", rules{pods}, nil, role("a", pods, secrets), notHeld + ": get secrets"},
		"an update to more":             {"a", rules{pods}, role("a", pods), role("a", secrets), notHeld},
		"a role elsewhere":              {"a", rules{pods}, nil, role("b", pods), notHeld},
		"a wildcard":                    {"a", rules{pods}, nil, role("a", allow("get", core, "*")), notHeld},
		"all names, holding one":        {"a", rules{only("p", pods)}, nil, role("a", pods), notHeld},
		"escalate":                      {"a", rules{allow("escalate", rbac, "roles")}, nil, role("a", secrets), ""},
		"escalate elsewhere":            {"a", rules{allow("escalate", rbac, "roles")}, nil, role("b", secrets), notHeld},
		"only a finalizer goes":         {"a", nil, finalized, role("a", secrets), ""},
		"too much to check":             {"a", rules{pods}, nil, role("a", huge), "more than 10000 permissions"},
		"a ClusterRole, in a namespace": {"a", everything(), nil, clusterRole("c", "", pods), notHeld},
		"a path":                        {"", rules{pods}, nil, clusterRole("c", "", allowPaths("get", "/metrics")), "get /metrics"},
		"a label that aggregates":       {"", rules{pods}, clusterRole("c", "", secrets), relabelled, notHeld},
		"an aggregation":                {"", rules{pods}, nil, aggregated("c", ""), "cluster-admin"},
		"the end of an aggregation":     {"", rules{pods}, aggregated("c", ""), clusterRole("c", ""), "cluster-admin"},
		"an aggregation, holding all":   {"", everything(), nil, aggregated("c", ""), ""},

		"a binding of what is held":    {"a", rules{pods}, nil, bindingOf("a", "ClusterRole", "granted"), ""},
		"a binding elsewhere":          {"a", rules{pods}, nil, bindingOf("b", "ClusterRole", "granted"), notHeld},
		"a binding everywhere":         {"a", rules{pods}, nil, bindingOf("", "ClusterRole", "granted"), notHeld},
		"a binding of more":            {"a", rules{pods}, nil, bindingOf("a", "ClusterRole", "view"), " more"},
		"a binding of a role to come":  {"a", rules{pods}, nil, bindingOf("a", "Role", "later"), `"later" not found`},
		"bind":                         {"a", rules{only("view", allow("bind", rbac, "clusterroles"))}, nil, bindingOf("a", "ClusterRole", "view"), ""},
		"bind, of another role":        {"a", rules{only("view", allow("bind", rbac, "clusterroles"))}, nil, bindingOf("a", "ClusterRole", "edit"), notHeld},
		"bind, of another kind":        {"a", rules{allow("bind", rbac, "roles")}, nil, bindingOf("a", "ClusterRole", "view"), notHeld},
		"bind, outside of a namespace": {"a", rules{allow("bind", rbac, "clusterroles")}, nil, bindingOf("", "ClusterRole", "view"), notHeld},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			b.grant(c.in, c.holds...)
			err := b.CheckWrite(asCI(t, Request{Verb: "create"}), c.old, c.object)
			if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func asCI(t *testing.T, request Request) context.Context {
	return context.WithValue(t.Context(), callerKey{}, caller{accountUser("default", "ci"), request})
}

func TestAnApplyThatCreatesTakesTheRightToCreate(t *testing.T) {
	b := newBox(t)
	apply, object := asCI(t, Request{Verb: "patch", Name: "c"}), &v1.ConfigMap{ObjectMeta: named("a", "c")}
	b.grant("a", allow("patch", core, "configmaps"))
	b.must(b.CheckWrite(apply, object, object))
	if err := b.CheckWrite(apply, nil, object); !strings.Contains(fmt.Sprint(err), "cannot create") {
		t.Errorf("got %v", err)
	}
	b.grant("a", only("c", allow("create", core, "configmaps")))
	b.must(b.CheckWrite(apply, nil, object))
	if b.CheckWrite(t.Context(), object, object) == nil {
		t.Error("a write passed that no guard has let in")
	}
}
