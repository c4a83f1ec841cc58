package ingress

import (
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
)

// classAnnotation came before spec.ingressClassName.
const classAnnotation = "kubernetes.io/ingress.class"

// Classes are the names of the classes that minilet serves.
type Classes []string

// Serves says whether an Ingress is minilet's, and asks for no protection that minilet cannot give.
func (c Classes) Serves(ingress *networkingv1.Ingress) bool {
	return c.include(ingress) && len(readAnnotations(ingress.Annotations).guards) == 0
}

// include is also true of an Ingress without a class, unless there are no classes at all.
func (c Classes) include(ingress *networkingv1.Ingress) bool {
	class := classOf(ingress)
	return class == "" && len(c) > 0 || slices.Contains(c, class)
}

func classOf(ingress *networkingv1.Ingress) string {
	if name := ingress.Spec.IngressClassName; name != nil {
		return *name
	}
	return ingress.Annotations[classAnnotation]
}
