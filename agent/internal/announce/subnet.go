package announce

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/minilet/minilet/agent/internal/hostnet"
)

// linkFor chooses the link on which an address belongs, or says why there is none.
func linkFor(host hostnet.Host, address netip.Addr) (string, error) {
	subnets := slices.DeleteFunc(slices.Clone(host.Addresses), func(own hostnet.Address) bool { return !own.Contains(address) })
	if len(subnets) == 0 {
		return "", errors.New("it is on none of the host's subnets")
	}
	live := slices.DeleteFunc(slices.Clone(subnets), func(own hostnet.Address) bool { return !own.Link.Up || !own.Link.Carrier })
	if len(live) == 0 {
		return "", fmt.Errorf("%s is down", subnets[0].Link.Name)
	}
	own := slices.MaxFunc(live, func(a, b hostnet.Address) int { return cmp.Compare(a.Bits(), b.Bits()) })
	subnet := own.Masked()
	switch {
	case address == subnet.Addr() || address.Is4() && !subnet.Contains(address.Next()):
		return "", fmt.Errorf("no machine can have the first or last address of %s", subnet)
	// After a power cut the router may well start later than the host, and so miss the probes.
	case slices.ContainsFunc(host.Routes, func(r hostnet.Route) bool { return r.Gateway == address }):
		return "", fmt.Errorf("it is a gateway of %s", subnet)
	}
	return own.Link.Name, nil
}
