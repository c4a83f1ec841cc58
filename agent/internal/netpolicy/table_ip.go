package netpolicy

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	nf "github.com/minilet/minilet/runtime/netfilter"
	"github.com/minilet/minilet/runtime/network"
)

// An ipTable judges the connections of one IP version. It sees them after their destination is translated and before
// their source is, so both ends are the real ones. What the host itself sends meets none of its hooks.
//
//	from-pods, in forward, and from-pods-to-host, in input:
//	    saddr @pods iifname != BRIDGE drop                     in forward
//	    jump exempt
//	    iifname BRIDGE saddr != @pods drop                     so a pod that is not in the rules is cut off
//	    saddr @egress-isolated BUILTIN jump egress-to-BUILTIN  in input
//	    saddr @egress-isolated jump egress
//	to-pods, in forward:
//	    jump exempt
//	    daddr @ingress-isolated jump ingress
//	exempt:
//	    open connections, neighbour discovery and saddr . daddr @self: accept
//	ingress, and egress the other way round:
//	    daddr @group-1 saddr @group-2 jump ports-1             for each peer of each rule
//	    daddr @group-1 saddr @blocks-1 jump ports-1
//	    drop
//	ports-1:
//	    tcp dport 80-90 accept
//	    tcp daddr . dport @port-NAME-TCP accept
//
// The rules name no pod, so one that comes, goes or gets other labels only changes elements of sets.
type ipTable struct {
	*table
	family
	pods, self *nftables.Set
	isolated   map[direction]*nftables.Set
	groups     map[string]groupSet // by key
	namedPorts map[portName]*nftables.Set
}

type groupSet struct {
	group
	set *nftables.Set
}

// A family is a version of IP.
type family struct {
	name                string
	tableFamily         nftables.TableFamily
	etherType           uint16
	addressType         nftables.SetDatatype
	source, destination field
}

var (
	ipv4 = family{"ipv4", nftables.TableFamilyIPv4, 0x0800, nftables.TypeIPAddr, addressAt(12, net.IPv4len), addressAt(16, net.IPv4len)}
	ipv6 = family{"ipv6", nftables.TableFamilyIPv6, 0x86dd, nftables.TypeIP6Addr, addressAt(8, net.IPv6len), addressAt(24, net.IPv6len)}
)

func addressAt(offset, size uint32) field { return header(expr.PayloadBaseNetworkHeader, offset, size) }

func (f family) has(address netip.Addr) bool {
	return uint32(address.BitLen()) == 8*f.addressType.Bytes
}

func (f family) isIPv6() bool { return f.tableFamily == nftables.TableFamilyIPv6 }

func newIPTable(f family, policies []policy, builtins []builtin) *ipTable {
	t := &ipTable{table: newTable(f.tableFamily), family: f, groups: map[string]groupSet{}, namedPorts: map[portName]*nftables.Set{}}
	t.pods, t.self = t.set("pods", "", f.addressType), t.set("self", "", f.addressType, f.addressType)
	t.isolated = map[direction]*nftables.Set{ingress: t.set("ingress-isolated", "", f.addressType), egress: t.set("egress-isolated", "", f.addressType)}

	exempt := t.chain("exempt")
	t.add(exempt, nf.Established(), nf.Accept())
	t.add(exempt, inSet(t.self, f.source, f.destination), nf.Accept()) // through a Service or a host port
	var notLinkLocal nf.Clause                                         // the bridge's table decides who may use those
	if f.isIPv6() {
		t.add(exempt, neighbourDiscovery(), nf.Accept())
		notLinkLocal = nf.Not(nf.Source.In(linkLocal))
	}

	const priority = nf.PriorityFromPods - 1
	forward, input := t.hook("from-pods", nftables.ChainHookForward, priority), t.hook("from-pods-to-host", nftables.ChainHookInput, priority)
	t.add(forward, nf.Not(nf.From(network.BridgeName)), inSet(t.pods, f.source), deny())
	for _, chain := range []*nftables.Chain{forward, input} {
		t.add(chain, nf.Jump(exempt))
		t.add(chain, nf.From(network.BridgeName), nf.Not(inSet(t.pods, f.source)), notLinkLocal, nf.Not(nf.FromHost()), deny())
	}
	for _, b := range builtins {
		t.addBuiltin(input, b, policies)
	}
	judgeEgress := slices.Concat(inSet(t.isolated[egress], f.source), nf.Jump(t.addRules("egress", egress, policies)))
	t.add(forward, judgeEgress)
	t.add(input, judgeEgress)

	toPods := t.hook("to-pods", nftables.ChainHookForward, priority)
	t.add(toPods, nf.Jump(exempt))
	t.add(toPods, inSet(t.isolated[ingress], f.destination), nf.Jump(t.addRules("ingress", ingress, policies)))
	return t
}

