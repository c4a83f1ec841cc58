package hostnet

import (
	"slices"

	"github.com/vishvananda/netlink"
)

// AnnouncedRouteProtocol marks the local route of an address that minilet has taken for a LoadBalancer.
const AnnouncedRouteProtocol = 88

// setAnnouncedApart keeps the LoadBalancers' addresses from counting as the host's.
func (h *Host) setAnnouncedApart(routes []netlink.Route) {
	for _, r := range routes {
		if r.Protocol != AnnouncedRouteProtocol {
			continue
		}
		if i := slices.IndexFunc(h.Addresses, func(a Address) bool { return a.Prefix == prefixOf(r.Dst) }); i >= 0 {
			h.Announced = append(h.Announced, h.Addresses[i])
			h.Addresses = slices.Delete(h.Addresses, i, i+1)
		}
	}
}
