package service

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	v1 "k8s.io/api/core/v1"

	nf "github.com/minilet/minilet/runtime/netfilter"
)

// The table is written whole, in one transaction:
//
//	builtin-prerouting and builtin-output:
//	    FRONTEND dnat to LISTENER                                    for the API and the name server
//	dispatch, from prerouting and output:
//	    FRONTEND saddr @clients-of-A update @clients-of-A dnat to A  with sessionAffinity
//	    FRONTEND numgen random mod 3 == 0 dnat to A
//	    FRONTEND numgen random mod 2 == 0 dnat to B
//	    FRONTEND dnat to C
//	refuse, from input, forward and output:
//	    LISTENER accept
//	    FRONTEND ct state new reject                                 where no pod is ready
//	    daddr SERVICE-CIDR reject
//	guard, from input and forward:
//	    ct original daddr SERVICE-CIDR drop                          unless from a pod or the host
//	    ct original FRONTEND drop                                    likewise, for a cluster IP outside the range
//	    ct original FRONTEND admit                                   where a pod on the host's network answers
//	postrouting:
//	    ct original daddr CLUSTER-IP masquerade
//	    ct original FRONTEND daddr WRITTEN-ENDPOINT masquerade       guard admits these too
//
// Only a connection's first packet meets these rules, so a change never breaks one that is open.
var table = &nftables.Table{Name: "minilet-services", Family: nftables.TableFamilyIPv4}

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
	return nf.Commit(func(conn *nftables.Conn) error {
		if len(routes) == 0 {
			conn.DelTable(table)
			return nil
		}
		return addTable(conn, routes, cidr, exists)
	})
}

func addTable(conn *nftables.Conn, routes []route, cidr netip.Prefix, exists bool) (err error) {
	// The sets stay, since they remember which client goes where.
	var oldSets []*nftables.Set
	if exists {
		if oldSets, err = conn.GetSets(table); err != nil {
			return err
		}
	}
	b := newBatch(conn)
	b.keepInside(nf.OriginalDestination.In(cidr))
	for _, r := range routes {
		if r.internal && !cidr.Contains(r.address) {
			b.keepInside(r.matched())
		}
		if err := b.addRoute(r); err != nil {
			return err
		}
	}
	nf.Add(b.conn, b.refuse, nf.Destination.In(cidr), nf.Protocol(v1.ProtocolTCP), reject(v1.ProtocolTCP))
	nf.Add(b.conn, b.refuse, nf.Destination.In(cidr), reject(v1.ProtocolUDP)) // and all else
	for _, set := range oldSets {
		if b.sets[set.Name] == nil {
			conn.DelSet(set)
		}
	}
	return nil
}

type batch struct {
	conn                                 *nftables.Conn
	dispatch, refuse, guard, postrouting *nftables.Chain
	sets                                 map[string]*nftables.Set
	masqueraded                          map[netip.Addr]bool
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
		guard:       conn.AddChain(&nftables.Chain{Table: table, Name: "guard"}),
		postrouting: hook("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource),
	}
	nf.Add(b.conn, hook("prerouting", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest), nf.Jump(b.dispatch))
	nf.Add(b.conn, hook("output", nftables.ChainTypeNAT, nftables.ChainHookOutput, nftables.ChainPriorityNATDest), nf.Jump(b.dispatch))
	nf.Add(b.conn, hook("filter-input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter), nf.New(), nf.Jump(b.refuse))
	nf.Add(b.conn, hook("filter-forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter), nf.New(), nf.Jump(b.refuse))
	nf.Add(b.conn, hook("filter-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityFilter), nf.New(), nf.Jump(b.refuse))
	nf.Add(b.conn, hook("guard-input", nftables.ChainTypeFilter, nftables.ChainHookInput, new(nf.PriorityServices)), nf.Jump(b.guard))
	nf.Add(b.conn, hook("guard-forward", nftables.ChainTypeFilter, nftables.ChainHookForward, new(nf.PriorityServices)), nf.New(), nf.Jump(b.guard))
	return b
}

// keepInside drops these connections, unless they come from a pod or the host.
func (b *batch) keepInside(connections nf.Clause) {
	nf.Add(b.conn, b.guard, connections, nf.New(), nf.Not(nf.Admitted()), nf.Not(nf.From("lo")), nf.Drop())
}

func (b *batch) addRoute(r route) error {
	if r.builtin {
		b.addBuiltinRoute(r)
		return nil
	}
	matches := r.matches()
	if len(r.backends) == 0 {
		nf.Add(b.conn, b.refuse, matches, reject(r.protocol))
	}
	// The pods' own table sees only their connections through the host's firewall.
	if r.toHost && !r.internal {
		nf.Add(b.conn, b.guard, r.matched(), nf.ToHost(), nf.Admit())
	}
	// A neighbour, or the client itself, would otherwise answer directly and from the wrong address.
	if r.internal && !b.masqueraded[r.address] {
		b.masqueraded[r.address] = true
		nf.Add(b.conn, b.postrouting, nf.OriginalDestination.Is(r.address), nf.Masquerade())
	}
	// A written endpoint may be off the node, from where it would answer a client directly.
	for _, to := range r.backends {
		if to.pod == "" && !r.internal {
			redirected := slices.Concat(r.matched(), nf.DestinationNATed(), nf.Destination.Is(to.address.Addr()))
			nf.Add(b.conn, b.guard, redirected, nf.Admit())
			nf.Add(b.conn, b.postrouting, redirected, nf.Masquerade())
		}
	}
	remember := make([]nf.Clause, len(r.backends))
	for i, to := range r.backends {
		if r.affinity == 0 {
			break
		}
		clients, err := b.clientsOf(r, to)
		if err != nil {
			return err
		}
		remember[i] = nf.Source.AddTo(clients, r.affinity)
		nf.Add(b.conn, b.dispatch, matches, nf.Source.InSet(clients), remember[i], nf.DNAT(to.address))
	}
	for i, to := range r.backends {
		nf.Add(b.conn, b.dispatch, matches, oneIn(len(r.backends)-i), remember[i], nf.DNAT(to.address))
	}
	return nil
}

// addBuiltinRoute translates ahead of all other rules: a hostPort 443 or 53, or one of Docker's, takes every local address.
func (b *batch) addBuiltinRoute(r route) {
	listener := r.backends[0].address
	for name, hook := range map[string]*nftables.ChainHook{"builtin-prerouting": nftables.ChainHookPrerouting, "builtin-output": nftables.ChainHookOutput} {
		chain := &nftables.Chain{Table: table, Name: name, Type: nftables.ChainTypeNAT, Hooknum: hook, Priority: new(*nftables.ChainPriorityNATDest - 1)}
		nf.Add(b.conn, b.conn.AddChain(chain), r.matches(), nf.DNAT(listener))
	}
	nf.Add(b.conn, b.refuse, nf.Destination.Is(r.address), nf.ToPort(r.protocol, listener.Port()), nf.Accept())
}

// clientsOf is the set of the clients that a Service has lately sent to one pod.
func (b *batch) clientsOf(r route, to backend) (*nftables.Set, error) {
	name := fmt.Sprintf("clients.%s.%s.%s", r.service.Namespace, r.service.Name, cmp.Or(string(to.pod), to.address.Addr().String()))
	if b.sets[name] != nil {
		return b.sets[name], nil
	}
	b.sets[name] = &nftables.Set{Table: table, Name: name, KeyType: nftables.TypeIPAddr, Dynamic: true, HasTimeout: true}
	return b.sets[name], b.conn.AddSet(b.sets[name], nil)
}
