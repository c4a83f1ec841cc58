package service

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/runtime/ipfamily"
)

const withoutNames = "Pods get the host's resolvers, and no Service's name, until "

// NameServer is the address of the Service kube-dns, whether it leads to minilet's name server or to a user's. It is not
// valid while no query can arrive there: pods are then better off with the host's resolvers, which know all other names.
func (m *Manager) NameServer() netip.Addr { return *m.nameServer.Load() }

// nameServerInKernel is the one that an earlier agent or an earlier sync has left working, if any.
func (m *Manager) nameServerInKernel() netip.Addr {
	if m.config.ListenForDNS == nil {
		return netip.Addr{}
	}
	address := localAddressOf(builtinDNS.port())
	entry, _ := m.config.Store.Entry(kinds.KeyOf(builtinDNS.service))
	if s, ok := entry.Object.(*v1.Service); ok && !address.IsValid() && !entry.Source.IsBuiltin() && takesQueries(s) {
		address = decodeAllocation(entry.State).ClusterIPs.Primary()
	}
	if address.IsValid() {
		table := m.tables[ipfamily.Of(address)]
		if _, err := new(nftables.Conn).ListTableOfFamily(table.Name, table.Family); err == nil {
			return address
		}
	}
	return netip.Addr{}
}

func takesQueries(s *v1.Service) bool {
	return slices.ContainsFunc(s.Spec.Ports, func(p v1.ServicePort) bool { return p.Port == kinds.DNSServicePort && p.Protocol == v1.ProtocolUDP })
}

// nameServerOf does not ask whether a user's pods are ready, or every pod's file would change with them.
func nameServerOf(views []view) (address netip.Addr, faults []fault) {
	i := slices.IndexFunc(views, func(v view) bool { return builtinDNS.hasName(v.Service) })
	if i < 0 {
		return address, nil
	}
	if v := views[i]; len(v.ClusterIPs) > 0 && takesQueries(v.Service) && (v.builtin != nil || !builtinDNS.is(v.Service) || len(v.written) > 0) {
		return v.ClusterIPs.Primary(), nil
	}
	return address, []fault{{service: nameOf(builtinDNS.service), message: withoutNames + "this Service leads from port 53/UDP of a cluster IP to a name server."}}
}

// moveNameServer comes after an attempt at the rules. If that has failed, the last rules may still be at work.
func (m *Manager) moveNameServer(views []view, routeErr error) []fault {
	address, faults := nameServerOf(views)
	if routeErr != nil && address.IsValid() {
		if address = m.nameServerInKernel(); !address.IsValid() {
			faults = []fault{{service: nameOf(builtinDNS.service), message: withoutNames + "the rules can be written."}}
		}
	}
	if *m.nameServer.Swap(&address) != address {
		m.config.NameServerMoved()
	}
	return faults
}
