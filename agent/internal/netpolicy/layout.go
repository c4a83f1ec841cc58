package netpolicy

import (
	"maps"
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
	groups   map[string]group     // of all those tables, by the name of their set
	placed   map[string]placedPod // by bridge port, so that a pod's start matches no other pod against the selectors
}

// A placedPod is an endpoint with what the policies' selectors make of it.
type placedPod struct {
	endpoint
	isolatedFor []direction
	groups      []string // the names of their sets
}

func newLayout(policies []policy, builtins []builtin) *layout {
	l := &layout{policies: policies, builtins: builtins, bridge: newBridgeTable(), groups: map[string]group{}}
	l.ip = append(l.ip, newIPTable(ipv4, policies, builtins))
	// Also where pods get no IPv6 address: they can make themselves a link-local one.
	if _, err := os.Stat("/proc/sys/net/ipv6"); err == nil {
		l.ip = append(l.ip, newIPTable(ipv6, policies, builtins))
	}
	for _, t := range l.ip {
		maps.Copy(l.groups, t.groups)
	}
	return l
}

func (l *layout) isFor(policies []policy, builtins []builtin) bool {
	return slices.EqualFunc(l.policies, policies, func(a, b policy) bool { return a.object == b.object }) && reflect.DeepEqual(l.builtins, builtins)
}

// with returns the tables' contents for these pods.
func (l *layout) with(endpoints []endpoint) map[nftables.TableFamily]nf.Contents {
	pods, last := make([]placedPod, len(endpoints)), l.placed
	l.placed = make(map[string]placedPod, len(endpoints))
	for i, e := range endpoints {
		if pods[i] = last[e.bridgePort]; !pods[i].equal(e) {
			pods[i] = l.place(e)
		}
		l.placed[e.bridgePort] = pods[i]
	}
	all := map[nftables.TableFamily]nf.Contents{nftables.TableFamilyBridge: l.bridge.with(pods)}
	for _, t := range l.ip {
		all[t.tableFamily] = t.with(pods)
	}
	return all
}

func (l *layout) place(e endpoint) placedPod {
	pod := placedPod{endpoint: e}
	for _, d := range []direction{ingress, egress} {
		if slices.ContainsFunc(l.policies, func(p policy) bool { return p.isolates(d) && p.selects.has(e) }) {
			pod.isolatedFor = append(pod.isolatedFor, d)
		}
	}
	for set, g := range l.groups {
		if g.has(e) {
			pod.groups = append(pod.groups, set)
		}
	}
	return pod
}
