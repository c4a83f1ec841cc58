package netpolicy

import (
	"os"
	"reflect"
	"slices"

	"github.com/google/nftables"

	nf "github.com/minilet/minilet/runtime/netfilter"
)

// A layout is the tables for some policies, with room for any pods.
type layout struct {
	policies []policy
	builtins []builtin
	bridge   bridgeTable
	ip       []*ipTable
}

// A placedPod is an endpoint with the directions in which some policy selects it.
type placedPod struct {
	endpoint
	isolatedFor []direction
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

// with returns the tables' contents for these pods.
func (l *layout) with(endpoints []endpoint) map[nftables.TableFamily]nf.Contents {
	var pods []placedPod
	for _, e := range endpoints {
		pods = append(pods, placedPod{e, slices.DeleteFunc([]direction{ingress, egress}, func(d direction) bool {
			return !slices.ContainsFunc(l.policies, func(p policy) bool { return p.isolates(d) && p.selects.has(e) })
		})})
	}
	all := map[nftables.TableFamily]nf.Contents{nftables.TableFamilyBridge: l.bridge.with(pods)}
	for _, t := range l.ip {
		all[t.tableFamily] = t.with(pods)
	}
	return all
}
