package kinds

import (
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func init() {
	type binding = *rbacv1.RoleBinding
	register(Kind{
		GroupVersionKind: rbacv1.SchemeGroupVersion.WithKind("RoleBinding"),
		Plural:           "rolebindings",
		Namespaced:       true, History: shortHistory, Optional: true, ValidName: rbacName,
		CreatedByUpdate: true,
	}, rules[binding]{
		support: supportTable{
			"RoleBinding": {honoured("apiVersion kind metadata roleRef subjects")},
			"RoleRef":     {honoured("apiGroup kind name")},
			"Subject":     {honoured("apiGroup kind namespace name")},
		},
		validate: func(v *Validator, b binding) {
			v.roleRef(&b.RoleRef, "Role", "ClusterRole")
			v.subjects(b.Subjects, true)
		},
		validateUpdate: func(v *Validator, old, updated binding) { immutable(v, roleRefPath, old.RoleRef, updated.RoleRef) },
		listing:        bindingListing(func(b binding) (rbacv1.RoleRef, []rbacv1.Subject) { return b.RoleRef, b.Subjects }),
	})
}

var roleRefPath = field.NewPath("roleRef")

func (v *Validator) roleRef(role *rbacv1.RoleRef, kinds ...string) {
	setIfZero(&role.APIGroup, rbacv1.GroupName)
	oneOf(v, roleRefPath.Child("apiGroup"), role.APIGroup, rbacv1.GroupName)
	oneOf(v, roleRefPath.Child("kind"), role.Kind, kinds...)
	v.matches(roleRefPath.Child("name"), role.Name, content.IsPathSegmentName)
}

// subjects checks whom a binding names. In a namespace, an account that names none is of that namespace.
func (v *Validator) subjects(subjects []rbacv1.Subject, namespaced bool) {
	for i := range subjects {
		subject, path := &subjects[i], field.NewPath("subjects").Index(i)
		switch subject.Kind {
		case rbacv1.ServiceAccountKind:
			v.matches(path.Child("name"), subject.Name, validation.IsDNS1123Subdomain)
			oneOf(v, path.Child("apiGroup"), subject.APIGroup, "")
			v.require(path.Child("namespace"), namespaced || subject.Namespace != "")
		case rbacv1.UserKind, rbacv1.GroupKind:
			setIfZero(&subject.APIGroup, rbacv1.GroupName)
			v.require(path.Child("name"), subject.Name != "")
			oneOf(v, path.Child("apiGroup"), subject.APIGroup, rbacv1.GroupName)
		default:
			oneOf(v, path.Child("kind"), subject.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind)
		}
	}
}

func bindingListing[T Object](read func(T) (rbacv1.RoleRef, []rbacv1.Subject)) listing[T] {
	role := func(binding T) string {
		ref, _ := read(binding)
		return ref.Kind + "/" + ref.Name
	}
	subjectsOf := func(kind string) func(T) string {
		return func(binding T) string {
			var names []string
			_, subjects := read(binding)
			for _, subject := range subjects {
				if subject.Kind == kind && kind == rbacv1.ServiceAccountKind {
					names = append(names, subject.Namespace+"/"+subject.Name)
				} else if subject.Kind == kind {
					names = append(names, subject.Name)
				}
			}
			return strings.Join(names, ", ")
		}
	}
	return listing[T]{columns: []column[T]{
		nameColumn[T](), {"Role", always, role}, ageColumn[T](),
		{"Users", wide, subjectsOf(rbacv1.UserKind)},
		{"Groups", wide, subjectsOf(rbacv1.GroupKind)},
		{"ServiceAccounts", wide, subjectsOf(rbacv1.ServiceAccountKind)},
	}}
}
