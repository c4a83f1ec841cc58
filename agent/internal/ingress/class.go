package ingress

import (
	"context"
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/minilet/minilet/agent/internal/store"
)

const (
	// classAnnotation came before spec.ingressClassName.
	classAnnotation = "kubernetes.io/ingress.class"
	controllerName  = "minilet.dev/ingress"
)

// Classes are the names of the classes that minilet serves.
type Classes []string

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

// advice is for an Ingress that the classes do not include.
func (c Classes) advice(ingress *networkingv1.Ingress) string {
	if len(c) == 0 {
		return "minilet serves no Ingress, since ingress-classes is empty."
	}
	return fmt.Sprintf("Its class %q is left to another controller. To have minilet serve it, set ingressClassName: %s, or add that class to minilet's setting ingress-classes.",
		classOf(ingress), c[0])
}

// Validate names the flag.
func (c Classes) Validate() error {
	for _, class := range c {
		if faults := validation.IsDNS1123Subdomain(class); len(faults) > 0 {
			return fmt.Errorf("ingress-classes: %q is no name of a class: %s", class, faults[0])
		}
	}
	return nil
}

// Supply keeps an IngressClass of each name that nobody has declared, until ctx ends.
func (c Classes) Supply(ctx context.Context, s *store.Store) {
	type class = *networkingv1.IngressClass
	supply := func() {
		for _, name := range c {
			builtin := &networkingv1.IngressClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: networkingv1.IngressClassSpec{Controller: controllerName}}
			// It is refused only while the name is declared.
			_ = s.Stage(func(tx *store.Tx) error { return tx.Put(store.Builtin("Ingress controller"), builtin) })
		}
	}
	store.TableOf[class](s).Declared.Follow(ctx, func([]class) { supply() }, func(store.Change[class]) { supply() })
}
