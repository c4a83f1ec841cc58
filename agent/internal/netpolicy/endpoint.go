package netpolicy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// An endpoint is all that the rules know of a pod.
type endpoint struct {
	addresses  []netip.Addr
	bridgePort string
	// namespace is "" for a cluster's pod, which no selector picks: its labels are not this node's to trust.
	namespace               string
	labels, namespaceLabels labels.Set
	ports                   map[portName][]uint16 // several containers may use one name
}

// A portName stands for another number in each pod.
type portName struct {
	name     string
	protocol v1.Protocol
}

// endpointOf lacks the pod's place on the network.
func endpointOf(s *store.Store, pod *v1.Pod) endpoint {
	if store.FromCluster(pod) {
		return endpoint{}
	}
	return endpoint{namespace: pod.Namespace, labels: pod.Labels, namespaceLabels: namespaceLabels(s, pod.Namespace), ports: namedPorts(pod)}
}

func (e endpoint) equal(other endpoint) bool {
	return slices.Equal(e.addresses, other.addresses) && e.bridgePort == other.bridgePort && e.namespace == other.namespace &&
		maps.Equal(e.labels, other.labels) && maps.Equal(e.namespaceLabels, other.namespaceLabels) && maps.EqualFunc(e.ports, other.ports, slices.Equal)
}

// namespaceLabels always has the name, also for a namespace that the store does not serve yet, or any longer.
func namespaceLabels(s *store.Store, name string) labels.Set {
	all := labels.Set{}
	if namespace, ok := s.Namespaces.Get("", name); ok {
		maps.Copy(all, namespace.Labels)
	}
	all[v1.LabelMetadataName] = name
	return all
}

// namedPorts are those of app containers and sidecars.
func namedPorts(pod *v1.Pod) map[portName][]uint16 {
	ports := map[portName][]uint16{}
	add := func(c *v1.Container) {
		for _, port := range c.Ports {
			if name := (portName{port.Name, cmp.Or(port.Protocol, v1.ProtocolTCP)}); port.Name != "" {
				ports[name] = append(ports[name], uint16(port.ContainerPort))
			}
		}
	}
	for i, c := range pod.Spec.InitContainers {
		if ptr.Deref(c.RestartPolicy, "") == v1.ContainerRestartPolicyAlways {
			add(&pod.Spec.InitContainers[i])
		}
	}
	for i := range pod.Spec.Containers {
		add(&pod.Spec.Containers[i])
	}
	return ports
}

// apiServerPort is where most clusters have the API, on a node's address.
const apiServerPort = 6443

// A builtin is a port of a Service that minilet answers itself. Its packets go to some other port of the host, which no
// policy can know. So it is judged as what would stand behind that Service in a cluster.
type builtin struct {
	name       string
	clusterIPs []netip.Addr
	protocol   v1.Protocol
	port       uint16
	standsFor  []target // a rule that allows any of these allows the builtin
}

// A target is a port of an endpoint.
type target struct {
	endpoint
	port uint16
}

// builtinsOf has DNS stand for CoreDNS's pod, and the API for its own address as well as for a server on the node.
func builtinsOf(s *store.Store, nodeIPs []netip.Addr) (all []builtin) {
	if service, clusterIPs := builtinService(s, kinds.DNSService()); service != nil {
		coreDNS := endpoint{
			addresses: clusterIPs, namespace: metav1.NamespaceSystem, ports: map[portName][]uint16{},
			labels: service.Labels, namespaceLabels: namespaceLabels(s, metav1.NamespaceSystem),
		}
		for _, port := range service.Spec.Ports {
			number := uint16(port.Port)
			coreDNS.ports[portName{port.Name, port.Protocol}] = []uint16{number}
			all = append(all, builtin{port.Name, clusterIPs, port.Protocol, number, []target{{coreDNS, number}}})
		}
	}
	if service, clusterIPs := builtinService(s, kinds.APIService()); service != nil {
		servers := []target{{endpoint{addresses: clusterIPs}, kinds.APIServicePort}, {endpoint{addresses: nodeIPs}, apiServerPort}}
		all = append(all, builtin{"api", clusterIPs, v1.ProtocolTCP, kinds.APIServicePort, servers})
	}
	return all
}

// builtinService returns its argument and the addresses that it has been given, or nil if pods serve under that name.
func builtinService(s *store.Store, own *v1.Service) (*v1.Service, []netip.Addr) {
	served, ok := s.Services.Get(own.Namespace, own.Name)
	if !ok || len(served.Spec.Selector) > 0 {
		return nil, nil
	}
	return own, parseAddresses(served.Spec.ClusterIPs)
}

// parseAddresses leaves out what is none, such as a headless Service's "None".
func parseAddresses(texts []string) (addresses []netip.Addr) {
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
