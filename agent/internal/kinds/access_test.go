package kinds_test

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/minilet/minilet/agent/internal/admit"
)

func rbacObject(kind, fields string) string {
	return "{apiVersion: rbac.authorization.k8s.io/v1, kind: " + kind + `, metadata: {name: "system:A"}, ` + fields + "}"
}

func TestEachRuleOfRolesBindingsAndLeasesRefusesItsFaultAlone(t *testing.T) {
	const view = "roleRef: {kind: ClusterRole, name: view}, "
	for text, want := range map[string]string{
		rbacObject("Role", `rules: [{apiGroups: [""], resources: [pods]}]`):                           "rules[0].verbs: required",
		rbacObject("Role", `rules: [{verbs: [get], resources: [pods]}]`):                              "rules[0].apiGroups: required",
		rbacObject("Role", `rules: [{verbs: [get], apiGroups: [""]}]`):                                "rules[0].resources: required",
		rbacObject("Role", `rules: [{verbs: [get], nonResourceURLs: [/metrics]}]`):                    "need a ClusterRole",
		rbacObject("ClusterRole", `rules: [{verbs: [get], nonResourceURLs: [/a], resources: [b]}]`):   "need a rule of their own",
		rbacObject("ClusterRole", `aggregationRule: {}`):                                              "clusterRoleSelectors: required",
		rbacObject("ClusterRole", `aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: _}}]}`): "clusterRoleSelectors[0].matchLabels",
		rbacObject("RoleBinding", `roleRef: {kind: Role}`):                                            "roleRef.name: required",
		rbacObject("RoleBinding", `roleRef: {kind: Role, name: a/b}`):                                 "may not contain '/'",
		rbacObject("RoleBinding", `roleRef: {kind: Role, name: a, apiGroup: apps}`):                   "roleRef.apiGroup",
		rbacObject("RoleBinding", view+`subjects: [{kind: Users, name: a}]`):                          `did you mean "User"`,
		rbacObject("RoleBinding", view+`subjects: [{kind: Group}]`):                                   "subjects[0].name: required",
		rbacObject("RoleBinding", view+`subjects: [{kind: ServiceAccount, name: "a:b"}]`):             "subjects[0].name",
		rbacObject("RoleBinding", view+`subjects: [{kind: ServiceAccount, name: a, apiGroup: v1}]`):   "subjects[0].apiGroup",
		rbacObject("ClusterRoleBinding", `roleRef: {kind: Role, name: a}`):                            "roleRef.kind",
		rbacObject("ClusterRoleBinding", view+`subjects: [{kind: ServiceAccount, name: a}]`):          "subjects[0].namespace: required",

		"{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a}, spec: {leaseDurationSeconds: 0}}": "spec.leaseDurationSeconds",
		"{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a}, spec: {leaseTransitions: -1}}":    "spec.leaseTransitions",
	} {
		if errs := readFile(t, text, admit.Policy{}).Warnings; len(errs) != 1 || !strings.Contains(errs[0].String(), want) {
			t.Errorf("%s: got %v, want only %q", text, errs, want)
		}
	}
}

func TestABindingGetsItsGroupsAndKeepsItsRole(t *testing.T) {
	for _, kind := range []string{"RoleBinding", "ClusterRoleBinding"} {
		old := mustRead(t, rbacObject(kind, "roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: a}]"))[0].Object
		if b, ok := old.(*rbacv1.RoleBinding); ok && (b.RoleRef.APIGroup != rbacv1.GroupName || b.Subjects[0].APIGroup != rbacv1.GroupName) {
			t.Errorf("the binding is %v", b)
		}
		for role, want := range map[string]int{"view": 0, "edit": 1} {
			updated := mustRead(t, rbacObject(kind, "roleRef: {kind: ClusterRole, name: "+role+"}"))[0].Object
			if errs, _ := admit.Admit(old, updated, admit.Policy{}); len(errs) != want {
				t.Errorf("a %s of view to %s: got %v", kind, role, errs)
			}
		}
	}
}
