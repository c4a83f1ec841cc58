package hostnet

import (
	"fmt"
	"net/netip"
)

// widestNetwork tells a route to a network from a piece of a default route, such as a VPN's 0.0.0.0/1.
const widestNetwork = 8

// Network is a range of addresses that the host reaches in a way of its own.
type Network struct {
	Range netip.Prefix
	// Own is the host's address in it, if the range is the subnet of an interface.
	Own netip.Addr
	// What names it for the user, such as "the address 10.0.0.2/24 of eth0".
	What string
}

// Networks lists the host's subnets, then what its routes lead to and through.
func (h Host) Networks() (networks []Network) {
	for _, a := range h.Addresses {
		networks = append(networks, Network{a.Masked(), a.Addr(), fmt.Sprintf("the address %s of %s", a.Prefix, a.Link.Name)})
	}
	for _, r := range h.Routes {
		if r.To.Bits() >= widestNetwork {
			networks = append(networks, Network{Range: r.To, What: fmt.Sprintf("the route to %s on %s", r.To, r.Link)})
		}
		if r.Gateway.IsValid() {
			networks = append(networks, Network{Range: netip.PrefixFrom(r.Gateway, r.Gateway.BitLen()), What: fmt.Sprintf("the gateway %s on %s", r.Gateway, r.Link)})
		}
	}
	return networks
}
