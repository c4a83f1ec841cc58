package service

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// writeSnapshot hands the Services to the name server and the proxy, and notes which pods they may now lead to.
func (m *Manager) writeSnapshot(views []view) error {
	if m.config.SetServices == nil {
		return nil
	}
	if err := m.config.SetServices(snapshotOf(views)); err != nil {
		return fmt.Errorf("update the Services' names and the backends of Ingresses: %w", err)
	}
	m.inSnapshot = map[types.UID]bool{}
	for _, v := range views {
		for _, e := range v.endpoints {
			if e.ready {
				m.inSnapshot[e.pod.UID] = true
			}
		}
	}
	return nil
}

// snapshotOf leaves out a Service that waits for its address, which would look like a headless one.
func snapshotOf(views []view) []snapshot.Service {
	services := make([]snapshot.Service, 0, len(views))
	for _, v := range views {
		s := snapshot.Service{Namespace: v.Namespace, Name: v.Name}
		switch {
		case v.Spec.Type == v1.ServiceTypeExternalName:
			s.ExternalName = v.Spec.ExternalName
		case len(v.ClusterIPs) > 0:
			s.ClusterIPs, s.Endpoints = v.ClusterIPs, v.snapshotEndpoints()
		case v.headless():
			s.Endpoints = v.snapshotEndpoints()
		default:
			continue
		}
		for _, port := range v.Spec.Ports {
			s.Ports = append(s.Ports, snapshotPort(port, port.Port))
		}
		services = append(services, s)
	}
	return services
}

func snapshotPort(port v1.ServicePort, number int32) snapshot.Port {
	return snapshot.Port{Name: port.Name, Protocol: string(port.Protocol), Number: uint16(number), AppProtocol: ptr.Deref(port.AppProtocol, "")}
}

func (v view) snapshotEndpoints() (all []snapshot.Endpoint) {
	for _, e := range slices.Concat(v.endpoints, v.lingering) {
		if !e.ready && !v.Spec.PublishNotReadyAddresses {
			continue
		}
		listed := snapshot.Endpoint{Address: e.address, Hostname: v.hostnameOf(e.pod), Stopping: !e.ready}
		for _, port := range v.Spec.Ports {
			if number, ok := targetPort(port, e.pod); ok {
				listed.Ports = append(listed.Ports, snapshotPort(port, number))
			}
		}
		all = append(all, listed)
	}
	written := v.written
	if v.builtin != nil {
		written = []*discoveryv1.EndpointSlice{v.builtinSlice()}
	}
	for _, slice := range written {
		ports := writtenPorts(slice)
		for address, hostname := range readyAddresses(slice) {
			all = append(all, snapshot.Endpoint{Address: address, Hostname: hostname, Ports: ports})
		}
	}
	return all
}

func writtenPorts(slice *discoveryv1.EndpointSlice) (ports []snapshot.Port) {
	for _, port := range slice.Ports {
		if port.Port != nil {
			named := v1.ServicePort{Name: ptr.Deref(port.Name, ""), Protocol: ptr.Deref(port.Protocol, v1.ProtocolTCP), AppProtocol: port.AppProtocol}
			ports = append(ports, snapshotPort(named, *port.Port))
		}
	}
	return ports
}
