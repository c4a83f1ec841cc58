// Package cidrs settles the address ranges of pods and Services, so that they take nothing from the host's networks.
//
// A range that is new to the node must overlap none of those networks. One that is in use is given up only for a
// collision: a wider route, such as a VPN's to 10.0.0.0/8, loses too little to it to be worth replacing every pod.
package cidrs

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/minilet/minilet/agent/internal/hostnet"
)

// The ranges that are chosen where they are free.
var (
	defaultPods     = netip.MustParsePrefix("10.87.0.0/16")
	defaultServices = netip.MustParsePrefix("10.86.0.0/16")
)

// Settings is what the user has configured. A range that is not valid is chosen.
type Settings struct {
	Pods, Services netip.Prefix
	// Cluster holds the pods of a joined cluster. Routes into it collide with nothing.
	Cluster netip.Prefix
	// PodsElsewhere says that pods get their addresses from a CNI configuration or a cluster, and not from Pods.
	PodsElsewhere bool
}

// Ranges are the node's.
type Ranges struct {
	Pods     Range `json:"pods"`
	Services Range `json:"services"`
}

// Range is the addresses of pods, or of Services.
type Range struct {
	CIDR       netip.Prefix `json:"cidr"`
	Configured bool         `json:"configured,omitempty"`
	// Tolerated are the networks that it collided with when it was found in use, and not on record. It keeps them until
	// the host reboots, when it can move at no cost.
	Tolerated []netip.Prefix `json:"tolerated,omitempty"`

	// Overlap is a network of the host that it takes addresses from, if there is one.
	Overlap *hostnet.Network `json:"-"`
	// Unfit says that the overlap is one for which the range must be given up, and that no other can take its place.
	Unfit bool `json:"-"`
}

// Choose returns the ranges that the node should have on this host, given those that it has.
func Choose(host hostnet.Host, settings Settings, current Ranges) Ranges {
	networks := slices.DeleteFunc(host.Networks(), func(n hostnet.Network) bool { return covers(settings.Cluster, n.Range) })
	pods := choice{
		configured: settings.Pods, current: current.Pods, inKernel: host.Bridge.Masked(), usual: defaultPods, networks: networks,
		taken: []netip.Prefix{settings.Services}, avoided: []netip.Prefix{settings.Cluster, defaultServices, current.Services.CIDR},
	}
	if settings.PodsElsewhere {
		pods.networks, pods.inKernel = nil, netip.Prefix{}
	}
	next := Ranges{Pods: pods.decide()}
	next.Services = choice{
		configured: settings.Services, current: current.Services, inKernel: host.ServiceRange, usual: defaultServices, networks: networks,
		taken: []netip.Prefix{next.Pods.CIDR, host.Bridge.Masked()}, avoided: []netip.Prefix{settings.Cluster, defaultPods},
	}.decide()
	return next
}

// choice is all that one range depends on.
type choice struct {
	configured netip.Prefix
	current    Range
	inKernel   netip.Prefix // what is in use since the host booted
	usual      netip.Prefix
	networks   []hostnet.Network
	taken      []netip.Prefix // it may not overlap these
	avoided    []netip.Prefix // nor these, if it is new
}

func (c choice) decide() Range {
	if c.configured.IsValid() {
		cidr := c.configured.Masked()
		return c.judge(Range{CIDR: cidr, Configured: true}, cidr == c.current.CIDR || cidr == c.inKernel)
	}
	kept := c.judge(c.kept(), true)
	if kept.CIDR.IsValid() && !kept.Unfit && !slices.ContainsFunc(c.taken, kept.CIDR.Overlaps) {
		return kept
	}
	// Where wider routes cover every candidate, one that collides with nothing has to do.
	for _, lenient := range []bool{false, true} {
		for _, cidr := range candidates(c.usual) {
			if r := c.judge(Range{CIDR: cidr}, lenient); !r.Unfit && !slices.ContainsFunc(slices.Concat(c.taken, c.avoided), cidr.Overlaps) {
				return r
			}
		}
	}
	if kept.Unfit {
		return kept
	}
	return Range{CIDR: c.usual, Overlap: c.judge(Range{CIDR: c.usual}, false).Overlap, Unfit: true}
}

