package netpolicy

import (
	"errors"
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
)

// onLink are the addresses by which a pod reaches its neighbours without using theirs. If a wider block covered them,
// "0.0.0.0/0 except the pods" would not keep the pods out.
var onLink = []netip.Prefix{netip.MustParsePrefix("224.0.0.0/4"), netip.MustParsePrefix("255.255.255.255/32"), multicast6, linkLocal}

var multicast6, linkLocal = netip.MustParsePrefix("ff00::/8"), netip.MustParsePrefix("fe80::/10")

// An addressRange includes both of its ends.
type addressRange struct{ first, last netip.Addr }

func rangeOf(prefix netip.Prefix) addressRange {
	last := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < 8*len(last); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	r := addressRange{first: prefix.Masked().Addr()}
	r.last, _ = netip.AddrFromSlice(last) // it has an address' length
	return r
}

// contains is false across families, since all of IPv4 sorts before all of IPv6.
func (r addressRange) contains(address netip.Addr) bool {
	return !address.Less(r.first) && !r.last.Less(address)
}

// rangesOf returns what is left of a block without its exceptions, in order.
func rangesOf(block *networkingv1.IPBlock) (left []addressRange, err error) {
	whole, err := netip.ParsePrefix(block.CIDR)
	var holes []addressRange
	for _, text := range block.Except {
		hole, holeErr := netip.ParsePrefix(text)
		holes, err = append(holes, rangeOf(hole)), errors.Join(err, holeErr)
	}
	if err != nil {
		return nil, err
	}
	for _, hole := range onLink {
		if whole.Bits() < hole.Bits() && whole.Overlaps(hole) {
			holes = append(holes, rangeOf(hole))
		}
	}
	rest := rangeOf(whole)
	for _, hole := range merge(holes) {
		if rest.first.Less(hole.first) {
			left = append(left, addressRange{rest.first, hole.first.Prev()})
		}
		if rest.first = hole.last.Next(); hole.last == rest.last {
			return left, nil
		}
	}
	return append(left, rest), nil
}

// merge sorts ranges, and joins those that overlap or touch. The kernel's sets take no others.
func merge(ranges []addressRange) (merged []addressRange) {
	slices.SortFunc(ranges, func(a, b addressRange) int { return a.first.Compare(b.first) })
	for _, r := range ranges {
		switch n := len(merged) - 1; {
		case n < 0 || !merged[n].contains(r.first) && merged[n].last.Next() != r.first:
			merged = append(merged, r)
		case merged[n].last.Less(r.last):
			merged[n].last = r.last
		}
	}
	return merged
}
