package ingress

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// The reasons of events.
const (
	reasonNotServed   = "NotServed"
	reasonPortTaken   = "PortTaken"
	reasonConflict    = "Conflict"
	reasonBackend     = "BackendMissing"
	reasonCertificate = "CertificateMissing"
	reasonIgnored     = "AnnotationIgnored"
)

// inputs are all that a plan depends on.
type inputs struct {
	classes   Classes
	ingresses []*networkingv1.Ingress // the oldest first
	service   func(namespace, name string) (*v1.Service, bool)
	secret    func(namespace, name string) (*v1.Secret, bool)
	now       time.Time
}

// A plan is what the proxy is to do, and what the Ingresses' owners are to be told.
type plan struct {
	proxy    snapshot.Ingress
	served   []*networkingv1.Ingress
	tls      []TLSEntry
	problems []problem
}

type problem struct {
	ingress         *networkingv1.Ingress
	reason, message string
}

// A planner gives each path and each TLS host to the first Ingress that asks for it.
type planner struct {
	inputs
	plan
	routeOwners map[routeKey]*networkingv1.Ingress
	tlsOwners   map[string]tlsOwner
	tlsAsked    map[namespacedHost]bool
}

// member is an Ingress of one of minilet's classes.
type member struct {
	*networkingv1.Ingress
	asks annotations
}

func (m member) guarded() bool { return len(m.asks.guards) > 0 }

func makePlan(in inputs) plan {
	p := &planner{inputs: in, routeOwners: map[routeKey]*networkingv1.Ingress{}, tlsOwners: map[string]tlsOwner{}, tlsAsked: map[namespacedHost]bool{}}
	var members []member
	for _, ingress := range in.ingresses {
		if m, ours := p.admit(ingress); ours {
			members = append(members, m)
		}
	}
	if len(p.served) == 0 {
		return p.plan
	}
	for _, m := range members {
		p.addCertificates(m)
	}
	for _, m := range members {
		p.addPaths(m)
	}
	p.addDefaults(members)
	p.withholdCertificates()
	return p.plan
}

func (p *planner) admit(ingress *networkingv1.Ingress) (m member, ours bool) {
	if !p.classes.include(ingress) {
		p.warn(ingress, reasonNotServed, "%s", p.classes.advice(ingress))
		return m, false
	}
	m = member{ingress, readAnnotations(ingress.Annotations)}
	if m.guarded() {
		p.warn(ingress, reasonNotServed, "Not served, since it may count on another controller to keep clients out, which minilet does not do. "+
			"Its hosts and paths are closed. If it is safe to publish without them, remove these annotations: %s.", strings.Join(m.asks.guards, ", "))
		return m, true
	}
	if m.asks.canary {
		p.warn(ingress, reasonNotServed, "Not served, since it is a canary, and minilet does not split requests. They all go to the main Ingress.")
		return m, false
	}
	if len(m.asks.ignored) > 0 {
		p.warn(ingress, reasonIgnored, "These annotations are for another controller, and have no effect: %s.", strings.Join(m.asks.ignored, ", "))
	}
	p.served = append(p.served, ingress)
	return m, true
}

func (p *plan) warn(ingress *networkingv1.Ingress, reason, format string, args ...any) {
	p.problems = append(p.problems, problem{ingress, reason, fmt.Sprintf(format, args...)})
}

// needing lists the served Ingresses that need a port.
func (p *plan) needing(port port) []*networkingv1.Ingress {
	return slices.DeleteFunc(slices.Clone(p.served), func(ingress *networkingv1.Ingress) bool { return port == httpsPort && len(ingress.Spec.TLS) == 0 })
}

// hostsOf lists the hosts of an Ingress' rules, with "" for a rule without one.
func hostsOf(ingress *networkingv1.Ingress) (hosts []string) {
	for _, rule := range ingress.Spec.Rules {
		hosts = append(hosts, rule.Host)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

func describeHost(host string) string {
	if host == "" {
		return "any host"
	}
	return host
}