func (t *ipTable) addBuiltin(input *nftables.Chain, b builtin, policies []policy) {
	i := slices.IndexFunc(b.clusterIPs, t.has)
	if i < 0 {
		return
	}
	chain := t.chain("egress-to-" + b.name)
	for _, p := range policies {
		if slices.ContainsFunc(p.rules[egress], func(r rule) bool { return r.leadsTo(b) }) {
			t.addFor(p.String(), chain, inSet(t.setOf(p.selects), t.source), nf.Accept())
		}
	}
	t.add(chain, deny())
	t.add(input, inSet(t.isolated[egress], t.source), nf.OriginalDestination.Is(b.clusterIPs[i]), nf.OriginallyToPort(b.protocol, b.port), nf.Jump(chain))
}

// addRules returns the chain that judges isolated pods in one direction.
func (t *ipTable) addRules(name string, d direction, policies []policy) *nftables.Chain {
	chain, own, other := t.chain(name), t.source, t.destination
	if d == ingress {
		own, other = other, own
	}
	for _, p := range policies {
		for _, r := range p.rules[d] {
			if peers := t.matchPeers(r, other); len(peers) > 0 {
				selected, verdict := inSet(t.setOf(p.selects), own), t.judgePorts(r)
				for _, peer := range peers {
					t.addFor(p.String(), chain, selected, peer, verdict)
				}
			}
		}
	}
	t.add(chain, deny())
	return chain
}

// matchPeers returns alternatives. There are none for a rule that has only blocks of the other family.
func (t *ipTable) matchPeers(r rule, address field) (peers []nf.Clause) {
	if r.anyPeer {
		return []nf.Clause{nil}
	}
	for _, g := range r.groups {
		peers = append(peers, inSet(t.setOf(g), address))
	}
	var bounds []nftables.SetElement
	for _, block := range r.blocks {
		if !t.has(block.first) {
			continue
		}
		bounds = append(bounds, nftables.SetElement{Key: block.first.AsSlice()})
		if end := block.last.Next(); end.IsValid() { // or else the range lasts to the end of all addresses
			bounds = append(bounds, nftables.SetElement{Key: end.AsSlice(), IntervalEnd: true})
		}
	}
	if len(bounds) > 0 {
		set := t.set(fmt.Sprint("blocks-", len(t.fixed)+1), "", t.addressType)
		set.Interval, t.fixed[set] = true, bounds
		peers = append(peers, inSet(set, address))
	}
	return peers
}

// judgePorts accepts a rule's ports. They have a chain of their own, so that peers and ports add up and do not multiply.
func (t *ipTable) judgePorts(r rule) nf.Clause {
	if r.anyPort {
		return nf.Accept()
	}
	chain := t.chain(fmt.Sprint("ports-", len(t.chains)))
	for _, ports := range r.numbers {
		t.add(chain, nf.Protocol(ports.protocol), destinationPort.between(bigEndian(ports.first), bigEndian(ports.last)), nf.Accept())
	}
	for _, port := range r.names {
		if t.namedPorts[port] == nil {
			t.namedPorts[port] = t.set(fmt.Sprintf("port-%s-%s", port.name, port.protocol), "", t.addressType, nftables.TypeInetService)
		}
		t.add(chain, nf.Protocol(port.protocol), inSet(t.namedPorts[port], t.destination, destinationPort), nf.Accept())
	}
	return nf.Jump(chain)
}

func (t *ipTable) setOf(g group) *nftables.Set {
	if _, ok := t.groups[g.key]; !ok {
		t.groups[g.key] = groupSet{g, t.set(fmt.Sprint("group-", len(t.groups)+1), g.key, t.addressType)}
	}
	return t.groups[g.key].set
}

// place puts a pod in its sets.
func (t *ipTable) place(e endpoint, isolated []direction, put func(*nftables.Set, ...[]byte)) {
	i := slices.IndexFunc(e.addresses, t.has)
	if i < 0 {
		return
	}
	address := e.addresses[i].AsSlice()
	put(t.pods, address)
	put(t.self, address, address)
	for _, d := range isolated {
		put(t.isolated[d], address)
	}
	for _, g := range t.groups {
		if g.has(e) {
			put(g.set, address)
		}
	}
	for name, set := range t.namedPorts {
		for _, port := range e.ports[name] {
			put(set, address, bigEndian(port))
		}
	}
}

func bigEndian(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }
