// Package ipfamily holds what a node has once in each version of IP: an address, or a range.
//
// As in Kubernetes, such values are listed with the primary family first, and written with a comma between them.
package ipfamily

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Both are the families, in their usual order.
var Both = []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}

// Of is the family of an address, or "" if that is not valid.
func Of(address netip.Addr) v1.IPFamily {
	switch {
	case address.Is4():
		return v1.IPv4Protocol
	case address.Is6():
		return v1.IPv6Protocol
	default:
		return ""
	}
}

// Other is IPv6 for IPv4, and the reverse.
func Other(family v1.IPFamily) v1.IPFamily {
	if family == v1.IPv4Protocol {
		return v1.IPv6Protocol
	}
	return v1.IPv4Protocol
}

// Addrs has at most one address of each family.
type Addrs []netip.Addr

// Of is the address of a family, or one that is not valid.
func (all Addrs) Of(family v1.IPFamily) netip.Addr {
	return at(all, slices.IndexFunc(all, func(a netip.Addr) bool { return Of(a) == family }))
}

// Primary is the first address, or one that is not valid.
func (all Addrs) Primary() netip.Addr { return at(all, 0) }

// Families are those of the addresses, in order.
func (all Addrs) Families() []v1.IPFamily { return each(all, Of) }

// Strings are the addresses as Kubernetes' objects have them.
func (all Addrs) Strings() []string { return each(all, netip.Addr.String) }

func (all Addrs) String() string { return strings.Join(all.Strings(), ",") }

// MarshalText is String.
func (all Addrs) MarshalText() ([]byte, error) { return []byte(all.String()), nil }

// UnmarshalText takes nothing, one address, or one of each family.
func (all *Addrs) UnmarshalText(text []byte) (err error) {
	*all, err = parse(string(text), netip.ParseAddr, func(address netip.Addr) netip.Addr { return address })
	return err
}

// Prefixes has at most one range of each family.
type Prefixes []netip.Prefix

// Of is the range of a family, or one that is not valid.
func (all Prefixes) Of(family v1.IPFamily) netip.Prefix {
	return at(all, slices.IndexFunc(all, func(p netip.Prefix) bool { return Of(p.Addr()) == family }))
}

// Primary is the first range, or one that is not valid.
func (all Prefixes) Primary() netip.Prefix { return at(all, 0) }

// Has reports whether there is a range of a family.
func (all Prefixes) Has(family v1.IPFamily) bool { return all.Of(family).IsValid() }

// Contains reports whether an address is in the range of its family.
func (all Prefixes) Contains(address netip.Addr) bool {
	return slices.ContainsFunc(all, func(p netip.Prefix) bool { return p.Contains(address) })
}

// Addrs are the addresses that the ranges are written with, such as an interface's own.
func (all Prefixes) Addrs() Addrs { return each(all, netip.Prefix.Addr) }

// Masked are the ranges, each written with its first address.
func (all Prefixes) Masked() Prefixes { return each(all, netip.Prefix.Masked) }

// Families are those of the ranges, in order.
func (all Prefixes) Families() []v1.IPFamily { return all.Addrs().Families() }

// Strings are the ranges as Kubernetes' objects have them.
func (all Prefixes) Strings() []string { return each(all, netip.Prefix.String) }

func (all Prefixes) String() string { return strings.Join(all.Strings(), ",") }

// MarshalText is String.
func (all Prefixes) MarshalText() ([]byte, error) { return []byte(all.String()), nil }

// UnmarshalText takes nothing, one range, or one of each family.
func (all *Prefixes) UnmarshalText(text []byte) (err error) {
	*all, err = parse(string(text), netip.ParsePrefix, netip.Prefix.Addr)
	return err
}

func parse[T any](text string, parseOne func(string) (T, error), addressOf func(T) netip.Addr) (values []T, err error) {
	if text == "" {
		return nil, nil
	}
	for part := range strings.SplitSeq(text, ",") {
		value, err := parseOne(strings.TrimSpace(part))
		if err != nil {
			return nil, err
		}
		switch address := addressOf(value); {
		case address.Is4In6() || address.Zone() != "":
			return nil, fmt.Errorf("%s must be plain IPv4 or IPv6, with no zone and no ::ffff: before it", part)
		case slices.Contains(Addrs(each(values, addressOf)).Families(), Of(address)):
			return nil, errors.New("must be one value, or one of IPv4 and one of IPv6 with a comma between them")
		}
		values = append(values, value)
	}
	return values, nil
}

func at[T any](values []T, i int) (value T) {
	if 0 <= i && i < len(values) {
		value = values[i]
	}
	return value
}

func each[From, To any](values []From, convert func(From) To) (converted []To) {
	for _, value := range values {
		converted = append(converted, convert(value))
	}
	return converted
}
