package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/ipfamily"
)

// A builtin is a Service that leads to minilet itself, which listens on the cluster IP. A local route makes that address the
// host's, with no interface, so it works on any network and under any CNI, and the rules that keep the LAN from cluster IPs
// cover it. Only the port is translated: the host's own programs keep 443 and 53.
type builtin struct {
	service *v1.Service // as minilet declares it. Its ports differ only in their protocols.
	server  string      // what it leads to
	place   uint32      // the address that it has in a cluster, counted from the range's first
}

var (
	builtinAPI = &builtin{service: kinds.APIService(), server: "the API"}
	builtinDNS = &builtin{service: kinds.DNSService(), server: "the name server", place: 9}
	builtins   = []*builtin{builtinAPI, builtinDNS}
)

func (b *builtin) port() uint16 { return uint16(b.service.Spec.Ports[0].Port) }

func (b *builtin) hasName(s *v1.Service) bool { return nameOf(s) == nameOf(b.service) }

// is also holds for a declared Service that has taken the place of minilet's, unless that has backends of its own.
func (b *builtin) is(s *v1.Service) bool {
	return b.hasName(s) && len(s.Spec.Selector) == 0
}

// A listener is the server behind a builtin.
type listener struct {
	*builtin
	moveTo  func(netip.Addr) (port uint16, err error)
	address netip.Addr // where pods were last told that it is
	bound   uint16     // its port there, or 0 if the last sync could not make it listen
}

// newListeners begins at the addresses that an earlier agent left. They last as long as the containers that have them in
// their variables and files.
func newListeners(config Config) []*listener {
	all := []*listener{{builtin: builtinAPI, moveTo: config.ListenForPods}, {builtin: builtinDNS, moveTo: config.ListenForDNS}}
	all = slices.DeleteFunc(all, func(l *listener) bool { return l.moveTo == nil })
	for _, l := range all {
		l.address = localAddressOf(l.port())
	}
	return all
}

// supplyBuiltins declares each Service that is missing, at its last address if that is free. They are not saved.
func (m *Manager) supplyBuiltins() {
	for _, l := range m.listeners {
		if _, ok := m.config.Store.Services.Declared.Get(l.service.Namespace, l.service.Name); ok {
			continue
		}
		_ = m.config.Store.Stage(func(tx *store.Tx) error { // refused only if the name has just been declared
			state, err := json.Marshal(l.lastAllocation())
			if err := errors.Join(err, tx.Put(store.Builtin("Service of "+l.server), l.service.DeepCopy())); err != nil {
				return err
			}
			entry, _ := tx.Get(kinds.KeyOf(l.service))
			return tx.SetState(entry.Object, state)
		})
	}
}

// lastAllocation lets the API stay in a family that is no longer the primary one, since containers have its address in
// their variables. The name server must be where all pods reach it, and their files follow.
func (l *listener) lastAllocation() allocation {
	last := allocation{Since: time.Now()}
	if l.address.IsValid() {
		last.ClusterIPs = ipfamily.Addrs{l.address}
	}
	if l.builtin == builtinAPI {
		last.Families = last.ClusterIPs.Families()
	}
	return last
}

// listen moves each listener to the address that its Service holds.
func (m *Manager) listen(declared stored) (faults []fault) {
	for _, l := range m.listeners {
		l.bound = 0
		i := slices.IndexFunc(declared.services, l.is)
		if i < 0 {
			continue
		}
		address := declared.held.of(declared.services[i]).ClusterIPs.Primary()
		err := errors.New("this Service needs an address in the service-cidr")
		if m.config.CIDRs.Contains(address) { // as a local address, any other might be taken from the host's networks
			l.address = address
			l.bound, err = l.moveTo(address)
		}
		if err != nil {
			faults = append(faults, fault{service: nameOf(l.service), message: fmt.Sprintf("Pods cannot reach %s: %v.", l.server, err)})
		}
	}
	return faults
}

func leadToListeners(views []view, listeners []*listener) {
	for _, l := range listeners {
		i := slices.IndexFunc(views, func(v view) bool { return l.is(v.Service) })
		if i >= 0 && l.bound != 0 && len(views[i].written) == 0 {
			views[i].builtin, views[i].listener = l.builtin, netip.AddrPortFrom(l.address, l.bound)
		}
	}
}

// listensOn says whether a frontend of the Service leads to its listener.
func (v view) listensOn(f frontend) bool {
	return v.builtin != nil && slices.ContainsFunc(v.builtin.service.Spec.Ports, func(port v1.ServicePort) bool {
		return f == frontend{v.listener.Addr(), uint16(port.Port), port.Protocol}
	})
}

// builtinSlice gives the Service's own address and ports, since the listener's port is closed to pods.
func (v view) builtinSlice() *discoveryv1.EndpointSlice {
	slice := v.newSlice(v.Name, ipfamily.Of(v.listener.Addr()), nil)
	for _, port := range v.builtin.service.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &port.Port})
	}
	slice.Endpoints = []discoveryv1.Endpoint{{Addresses: []string{v.listener.Addr().String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}}
	return slice
}
