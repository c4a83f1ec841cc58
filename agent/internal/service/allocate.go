package service

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"maps"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/kinds"
)

const firstNodePort, nodePortCount = 30000, 2768

// allocation is what one Service holds, for as long as it is declared. It is the State of the Service's entry in the store.
type allocation struct {
	// Since decides between Services that want the same address or port. A creation time has only whole seconds.
	Since     time.Time        `json:"since"`
	ClusterIP netip.Addr       `json:"clusterIP,omitzero"`
	NodePorts map[string]int32 `json:"nodePorts,omitempty"` // by the port's name
	ByNumber  map[string]int32 `json:"byNumber,omitempty"`  // the same by numberOf, to find a port that is renamed
}

func numberOf(port v1.ServicePort) string { return fmt.Sprintf("%d/%s", port.Port, port.Protocol) }

// allocations are by "namespace/name".
type allocations map[string]allocation

func (all allocations) of(service *v1.Service) allocation { return all[nameOf(service).String()] }

func (a allocation) equal(other allocation) bool {
	return a.Since.Equal(other.Since) && a.ClusterIP == other.ClusterIP && maps.Equal(a.NodePorts, other.NodePorts) && maps.Equal(a.ByNumber, other.ByNumber)
}

type nodePort struct {
	number   int32
	protocol v1.Protocol
}

// allocator hands out each address and port once.
type allocator struct {
	cidr      netip.Prefix
	allocated allocations
	addresses map[netip.Addr]*v1.Service
	ports     map[nodePort]*v1.Service
	others    bystanders
	faults    []fault
}

// allocate lets each Service keep what it holds, then serves those that name an address or port, and then the rest.
// It sorts the services, oldest first.
func allocate(services []*v1.Service, held allocations, cidr netip.Prefix, now time.Time) (allocations, []fault) {
	return allocateBeside(bystanders{}, services, held, cidr, now)
}

func allocateBeside(others bystanders, services []*v1.Service, held allocations, cidr netip.Prefix, now time.Time) (allocations, []fault) {
	a := allocator{others: others, cidr: cidr, allocated: allocations{}, addresses: map[netip.Addr]*v1.Service{}, ports: map[nodePort]*v1.Service{}}
	for _, s := range services {
		a.allocated[nameOf(s).String()] = allocation{Since: cmp.Or(held.of(s).Since, now), NodePorts: map[string]int32{}, ByNumber: map[string]int32{}}
	}
	slices.SortFunc(services, func(x, y *v1.Service) int {
		return cmp.Or(a.allocated.of(x).Since.Compare(a.allocated.of(y).Since), cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name))
	})
	for _, s := range services {
		a.keep(s, held.of(s))
	}
	for _, s := range services {
		a.assignNamed(s)
	}
	for _, b := range builtins {
		if i := slices.IndexFunc(services, b.is); i >= 0 {
			a.assignAddress(services[i], b.place)
		}
	}
	for _, s := range services {
		a.assignAny(s)
	}
	return a.allocated, a.faults
}

func (a *allocator) keep(s *v1.Service, held allocation) {
	if s.Spec.ClusterIP == held.ClusterIP.String() || s.Spec.ClusterIP == "" && a.cidr.Contains(held.ClusterIP) {
		a.takeAddress(s, held.ClusterIP)
	}
	for _, port := range s.Spec.Ports {
		a.keepPort(s, port, held.NodePorts[port.Name])
	}
	for _, port := range s.Spec.Ports {
		a.keepPort(s, port, held.ByNumber[numberOf(port)])
	}
}

func (a *allocator) keepPort(s *v1.Service, port v1.ServicePort, held int32) {
	if held != 0 && a.allocated.of(s).NodePorts[port.Name] == 0 && (port.NodePort == held || port.NodePort == 0 && kinds.GetsNodePorts(&s.Spec)) {
		a.takePort(s, port, held)
	}
}