// kept is the range that was chosen before, if one was.
func (c choice) kept() Range {
	switch {
	case c.current.Configured:
		return Range{}
	case !c.current.CIDR.IsValid():
		found := Range{CIDR: c.inKernel}
		for _, n := range c.networks {
			if collides(n, found.CIDR) && !slices.Contains(found.Tolerated, n.Range) {
				found.Tolerated = append(found.Tolerated, n.Range)
			}
		}
		return found
	case c.current.CIDR == c.inKernel:
		return Range{CIDR: c.current.CIDR, Tolerated: c.current.Tolerated}
	default:
		return Range{CIDR: c.current.CIDR}
	}
}

// judge fills in the worst overlap of a range.
func (c choice) judge(r Range, inUse bool) Range {
	for _, n := range c.networks {
		if !n.Range.Overlaps(r.CIDR) || r.Unfit {
			continue
		}
		if r.Unfit = !inUse || collides(n, r.CIDR) && !slices.Contains(r.Tolerated, n.Range); r.Unfit || r.Overlap == nil {
			r.Overlap = &n
		}
	}
	return r
}

// collides is true of a subnet of the host that overlaps a range, and of a route that lies within it.
func collides(n hostnet.Network, cidr netip.Prefix) bool {
	return n.Own.IsValid() && n.Range.Overlaps(cidr) || covers(cidr, n.Range)
}

func covers(outer, inner netip.Prefix) bool {
	return outer.Overlaps(inner) && outer.Bits() <= inner.Bits()
}

// candidates come from each private block, and from that for benchmarks, since a site may route any one of them whole.
func candidates(usual netip.Prefix) []netip.Prefix {
	all := []netip.Prefix{usual}
	for _, block := range []struct{ first, from, to byte }{{10, 187, 180}, {172, 27, 20}, {198, 19, 18}} {
		for second := block.from; second >= block.to; second-- {
			all = append(all, netip.PrefixFrom(netip.AddrFrom4([4]byte{block.first, second}), 16))
		}
	}
	return append(all, netip.MustParsePrefix("192.168.224.0/20"), netip.MustParsePrefix("192.168.208.0/20"))
}

// Named returns the ranges with the settings that they stand for.
func (r Ranges) Named() []NamedRange {
	return []NamedRange{{"pod-cidr", r.Pods}, {"service-cidr", r.Services}}
}

// NamedRange is a range with the name of its setting.
type NamedRange struct {
	Setting string
	Range
}

// Problem words the overlap, or is empty.
func (r NamedRange) Problem() string {
	switch {
	case r.Unfit && !r.Configured:
		return "the host's networks leave none of the ranges free that minilet chooses from"
	case r.Overlap != nil:
		return fmt.Sprintf("%s overlaps %s", r.CIDR, r.Overlap.What)
	default:
		return ""
	}
}

// Advice says how to end the overlap.
func (r NamedRange) Advice() string {
	if r.Configured {
		return fmt.Sprintf("unset --%s to have a free range chosen, or set another", r.Setting)
	}
	return fmt.Sprintf("set --%s to a range that the host's networks do not use", r.Setting)
}

// Refusal names each range that an agent must not start with.
func (r Ranges) Refusal() error {
	var faults []error
	for _, named := range r.Named() {
		if named.Unfit {
			faults = append(faults, fmt.Errorf("%s: %s; %s", named.Setting, named.Problem(), named.Advice()))
		}
	}
	return errors.Join(faults...)
}

// CutsOffHost reports whether the pods' bridge would take the subnet of another interface, and with it the way to the host.
// A narrower subnet wins over the bridge's route, unless it holds the bridge's own address.
func (r Ranges) CutsOffHost(host hostnet.Host) bool {
	gateway := r.Pods.CIDR.Addr().Next()
	return r.Pods.Unfit && slices.ContainsFunc(host.Addresses, func(a hostnet.Address) bool {
		return r.Pods.CIDR.Contains(a.Addr()) && a.Contains(gateway)
	})
}
