package network

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
)

const tableName = "minilet"

// KeepRules writes the bridge's table again whenever it has gone, until ctx ends. Reloading a firewall often flushes the
// whole ruleset.
func (n *Network) KeepRules(ctx context.Context) {
	if n.cfg.ConfDir != "" {
		return
	}
	failing := false
	wait.UntilWithContext(ctx, func(context.Context) {
		err := n.bridge.restoreRules()
		if err != nil && !failing {
			n.cfg.Log.Warn("Pods have no way out: their NAT rules have gone and cannot be written", "error", err)
		}
		failing = err != nil
	}, n.recheckEvery)
}

// restoreRules leaves a table that exists as it is: an earlier agent may have known the cluster's ranges, and this one not yet.
func (b *bridge) restoreRules() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.hasTable() {
		return nil
	}
	if _, err := netlink.LinkByName(bridgeName); errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil
	}
	return b.writeRules()
}

// ensureRules writes the bridge's table once for each CIDR, and again if it has gone.
func (b *bridge) ensureRules() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rulesSet && b.hasTable() {
		return nil
	}
	return b.writeRules()
}

func (b *bridge) table() *nftables.Table {
	if b.cidr.Addr().Is6() {
		return &nftables.Table{Name: tableName, Family: nftables.TableFamilyIPv6}
	}
	return &nftables.Table{Name: tableName, Family: nftables.TableFamilyIPv4}
}

func (b *bridge) hasTable() bool {
	_, err := new(nftables.Conn).ListTableOfFamily(tableName, b.table().Family)
	return err == nil
}

// writeRules replaces the bridge's table, in one transaction.
//
//	postrouting: saddr CIDR ct status dnat masquerade
//	             daddr CLUSTER return
//	             saddr CIDR oifname != minilet0 masquerade
//	input:       iifname minilet0 daddr 127.0.0.0/8 ct status ! dnat drop
func (b *bridge) writeRules() error {
	conn, table := new(nftables.Conn), b.table()
	conn.AddTable(table)
	conn.FlushTable(table)
	addRule := func(chain *nftables.Chain, parts ...[]expr.Any) {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(parts...)})
	}

	postrouting := conn.AddChain(&nftables.Chain{Table: table, Name: "postrouting",
		Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource})
	masquerade := []expr.Any{&expr.Masq{}}
	// A pod that is redirected to a neighbour would get its answer straight over the bridge, from the wrong address.
	addRule(postrouting, addressIn(source, b.cidr), redirected(true), masquerade)
	if b.cluster.IsValid() {
		addRule(postrouting, addressIn(destination, b.cluster), []expr.Any{&expr.Verdict{Kind: expr.VerdictReturn}})
	}
	addRule(postrouting, addressIn(source, b.cidr), bridgeIs(expr.MetaKeyOIFNAME, false), masquerade)

	if b.cidr.Addr().Is4() {
		// For host ports on localhost portmap sets route_localnet, which would open the host's loopback services to pods.
		input := conn.AddChain(&nftables.Chain{Table: table, Name: "input",
			Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter})
		addRule(input, bridgeIs(expr.MetaKeyIIFNAME, true), addressIn(destination, netip.MustParsePrefix("127.0.0.0/8")),
			redirected(false), []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}})
	}
	err := conn.Flush()
	b.rulesSet = err == nil
	return err
}

func removeRules() error {
	conn := new(nftables.Conn)
	tables, err := conn.ListTables()
	if err != nil {
		return err
	}
	for _, table := range tables {
		if table.Name == tableName {
			conn.DelTable(table)
		}
	}
	return conn.Flush()
}

// An addressField is where an address lies in the header of each IP version.
type addressField struct{ ipv4, ipv6 uint32 }

var (
	source      = addressField{ipv4: 12, ipv6: 8}
	destination = addressField{ipv4: 16, ipv6: 24}
)

func addressIn(field addressField, prefix netip.Prefix) []expr.Any {
	offset, size := field.ipv4, uint32(net.IPv4len)
	if prefix.Addr().Is6() {
		offset, size = field.ipv6, net.IPv6len
	}
	mask := net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: mask, Xor: make([]byte, size)},
		compare(prefix.Addr().AsSlice(), true),
	}
}

func bridgeIs(key expr.MetaKey, want bool) []expr.Any {
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, bridgeName)
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, compare(name, want)}
}

// redirected matches on whether the connection's destination was rewritten.
func redirected(want bool) []expr.Any {
	const destinationNAT = 1 << 5 // IPS_DST_NAT
	zero := make([]byte, 4)
	return []expr.Any{
		&expr.Ct{Key: expr.CtKeySTATUS, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: binaryutil.NativeEndian.PutUint32(destinationNAT), Xor: zero},
		compare(zero, !want),
	}
}

func compare(data []byte, equal bool) expr.Any {
	op := expr.CmpOpNeq
	if equal {
		op = expr.CmpOpEq
	}
	return &expr.Cmp{Op: op, Register: 1, Data: data}
}
