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

	nf "github.com/minilet/minilet/runtime/netfilter"
)

// tableName is that of all three tables.
const tableName = "minilet-policy"

// kernel remembers what has been written, so as to write only what differs. A pod's coming then only adds elements, and
// does not wait for the grace period that follows a deletion. The zero value knows nothing.
type kernel struct {
	tables    []*nf.Table // nil while what they hold is unknown
	layout    *layout     // nil: there are no tables
	endpoints []endpoint
}

func (k *kernel) apply(policies []policy, builtins []builtin, endpoints []endpoint) error {
	l := k.layout
	if l == nil || !l.isFor(policies, builtins) {
		l = newLayout(policies, builtins)
	} else if slices.EqualFunc(k.endpoints, endpoints, endpoint.equal) {
		return nil
	}
	contents, known := l.with(endpoints), k.tables != nil
	err := k.write(contents)
	if err != nil && known { // another program may just have changed the tables
		err = k.write(contents)
	}
	if err == nil {
		k.layout, k.endpoints = l, endpoints
	}
	return err
}

func (k *kernel) clear() error {
	if k.tables != nil && k.layout == nil {
		return nil
	}
	return k.write(nil)
}

func (k *kernel) write(contents map[nftables.TableFamily]nf.Contents) error {
	tables := k.tables
	if *k = (kernel{}); tables == nil {
		for _, family := range []nftables.TableFamily{nftables.TableFamilyIPv4, nftables.TableFamilyIPv6, nftables.TableFamilyBridge} {
			tables = append(tables, &nf.Table{Table: nftables.Table{Name: tableName, Family: family}})
		}
	}
	wanted := map[*nf.Table]nf.Contents{}
	for _, t := range tables {
		wanted[t] = contents[t.Family]
	}
	if err := nf.WriteAll(wanted); err != nil {
		return fmt.Errorf("writing the nftables tables %s, of the families ip, ip6 and bridge: %w", tableName, firstOf(err))
	}
	k.tables = tables
	return nil
}

// firstOf is the first of the kernel's refusals. It answers each part of a transaction, and the rest follow from that one.
func firstOf(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}

// tablesMayExist takes doubt for yes.
func tablesMayExist() bool {
	tables, err := new(nftables.Conn).ListTables()
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) { // the kernel has no nftables
		return false
	}
	return err != nil || slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == tableName })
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
