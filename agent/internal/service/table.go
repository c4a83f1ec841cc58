package service

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	v1 "k8s.io/api/core/v1"
)

// The table is written whole, in one transaction:
//
//	dispatch, from prerouting and output:
//	    FRONT saddr @clients-of-A update @clients-of-A dnat to A     with sessionAffinity
//	    FRONT numgen random mod 3 == 0 dnat to A
//	    FRONT numgen random mod 2 == 0 dnat to B
//	    FRONT dnat to C
//	refuse, from input, forward and output:
//	    FRONT ct state new reject                                    where no pod is ready
//	    daddr SERVICE-CIDR reject
//	postrouting:
//	    ct original daddr CLUSTER-IP masquerade
//
// Only a connection's first packet meets these rules, so a change never breaks one that is open.
var table = &nftables.Table{Name: "minilet-services", Family: nftables.TableFamilyIPv4}

// socketBuffer holds a transaction of some 30,000 rules, and the kernel's answers to it.
const socketBuffer = 64 << 20

func connect() (*nftables.Conn, error) {
	return nftables.New(nftables.WithSockOptions(func(conn *netlink.Conn) error {
		return errors.Join(conn.SetReadBuffer(socketBuffer), conn.SetWriteBuffer(socketBuffer))
	}))
}

func tableExists() bool {
	_, err := new(nftables.Conn).ListTableOfFamily(table.Name, table.Family)
	return err == nil
}

// writeTable removes the table if there are no routes.
func writeTable(routes []route, cidr netip.Prefix) error {
	exists := tableExists()
	if len(routes) == 0 && !exists {
		return nil
	}
	conn, err := connect()
	if err != nil {
		return err
	}
	if len(routes) == 0 {
		conn.DelTable(table)
		return conn.Flush()
	}
	// The sets stay, since they remember which client goes where.
	var oldSets []*nftables.Set
	if exists {
		if oldSets, err = conn.GetSets(table); err != nil {
			return err
		}
	}
	b := newBatch(conn)
	for _, r := range routes {
		if err := b.addRoute(r); err != nil {
			return err
		}
	}
	b.add(b.refuse, destinationIn(cidr), protocolIs(v1.ProtocolTCP), reject(v1.ProtocolTCP))
	b.add(b.refuse, destinationIn(cidr), reject(v1.ProtocolUDP)) // and all else
	for _, set := range oldSets {
		if b.sets[set.Name] == nil {
			conn.DelSet(set)
		}
	}
	return conn.Flush()
}

type batch struct {
	conn                          *nftables.Conn
	dispatch, refuse, postrouting *nftables.Chain
	sets                          map[string]*nftables.Set
	masqueraded                   map[netip.Addr]bool
}

func newBatch(conn *nftables.Conn) *batch {
	conn.AddTable(table)
	conn.FlushTable(table)
	hook := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) *nftables.Chain {
		return conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: priority})
	}
	b := &batch{
		conn: conn, sets: map[string]*nftables.Set{}, masqueraded: map[netip.Addr]bool{},
		dispatch:    conn.AddChain(&nftables.Chain{Table: table, Name: "dispatch"}),
		refuse:      conn.AddChain(&nftables.Chain{Table: table, Name: "refuse"}),
		postrouting: hook("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource),
	}
	b.add(hook("prerouting", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest), jump(b.dispatch))
	b.add(hook("output", nftables.ChainTypeNAT, nftables.ChainHookOutput, nftables.ChainPriorityNATDest), jump(b.dispatch))
	b.add(hook("filter-input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter), newConnection(), jump(b.refuse))
	b.add(hook("filter-forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter), newConnection(), jump(b.refuse))
	b.add(hook("filter-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityFilter), newConnection(), jump(b.refuse))
	return b
}

func (b *batch) add(chain *nftables.Chain, parts ...[]expr.Any) {
	b.conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(parts...)})
}

func (b *batch) addRoute(r route) error {
	matches := r.matches()
	if len(r.backends) == 0 {
		b.add(b.refuse, matches, reject(r.protocol))
	}
	// A neighbour, or the client itself, would otherwise answer directly and from the wrong address.
	if r.internal && !b.masqueraded[r.address] {
		b.masqueraded[r.address] = true
		b.add(b.postrouting, firstSentTo(r.address), []expr.Any{&expr.Masq{}})
	}
	remember := make([][]expr.Any, len(r.backends))
	for i, to := range r.backends {
		if r.affinity == 0 {
			break
		}
		clients, err := b.clientsOf(r, to)
		if err != nil {
			return err
		}
		remember[i] = addSource(clients, r.affinity)
		b.add(b.dispatch, matches, sourceIn(clients), remember[i], redirect(to.address))
	}
	for i, to := range r.backends {
		b.add(b.dispatch, matches, oneIn(len(r.backends)-i), remember[i], redirect(to.address))
	}
	return nil
}

// clientsOf is the set of the clients that a Service has lately sent to one pod.
func (b *batch) clientsOf(r route, to backend) (*nftables.Set, error) {
	name := fmt.Sprintf("clients.%s.%s.%s", r.service.Namespace, r.service.Name, to.pod)
	if b.sets[name] != nil {
		return b.sets[name], nil
	}
	b.sets[name] = &nftables.Set{Table: table, Name: name, KeyType: nftables.TypeIPAddr, Dynamic: true, HasTimeout: true}
	return b.sets[name], b.conn.AddSet(b.sets[name], nil)
}
