package service

import (
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
	nf "github.com/minilet/minilet/runtime/netfilter"
)

// The Service "kubernetes" leads to the agent, which listens on the cluster IP itself. A local route makes that address the
// host's, with no interface, so it works on any network and under any CNI, and the rules that keep the LAN from cluster IPs
// cover it. Only the port is translated: the host's own programs keep 443.

var apiSource = store.Builtin("Service of the API")

// isAPI is also true of a declared Service that has taken the place of minilet's, unless that has backends of its own.
func isAPI(s *v1.Service) bool {
	return s.Namespace == v1.NamespaceDefault && s.Name == kinds.APIServiceName && len(s.Spec.Selector) == 0
}

// apiAddressInKernel is the address that an earlier agent left. It lasts as long as the containers that have it in their variables.
func apiAddressInKernel() netip.Addr {
	if routes, _ := localRoutes(); len(routes) > 0 {
		return destinationOf(routes[0])
	}
	return netip.Addr{}
}

// supplyAPIService declares the Service if it is missing, at its last address if that is free. It is not saved.
func (m *Manager) supplyAPIService() {
	if _, ok := m.config.Store.Services.Declared.Get(v1.NamespaceDefault, kinds.APIServiceName); ok || m.config.ListenForPods == nil {
		return
	}
	_ = m.config.Store.Stage(func(tx *store.Tx) error { // refused only if the name has just been declared
		service := kinds.APIService()
		state, err := json.Marshal(allocation{Since: time.Now(), ClusterIP: m.api})
		if err := errors.Join(err, tx.Put(apiSource, service)); err != nil {
			return err
		}
		entry, _ := tx.Get(kinds.KeyOf(service))
		return tx.SetState(entry.Object, state)
	})
}

// listenForPods moves the listener to the address that the Service holds, and returns its port, or 0.
func (m *Manager) listenForPods(declared stored) (port uint16, faults []fault) {
	i := slices.IndexFunc(declared.services, isAPI)
	if i < 0 || m.config.ListenForPods == nil {
		return 0, nil
	}
	name, address := nameOf(declared.services[i]), declared.held.of(declared.services[i]).ClusterIP
	if !m.config.CIDR.Contains(address) { // as a local address, any other might be taken from the host's networks
		return 0, []fault{{service: name, message: "Pods cannot reach the API: this Service needs an address in the service-cidr."}}
	}
	m.api = address
	port, err := m.config.ListenForPods(address)
	if err != nil {
		return 0, []fault{{service: name, message: "Pods cannot reach the API: " + err.Error()}}
	}
	return port, nil
}

func leadToAPI(views []view, port uint16) {
	for i, v := range views {
		if isAPI(v.Service) && len(v.written) == 0 {
			views[i].apiPort = port
		}
	}
}

// apiSlice gives the Service's own address and port, since the listener's port is closed to pods.
func (v view) apiSlice() *discoveryv1.EndpointSlice {
	slice := v.newSlice(v.Name, nil)
	slice.Ports = []discoveryv1.EndpointPort{{Name: new("https"), Protocol: new(v1.ProtocolTCP), Port: new(int32(kinds.APIServicePort))}}
	slice.Endpoints = []discoveryv1.Endpoint{{Addresses: []string{v.ClusterIP.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}}
	return slice
}

// addAPIRoute translates ahead of all other rules: a hostPort 443, or one of Docker's, takes every local address.
func (b *batch) addAPIRoute(r route) {
	listener := netip.AddrPortFrom(r.address, r.apiPort)
	for name, hook := range map[string]*nftables.ChainHook{"api-prerouting": nftables.ChainHookPrerouting, "api-output": nftables.ChainHookOutput} {
		chain := &nftables.Chain{Table: table, Name: name, Type: nftables.ChainTypeNAT, Hooknum: hook, Priority: new(*nftables.ChainPriorityNATDest - 1)}
		nf.Add(b.conn, b.conn.AddChain(chain), r.matches(), nf.DNAT(listener))
	}
	nf.Add(b.conn, b.refuse, nf.Destination.Is(r.address), nf.ToPort(v1.ProtocolTCP, r.apiPort), nf.Accept())
}

func localRoute() *netlink.Route {
	return &netlink.Route{LinkIndex: loopbackIndex, Protocol: routeProtocol, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST}
}

func localRoutes() ([]netlink.Route, error) {
	return netlink.RouteListFiltered(netlink.FAMILY_V4, localRoute(), netlink.RT_FILTER_TABLE|netlink.RT_FILTER_PROTOCOL)
}

func destinationOf(r netlink.Route) netip.Addr {
	address, _ := netip.AddrFromSlice(r.Dst.IP.To4())
	return address
}

// routeAPI makes the API's address local, if it is among the routes, and no other.
func routeAPI(routes []route) error {
	var missing netip.Addr
	if i := slices.IndexFunc(routes, func(r route) bool { return r.apiPort != 0 }); i >= 0 {
		missing = routes[i].address
	}
	ours, err := localRoutes()
	faults := []error{err}
	for _, old := range ours {
		if destinationOf(old) == missing {
			missing = netip.Addr{}
		} else {
			faults = append(faults, netlink.RouteDel(&old))
		}
	}
	if missing.IsValid() {
		wanted := localRoute()
		wanted.Dst = &net.IPNet{IP: missing.AsSlice(), Mask: net.CIDRMask(32, 32)}
		faults = append(faults, netlink.RouteReplace(wanted))
	}
	return errors.Join(faults...)
}
