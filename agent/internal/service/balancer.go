package service

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/announce"
	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/runtime/ipfamily"
)

// What a Service shows to other machines: on which addresses it answers them, and which of them.

func (v view) isBalancer() bool { return v.Spec.Type == v1.ServiceTypeLoadBalancer }

func (v view) externalIPs() (addresses []netip.Addr) {
	for _, text := range v.Spec.ExternalIPs {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// namedBalancerIP is the loadBalancerIP, if it is one that the Service could answer on.
func (v view) namedBalancerIP() (netip.Addr, bool) {
	address, ok := kinds.LoadBalancerIP(&v.Spec)
	return address, ok && v.has(address)
}

func wantedBalancerIPs(views []view) (wanted []netip.Addr) {
	for _, v := range views {
		if address, ok := v.namedBalancerIP(); ok {
			wanted = append(wanted, address)
		}
	}
	return wanted
}

// balancerIPs are the node's addresses, or the loadBalancerIP alone, once that can be had.
func (v view) balancerIPs(at site) []netip.Addr {
	if !v.isBalancer() {
		return nil
	}
	if v.Spec.LoadBalancerIP == "" {
		var addresses []netip.Addr
		for _, family := range v.Families {
			addresses = append(addresses, at.nodeIPs.Of(family))
		}
		return slices.DeleteFunc(addresses, func(address netip.Addr) bool { return !address.IsValid() })
	}
	if address, ok := v.namedBalancerIP(); ok && at.balancerIPs[address].State != announce.Pending {
		return []netip.Addr{address}
	}
	return nil
}

// clients are who may use a route.
type clients struct {
	restricted bool // to the ranges, of which there may be none
	ranges     []netip.Prefix
}

func (c clients) equal(other clients) bool {
	return c.restricted == other.restricted && slices.Equal(c.ranges, other.ranges)
}

func (c clients) include(address netip.Addr) bool {
	return !c.restricted || slices.ContainsFunc(c.ranges, func(allowed netip.Prefix) bool { return allowed.Contains(address) })
}

// clients hold for all but the cluster IPs. kube-proxy leaves the node port open, but here that is on the very address that
// is to be protected. A family with no range is closed, as is all that a range which cannot be read was meant for.
func (v view) clients(family v1.IPFamily) clients {
	texts := kinds.SourceRanges(v.Service)
	c := clients{restricted: v.isBalancer() && len(texts) > 0}
	for _, text := range texts {
		if allowed, err := netip.ParsePrefix(text); err == nil && c.restricted && ipfamily.Of(allowed.Addr()) == family {
			c.ranges = append(c.ranges, allowed.Masked())
		}
	}
	return c
}

// outsideFaults say why other machines do not reach the Service where it asks them to.
func (v view) outsideFaults(at site) (faults []fault) {
	for _, address := range v.externalIPs() {
		if !v.has(address) && len(v.Families) > 0 {
			faults = append(faults, v.fault("The external IP %s gets no traffic, since %s is not among the Service's ipFamilies.", address, ipfamily.Of(address)))
		}
	}
	if !v.isBalancer() {
		return faults
	}
	for _, family := range v.Families {
		if c := v.clients(family); c.restricted && len(c.ranges) == 0 {
			faults = append(faults, v.fault("No %s client is let in, since loadBalancerSourceRanges has no range of that family.", family))
		}
	}
	const pending = "The loadBalancerIP %s is pending: %v."
	switch address, valid := kinds.LoadBalancerIP(&v.Spec); {
	case v.Spec.LoadBalancerIP == "":
	case !valid:
		faults = append(faults, v.fault(pending, v.Spec.LoadBalancerIP, "no machine can have such an address"))
	case !v.has(address):
		faults = append(faults, v.fault(pending, address, ipfamily.Of(address)+" is not among the Service's ipFamilies"))
	case at.balancerIPs[address].Reason != nil:
		faults = append(faults, v.fault(pending, address, at.balancerIPs[address].Reason))
	}
	return faults
}
