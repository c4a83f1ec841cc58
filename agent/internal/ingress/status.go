package ingress

import (
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/store"
)

// publishAddresses gives the node's addresses to each Ingress that has an open port. It never touches another controller's.
func (c *Controller) publishAddresses(all []*networkingv1.Ingress, plan *plan, open []port) {
	var addresses []networkingv1.IngressLoadBalancerIngress
	for _, ip := range c.config.NodeIPs() {
		addresses = append(addresses, networkingv1.IngressLoadBalancerIngress{IP: ip.String()})
	}
	previous := c.addressed
	c.addressed = map[types.UID]bool{}
	for _, p := range open {
		for _, ingress := range plan.needing(p) {
			c.addressed[ingress.UID] = true
		}
	}
	ingresses := store.TableOf[*networkingv1.Ingress](c.config.Store)
	for _, ingress := range all {
		if c.addressed[ingress.UID] {
			ingresses.SetStatus(ingress, func(shown *networkingv1.Ingress) { shown.Status.LoadBalancer.Ingress = addresses })
		} else if previous[ingress.UID] {
			ingresses.SetStatus(ingress, func(*networkingv1.Ingress) {})
		}
	}
}

// A report is a problem that has had its event.
type report struct {
	ingress         types.UID
	reason, message string
}

// recordProblems makes an event of each that is new.
func (c *Controller) recordProblems(problems []problem) {
	previous := c.reported
	c.reported = map[report]bool{}
	for _, p := range problems {
		r := report{p.ingress.UID, p.reason, p.message}
		if !previous[r] && !c.reported[r] {
			c.config.Store.Record(store.Reference(p.ingress), v1.EventTypeWarning, p.reason, p.message)
		}
		c.reported[r] = true
	}
}
