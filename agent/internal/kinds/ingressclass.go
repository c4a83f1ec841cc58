package kinds

import (
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func init() {
	register(Kind{
		GroupVersionKind: networkingv1.SchemeGroupVersion.WithKind("IngressClass"),
		Plural:           "ingressclasses",
		History:          shortHistory, Optional: true,
	}, rules[*networkingv1.IngressClass]{
		support:  supportTable{"IngressClassSpec": {honoured("controller"), warned("parameters", "they are for the class' controller, and minilet's has none")}},
		validate: (*Validator).ingressClass,
		validateUpdate: func(v *Validator, old, updated *networkingv1.IngressClass) {
			immutable(v, specPath.Child("controller"), old.Spec.Controller, updated.Spec.Controller)
		},
		listing: ingressClassListing(),
	})
}

func (v *Validator) ingressClass(class *networkingv1.IngressClass) {
	v.Add(validation.IsDomainPrefixedPath(specPath.Child("controller"), class.Spec.Controller))
	parameters, path := class.Spec.Parameters, specPath.Child("parameters")
	if parameters == nil {
		return
	}
	setIfZero(&parameters.Scope, new(networkingv1.IngressClassParametersReferenceScopeCluster))
	v.require(path.Child("kind"), parameters.Kind != "")
	v.require(path.Child("name"), parameters.Name != "")
	oneOf(v, path.Child("scope"), *parameters.Scope,
		networkingv1.IngressClassParametersReferenceScopeCluster, networkingv1.IngressClassParametersReferenceScopeNamespace)
	if *parameters.Scope == networkingv1.IngressClassParametersReferenceScopeNamespace {
		v.matches(path.Child("namespace"), valueOr(parameters.Namespace, ""), validation.IsDNS1123Label)
	} else if parameters.Namespace != nil {
		v.Fail(path.Child("namespace"), "needs the scope Namespace")
	}
}

func ingressClassListing() listing[*networkingv1.IngressClass] {
	type class = *networkingv1.IngressClass
	return listing[class]{
		columns: []column[class]{
			nameColumn[class](),
			{"Controller", always, func(c class) string { return c.Spec.Controller }},
			{"Parameters", always, func(c class) string {
				switch p := c.Spec.Parameters; {
				case p == nil:
					return none
				case p.APIGroup == nil:
					return p.Kind + "/" + p.Name
				default:
					return p.Kind + "." + *p.APIGroup + "/" + p.Name
				}
			}},
			ageColumn[class](),
		},
	}
}
