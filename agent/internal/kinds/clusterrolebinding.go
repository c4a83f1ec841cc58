package kinds

import rbacv1 "k8s.io/api/rbac/v1"

func init() {
	type binding = *rbacv1.ClusterRoleBinding
	register(Kind{
		GroupVersionKind: rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding"),
		Plural:           "clusterrolebindings",
		History:          shortHistory, Optional: true, ValidName: rbacName,
		CreatedByUpdate: true,
	}, rules[binding]{
		support: supportTable{"ClusterRoleBinding": {honoured("apiVersion kind metadata roleRef subjects")}},
		validate: func(v *Validator, b binding) {
			v.roleRef(&b.RoleRef, "ClusterRole")
			v.subjects(b.Subjects, false)
		},
		validateUpdate: func(v *Validator, old, updated binding) { immutable(v, roleRefPath, old.RoleRef, updated.RoleRef) },
		listing:        bindingListing(func(b binding) (rbacv1.RoleRef, []rbacv1.Subject) { return b.RoleRef, b.Subjects }),
	})
}
