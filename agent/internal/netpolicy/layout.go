package netpolicy

import (
	"os"
	"reflect"
	"slices"

	"github.com/google/nftables"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A layout is the tables for some policies, with room for any pods.
type layout struct {
	policies []policy
	builtins []builtin
	bridge   *bridgeTable
	ip       []*ipTable
}

// A member is an element of a set that stands for a pod.
type member struct {
	set *nftables.Set
	key string
}

func newLayout(policies []policy, builtins []builtin) *layout {
	l := &layout{policies: policies, builtins: builtins, bridge: newBridgeTable(), ip: []*ipTable{newIPTable(ipv4, policies, builtins)}}
	// Also where pods get no IPv6 address: they can make themselves a link-local one.
	if _, err := os.Stat("/proc/sys/net/ipv6"); err == nil {
		l.ip = append(l.ip, newIPTable(ipv6, policies, builtins))
	}
	return l
}

func (l *layout) isFor(policies []policy, builtins []builtin) bool {
	return slices.EqualFunc(l.policies, policies, func(a, b policy) bool { return a.object == b.object }) && reflect.DeepEqual(l.builtins, builtins)
}

func (l *layout) tables() []*table {
	all := []*table{l.bridge.table}
	for _, t := range l.ip {
		all = append(all, t.table)
	}
	return all
}

func (l *layout) members(endpoints []endpoint) sets.Set[member] {
	all := sets.New[member]()
	put := func(set *nftables.Set, fields ...[]byte) { all.Insert(member{set, keyOf(fields...)}) }
	for _, e := range endpoints {
		isolated := slices.DeleteFunc([]direction{ingress, egress}, func(d direction) bool {
			return !slices.ContainsFunc(l.policies, func(p policy) bool { return p.isolates(d) && p.selects.has(e) })
		})
		l.bridge.place(e, isolated, put)
		for _, t := range l.ip {
			t.place(e, isolated, put)
		}
	}
	return all
}
