package kinds

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// prepareServiceUpdate takes out of an edited Service what its client has merely sent back: the address and node ports that
// were allocated, and the fields that only its former type has. So an allocated address stays free to follow its range.
func prepareServiceUpdate(asDeclared, asServed, asEdited Object) *field.Error {
	declared, served, edited := &asDeclared.(*v1.Service).Spec, &asServed.(*v1.Service).Spec, &asEdited.(*v1.Service).Spec
	if fault := prepareFamiliesUpdate(declared, served, edited); fault != nil {
		return fault
	}
	if served.Type == v1.ServiceTypeLoadBalancer && edited.Type != v1.ServiceTypeLoadBalancer {
		dropIfSame(&edited.AllocateLoadBalancerNodePorts, served.AllocateLoadBalancerNodePorts)
		dropIfSame(&edited.LoadBalancerClass, served.LoadBalancerClass)
		dropIfSame(&edited.HealthCheckNodePort, served.HealthCheckNodePort)
	}
	if !isExternal(edited) {
		dropIfSame(&edited.ExternalTrafficPolicy, served.ExternalTrafficPolicy)
	}
	for i := range edited.Ports {
		port := &edited.Ports[i]
		held := slices.IndexFunc(served.Ports, func(p v1.ServicePort) bool { return p.NodePort == port.NodePort })
		switch {
		case held < 0:
		case !hasNodePorts(edited):
			port.NodePort = 0
		case GetsNodePorts(edited) && served.Ports[held].Name == port.Name:
			port.NodePort = declared.Ports[held].NodePort
		}
	}
	return nil
}

func dropIfSame[T any](field *T, old T) {
	if equality.Semantic.DeepEqual(*field, old) {
		var zero T
		*field = zero
	}
}

// GetsNodePorts says whether the ports of a Service that name no node port are given one.
func GetsNodePorts(spec *v1.ServiceSpec) bool {
	allocates := spec.AllocateLoadBalancerNodePorts
	return spec.Type == v1.ServiceTypeNodePort || spec.Type == v1.ServiceTypeLoadBalancer && (allocates == nil || *allocates)
}
