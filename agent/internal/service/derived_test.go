package service

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/ipfamily"
)

// One pod at a time gets other labels. A Service's endpoints are then what a search of all pods gives, and they are derived
// again only if it has, or had, that pod.
func TestPodsChangeConcernsOnlyTheServicesThatSelectIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	someLabels := func() labels.Set {
		set := labels.Set{}
		for range random.IntN(4) {
			set[fmt.Sprint("key-", random.IntN(3))] = fmt.Sprint(random.IntN(2))
		}
		return set
	}
	services, held := make([]*v1.Service, 20), allocations{}
	for i := range services {
		s := newService(fmt.Sprint("s", i), func(s *v1.ServiceSpec) { s.Selector = someLabels() })
		s.UID, s.Namespace = types.UID(s.Name), fmt.Sprint("n", i%2)
		services[i], held[nameOf(s).String()] = s, allocation{Families: ipfamily.Both[:1]}
	}
	pods := make([]*v1.Pod, 10)
	for i := range pods {
		pods[i] = newPod(i, 80)
	}
	var derived derivations
	derived.changed(resolve(services, held, pods, nil))
	for range 200 {
		i := random.IntN(len(pods))
		old := pods[i]
		pods[i] = newPod(i, 80, func(p *v1.Pod) { p.Namespace, p.Labels = fmt.Sprint("n", i%2), someLabels() })
		views := resolve(services, held, pods, nil)
		changed := derived.changed(views)
		for _, v := range views {
			selects := func(p *v1.Pod) bool {
				return len(v.Spec.Selector) > 0 && p.Namespace == v.Namespace && labels.SelectorFromSet(v.Spec.Selector).Matches(labels.Set(p.Labels))
			}
			want := slices.DeleteFunc(slices.Clone(pods), func(p *v1.Pod) bool { return !selects(p) })
			if !slices.EqualFunc(v.endpoints, want, func(e endpoint, p *v1.Pod) bool { return e.pod == p }) {
				t.Fatalf("the selector %v has %d endpoints for %d pods, or others", v.Spec.Selector, len(v.endpoints), len(want))
			}
			if again := slices.ContainsFunc(changed, func(c view) bool { return c.UID == v.UID }); again != (selects(old) || selects(pods[i])) {
				t.Fatalf("after a change from %v to %v, the selector %v is derived again: %t", old.Labels, pods[i].Labels, v.Spec.Selector, again)
			}
		}
	}
}
