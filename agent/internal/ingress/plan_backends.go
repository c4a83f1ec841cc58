package ingress

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

var appProtocols = map[string]snapshot.BackendProtocol{
	"kubernetes.io/h2c": snapshot.H2C, "h2c": snapshot.H2C, "http2": snapshot.H2C, "grpc": snapshot.H2C,
	"kubernetes.io/wss": snapshot.HTTPS, "https": snapshot.HTTPS, "grpcs": snapshot.HTTPS,
}

// backend is zero if there is none. The route stays, and answers 503: its requests are not meant for any other.
func (p *planner) backend(m member, named networkingv1.IngressBackend) (backend snapshot.Backend, guarded bool) {
	service, port, problem := p.findPort(m.Namespace, named)
	if problem != "" {
		p.warn(m.Ingress, reasonBackend, "%s", problem)
		return backend, false
	}
	if guards := serviceGuards(service.Annotations); len(guards) > 0 {
		p.warn(m.Ingress, reasonNotServed, "The paths to Service %s are closed, since it may count on another controller to keep clients out: %s.", service.Name, strings.Join(guards, ", "))
		return backend, true
	}
	return snapshot.Backend{
		Service: service.Name, Port: port.Name,
		Protocol:       ptr.Deref(m.asks.protocol, appProtocols[strings.ToLower(ptr.Deref(port.AppProtocol, ""))]),
		ClientAffinity: service.Spec.SessionAffinity == v1.ServiceAffinityClientIP,
	}, false
}

func (p *planner) findPort(namespace string, named networkingv1.IngressBackend) (service *v1.Service, port v1.ServicePort, problem string) {
	if named.Service == nil {
		return nil, port, fmt.Sprintf("The backend %s %s is a resource, and only a Service can be served.", named.Resource.Kind, named.Resource.Name)
	}
	name, wanted := named.Service.Name, named.Service.Port
	service, exists := p.service(namespace, name)
	if !exists {
		return nil, port, fmt.Sprintf("Service %s does not exist.", name)
	}
	if service.Spec.Type == v1.ServiceTypeExternalName {
		return nil, port, fmt.Sprintf("Service %s is an ExternalName, which the proxy does not follow. Use a Service without a selector, and list the addresses in an EndpointSlice.", name)
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p v1.ServicePort) bool {
		return p.Protocol == v1.ProtocolTCP && (p.Port == wanted.Number || wanted.Name != "" && p.Name == wanted.Name)
	})
	if i < 0 {
		return nil, port, fmt.Sprintf("Service %s has no TCP port %s.", name, cmp.Or(wanted.Name, strconv.Itoa(int(wanted.Number))))
	}
	return service, service.Spec.Ports[i], ""
}
