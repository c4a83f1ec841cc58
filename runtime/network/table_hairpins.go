package network

import (
	"errors"
	"net/netip"
	"reflect"
	"slices"

	"github.com/google/nftables"

	nf "github.com/minilet/minilet/runtime/netfilter"
)

// hairpinsSet has each pod's address twice, since a rule cannot compare a packet's source with its destination.
const hairpinsSet = "hairpins"

func hairpin(pod netip.Addr) []byte { return slices.Repeat(pod.AsSlice(), 2) }

func (p tablePlan) bothEnds() nf.Key {
	source, destination := nf.AddressFields(p.family.table().Family)
	return nf.Key{source, destination}
}

func (p tablePlan) hairpinSet() *nftables.Set {
	return &nftables.Set{Table: p.family.table(), Name: hairpinsSet, KeyType: p.bothEnds().Type()}
}

// differsOnlyInHairpins holds when a pod with no host ports has joined or left the built-in bridge.
func (p tablePlan) differsOnlyInHairpins(other tablePlan) bool {
	if p.bridge.IsValid() {
		p.pods = other.pods
	}
	return reflect.DeepEqual(p, other)
}

// writeHairpins leads from the tables of some plans to those of others that differ in nothing else.
func writeHairpins(from, to []tablePlan) error {
	return nf.Commit(func(conn *nftables.Conn) (err error) {
		for i, plan := range to {
			if gone := without(from[i].pods, plan.pods); len(gone) > 0 {
				err = errors.Join(err, conn.SetDeleteElements(plan.hairpinSet(), elements(gone, hairpin)))
			}
			if added := without(plan.pods, from[i].pods); len(added) > 0 {
				err = errors.Join(err, conn.SetAddElements(plan.hairpinSet(), elements(added, hairpin)))
			}
		}
		return err
	})
}

func without(all, some []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(all), func(address netip.Addr) bool { return slices.Contains(some, address) })
}