func (a *allocator) assignNamed(s *v1.Service) {
	has := a.allocated.of(s)
	if address, err := netip.ParseAddr(s.Spec.ClusterIP); err == nil && !has.ClusterIP.IsValid() && !a.takeAddress(s, address) {
		cause := field.Invalid(clusterIPsPath, s.Spec.ClusterIPs, fmt.Sprintf("failed to allocate IP %s: provided IP is already allocated", address))
		a.refuse(s, cause, "The clusterIP %s is taken by Service %s.", address, nameOf(a.addressHolder(address)))
	}
	for i, port := range s.Spec.Ports {
		if port.NodePort != 0 && has.NodePorts[port.Name] == 0 && !a.takePort(s, port, port.NodePort) {
			cause := field.Invalid(field.NewPath("spec", "ports").Index(i).Child("nodePort"), port.NodePort, "provided port is already allocated")
			a.refuse(s, cause, "The nodePort %d is taken by Service %s.", port.NodePort, nameOf(a.portHolder(nodePort{port.NodePort, port.Protocol})))
		}
	}
}

// assignAny starts each search at a place that depends on the name, so that like nodes tend to get like addresses.
func (a *allocator) assignAny(s *v1.Service) {
	has := a.allocated.of(s)
	if !isBuiltin(s) {
		a.assignAddress(s, hashOf(nameOf(s).String()))
	}
	for _, port := range s.Spec.Ports {
		if port.NodePort == 0 && kinds.GetsNodePorts(&s.Spec) && has.NodePorts[port.Name] == 0 &&
			!search(hashOf(nameOf(s).String()+":"+port.Name), nodePortCount, func(i uint32) bool { return a.takePort(s, port, firstNodePort+int32(i)) }) {
			a.refuse(s, nil, "No node port is left.")
		}
	}
}

func (a *allocator) assignAddress(s *v1.Service, start uint32) {
	if s.Spec.ClusterIP != "" || a.allocated.of(s).ClusterIP.IsValid() {
		return
	}
	first := binary.BigEndian.Uint32(a.cidr.Masked().Addr().AsSlice()) + 1
	found := search(start, 1<<(32-a.cidr.Bits())-2, func(i uint32) bool {
		return a.takeAddress(s, netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, first+i))))
	})
	if !found {
		a.refuse(s, nil, "No address is left in the service-cidr %s.", a.cidr)
	}
}

func hashOf(name string) uint32 {
	hash := fnv.New32a()
	hash.Write([]byte(name))
	return hash.Sum32()
}

func search(start, size uint32, take func(uint32) bool) bool {
	for i := range size {
		if take((start%size + i) % size) {
			return true
		}
	}
	return false
}

func (a *allocator) takeAddress(s *v1.Service, address netip.Addr) bool {
	if a.addressHolder(address) != nil {
		return false
	}
	has := a.allocated.of(s)
	has.ClusterIP = address
	a.addresses[address], a.allocated[nameOf(s).String()] = s, has
	return true
}

func (a *allocator) takePort(s *v1.Service, port v1.ServicePort, number int32) bool {
	wanted := nodePort{number, port.Protocol}
	if a.portHolder(wanted) != nil {
		return false
	}
	has := a.allocated.of(s)
	a.ports[wanted], has.NodePorts[port.Name], has.ByNumber[numberOf(port)] = s, number, number
	return true
}

func (a *allocator) addressHolder(address netip.Addr) *v1.Service {
	return cmp.Or(a.addresses[address], a.others.unlessChanged(a.others.addresses[address]))
}

func (a *allocator) portHolder(port nodePort) *v1.Service {
	return cmp.Or(a.ports[port], a.others.unlessChanged(a.others.ports[port]))
}

func (a *allocator) refuse(s *v1.Service, cause *field.Error, format string, args ...any) {
	a.faults = append(a.faults, fault{nameOf(s), fmt.Sprintf(format, args...), cause})
}
