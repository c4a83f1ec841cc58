package netpolicy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"

	nf "github.com/minilet/minilet/runtime/netfilter"
)

// kernel remembers what has been written, so as to write only what differs. Its zero value knows nothing.
type kernel struct {
	known     bool
	layout    *layout // nil: there are no tables
	endpoints []endpoint
	members   sets.Set[member]
}

// apply makes one transaction at most, unless another program has changed the tables.
func (k *kernel) apply(policies []policy, builtins []builtin, endpoints []endpoint) error {
	if l := k.layout; l != nil && l.isFor(policies, builtins) {
		if slices.EqualFunc(k.endpoints, endpoints, endpoint.equal) {
			return nil
		}
		if members := l.members(endpoints); changeMembers(k.members, members) == nil {
			k.endpoints, k.members = endpoints, members
			return nil
		}
	}
	*k = kernel{}
	l := newLayout(policies, builtins)
	members := l.members(endpoints)
	// The second way copes with whatever has been done to the tables.
	if rewrite(l, members, emptyTables) != nil {
		if err := rewrite(l, members, deleteTables); err != nil {
			return fmt.Errorf("writing the nftables tables %s, of the families ip, ip6 and bridge: %w", tableName, firstOf(err))
		}
	}
	*k = kernel{known: true, layout: l, endpoints: endpoints, members: members}
	return nil
}

func (k *kernel) clear() error {
	if k.known && k.layout == nil {
		return nil
	}
	err := nf.Commit(deleteTables)
	if *k = (kernel{known: err == nil}); err != nil {
		return fmt.Errorf("removing the nftables tables %s: %w", tableName, err)
	}
	return nil
}

// firstOf is the first of the kernel's refusals. It answers each part of a transaction, and the rest follow from that one.
func firstOf(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}

// changeMembers does not wait for the kernel's grace period if it only adds, as it does for a new pod.
func changeMembers(before, after sets.Set[member]) error {
	return nf.Commit(func(conn *nftables.Conn) error {
		return errors.Join(send(conn.SetDeleteElements, bySet(before.Difference(after))), send(conn.SetAddElements, bySet(after.Difference(before))))
	})
}

func rewrite(l *layout, members sets.Set[member], makeRoom func(*nftables.Conn) error) error {
	return nf.Commit(func(conn *nftables.Conn) error {
		faults := []error{makeRoom(conn)}
		for _, t := range l.tables() {
			conn.AddTable(t.Table)
			for _, set := range t.sets {
				faults = append(faults, conn.AddSet(set, nil))
			}
			faults = append(faults, send(conn.SetAddElements, t.fixed))
			for _, chain := range t.chains {
				conn.AddChain(chain)
			}
			for _, rule := range t.rules {
				conn.AddRule(rule)
			}
		}
		return errors.Join(append(faults, send(conn.SetAddElements, bySet(members)))...)
	})
}

// emptyTables leaves the base chains on their hooks. Were they replaced, a packet could pass the new one before the
// commit has filled it, and the old one after the commit has emptied it.
func emptyTables(conn *nftables.Conn) error {
	tables, err := ownTables()
	if err != nil {
		return err
	}
	for _, t := range tables {
		chains, chainsErr := conn.ListChainsOfTableFamily(t.Family)
		oldSets, setsErr := conn.GetSets(t)
		if err := errors.Join(chainsErr, setsErr); err != nil {
			return err
		}
		conn.FlushTable(t)
		for _, chain := range chains {
			if chain.Table.Name == tableName && chain.Hooknum == nil {
				conn.DelChain(chain)
			}
		}
		for _, set := range oldSets {
			conn.DelSet(set)
		}
	}
	return nil
}

func deleteTables(conn *nftables.Conn) error {
	tables, err := ownTables()
	for _, t := range tables {
		conn.DelTable(t)
	}
	return err
}

func ownTables() ([]*nftables.Table, error) {
	tables, err := new(nftables.Conn).ListTables()
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) { // the kernel has no nftables
		return nil, nil
	}
	return slices.DeleteFunc(tables, func(t *nftables.Table) bool { return t.Name != tableName }), err
}

// tablesMayExist takes doubt for yes.
func tablesMayExist() bool {
	tables, err := ownTables()
	return len(tables) > 0 || err != nil
}

func bySet(members sets.Set[member]) elements {
	all := elements{}
	for m := range members {
		all[m.set] = append(all[m.set], nftables.SetElement{Key: []byte(m.key)})
	}
	return all
}

// send keeps each message below the 64 KiB that a netlink attribute holds, and the two ends of a range in one.
func send(change func(*nftables.Set, []nftables.SetElement) error, all elements) (err error) {
	const perMessage = 1000
	for set, list := range all {
		for part := range slices.Chunk(list, perMessage) {
			err = errors.Join(err, change(set, part))
		}
	}
	return err
}

// forgetConnections ends those that addresses had before a pod got them. The rules would take them for the pod's own,
// and let them pass.
func forgetConnections(addresses []netip.Addr) error {
	for _, address := range addresses {
		family := netlink.InetFamily(unix.AF_INET)
		if address.Is6() {
			family = unix.AF_INET6
		}
		if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, connectionsOf(address.AsSlice())); err != nil {
			return fmt.Errorf("ending the earlier connections of %s: %w", address, err)
		}
	}
	return nil
}

type connectionsOf net.IP

// MatchConntrackFlow goes by the two senders, whose addresses are those that NAT has not touched.
func (c connectionsOf) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	return flow.Forward.SrcIP.Equal(net.IP(c)) || flow.Reverse.SrcIP.Equal(net.IP(c))
}
