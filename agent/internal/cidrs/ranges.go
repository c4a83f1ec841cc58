package cidrs

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/hostnet"
	"github.com/minilet/minilet/runtime/ipfamily"
)

// Ranges are the node's.
type Ranges struct {
	Pods     Stack `json:"pods"`
	Services Stack `json:"services"`
}

// A Stack has a range for each family that is in use, the primary first.
type Stack []Range

// CIDRs are the ranges' addresses.
func (s Stack) CIDRs() (cidrs ipfamily.Prefixes) {
	for _, r := range s {
		cidrs = append(cidrs, r.CIDR)
	}
	return cidrs
}

func (s Stack) of(family v1.IPFamily) Range {
	if i := slices.Index(s.CIDRs().Families(), family); i >= 0 {
		return s[i]
	}
	return Range{}
}

// Range is the addresses of pods, or of Services, in one family.
type Range struct {
	CIDR       netip.Prefix `json:"cidr"`
	Configured bool         `json:"configured,omitempty"`
	// Tolerated are the networks that it collided with when it was found in use, and not on record. It keeps them until
	// the host reboots, when it can move at no cost.
	Tolerated []netip.Prefix `json:"tolerated,omitempty"`
	// Inherited marks the IPv4 range that Services had beside IPv6 pods when they could have no other. They keep it.
	Inherited bool `json:"inherited,omitempty"`

	// Overlap is a network of the host that it takes addresses from, if there is one.
	Overlap *hostnet.Network `json:"-"`
	// Unfit says that the range must be given up, and that no other can take its place.
	Unfit bool `json:"-"`
	// Disabled says that it is unfit because the host has its family turned off.
	Disabled bool `json:"-"`
}

// Named returns the ranges with the settings that they stand for.
func (r Ranges) Named() []NamedRange {
	return append(r.Pods.named("pod-cidr"), r.Services.named("service-cidr")...)
}

func (s Stack) named(setting string) (all []NamedRange) {
	for _, r := range s {
		all = append(all, NamedRange{setting, r})
	}
	return all
}

// NamedRange is a range with the name of its setting.
type NamedRange struct {
	Setting string
	Range
}

// Problem words what is wrong with the range, or is empty.
func (r NamedRange) Problem() string {
	switch {
	case r.Disabled:
		return fmt.Sprintf("%s needs IPv6, which is turned off on this host", r.CIDR)
	case r.Unfit && !r.Configured:
		return "the host's networks leave none of the ranges free that minilet chooses from"
	case r.Overlap != nil:
		return fmt.Sprintf("%s overlaps %s", r.CIDR, r.Overlap.What)
	default:
		return ""
	}
}

// Advice says how to end the problem.
func (r NamedRange) Advice() string {
	switch {
	case r.Disabled:
		return "set net.ipv6.conf.lo.disable_ipv6=0 and boot without ipv6.disable=1, or use IPv4 ranges only"
	case r.Configured:
		return fmt.Sprintf("unset --%s to have a free range chosen, or set another", r.Setting)
	default:
		return fmt.Sprintf("set --%s to a range that the host's networks do not use", r.Setting)
	}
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
	return slices.ContainsFunc(host.Addresses, func(a hostnet.Address) bool {
		pods := r.Pods.of(ipfamily.Of(a.Addr()))
		return pods.Unfit && pods.CIDR.Contains(a.Addr()) && a.Contains(pods.CIDR.Addr().Next())
	})
}
