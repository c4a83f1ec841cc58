package netpolicy

import (
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	nf "github.com/minilet/minilet/runtime/netfilter"
)

// A bridgeTable makes true what an ipTable takes for granted: that an address says which pod a packet comes from, and
// which one gets it. Pods have raw sockets, and can put any frame on the bridge.
//
// A pod sends only from its own addresses, and gets only what is for them, whatever it has made its neighbours believe.
// Link-local addresses and multicast, which name no pod, are left to those that no policy isolates. Frames of any other
// type are dropped, and above all those with a VLAN tag: they bypass the IP hooks, and Linux takes the tag 0 for none.
type bridgeTable struct {
	*table
	ports    *nftables.Set
	isolated map[direction]*nftables.Set
	owned    []ownedSet // IPv4's, and IPv6's
}

// An ownedSet pairs ports with their pods' addresses.
type ownedSet struct {
	family
	set *nftables.Set
}

var (
	// Unlike "meta protocol", this is the outer type of a tagged frame.
	frameType      = header(expr.PayloadBaseLLHeader, 12, 2)
	destinationMAC = header(expr.PayloadBaseLLHeader, 0, 1) // the byte that tells multicast
	arpSender      = addressAt(14, net.IPv4len)
)

// priorityBridge is before br_netfilter, which translates addresses.
const priorityBridge = -200

func newBridgeTable() *bridgeTable {
	t := &bridgeTable{table: newTable(nftables.TableFamilyBridge)}
	portSet := func(name string) *nftables.Set {
		set := t.set(name, "", nftables.TypeIFName)
		set.KeyByteOrder = binaryutil.NativeEndian
		return set
	}
	t.ports = portSet("ports")
	t.isolated = map[direction]*nftables.Set{ingress: portSet("ingress-isolated"), egress: portSet("egress-isolated")}
	for _, f := range []family{ipv4, ipv6} {
		t.owned = append(t.owned, ownedSet{f, t.set("owned-"+f.name, "", nftables.TypeIFName, f.addressType)})
	}
	t.addFromPods(t.owned[0].set, t.owned[1].set)
	t.addToPods(t.owned[0].set, t.owned[1].set)
	return t
}

func (t *bridgeTable) addFromPods(owned4, owned6 *nftables.Set) {
	chain := t.hook("from-pods", nftables.ChainHookPrerouting, priorityBridge)
	t.add(chain, ipv4.frames(), inSet(owned4, inPort, ipv4.source), nf.Accept())
	t.add(chain, nf.Not(inSet(t.ports, inPort)), nf.Accept()) // of another bridge
	t.add(chain, arpFrames(), inSet(owned4, inPort, arpSender), nf.Accept())
	t.add(chain, ipv6.frames(), inSet(owned6, inPort, ipv6.source), nf.Accept())
	t.add(chain, ipv6.frames(), neighbourDiscovery(), nf.Source.In(linkLocal), nf.Accept())
	t.add(chain, ipv6.frames(), neighbourDiscovery(), nf.Source.Is(netip.IPv6Unspecified()), nf.Accept())
	t.add(chain, ipv6.frames(), nf.Source.In(linkLocal), nf.Not(inSet(t.isolated[egress], inPort)), nf.Accept())
	t.add(chain, deny())
}

func (t *bridgeTable) addToPods(owned4, owned6 *nftables.Set) {
	chain := t.hook("to-pods", nftables.ChainHookPostrouting, priorityBridge)
	t.add(chain, ipv4.frames(), inSet(owned4, outPort, ipv4.destination), nf.Accept())
	t.add(chain, ipv6.frames(), inSet(owned6, outPort, ipv6.destination), nf.Accept())
	t.add(chain, nf.Not(inSet(t.ports, outPort)), nf.Accept())
	t.add(chain, arpFrames(), nf.Accept())
	t.add(chain, ipv6.frames(), neighbourDiscovery(), nf.Accept())
	t.add(chain, inSet(t.isolated[ingress], outPort), deny())
	t.add(chain, ipv4.frames(), multicastFrames(), nf.Accept()) // safe only because ARP is checked
	t.add(chain, ipv6.frames(), nf.Destination.In(multicast6), nf.Accept())
	t.add(chain, ipv6.frames(), nf.Destination.In(linkLocal), nf.Accept())
	t.add(chain, deny())
}

func (f family) frames() nf.Clause { return frameType.is(bigEndian(f.etherType)...) }

func arpFrames() nf.Clause { return frameType.is(bigEndian(unix.ETH_P_ARP)...) }

func multicastFrames() nf.Clause {
	groupBit := &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{1}, Xor: []byte{0}}
	return slices.Insert(destinationMAC.is(1), 1, expr.Any(groupBit))
}

// place puts a pod in its sets.
func (t *bridgeTable) place(e endpoint, isolated []direction, put func(*nftables.Set, ...[]byte)) {
	port := nf.InterfaceName(e.bridgePort)
	put(t.ports, port)
	for _, d := range isolated {
		put(t.isolated[d], port)
	}
	for _, owned := range t.owned {
		if i := slices.IndexFunc(e.addresses, owned.has); i >= 0 {
			put(owned.set, port, e.addresses[i].AsSlice())
		}
	}
}
