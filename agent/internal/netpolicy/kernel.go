package netpolicy

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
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
	// used lasts as long as the tables are known to have been there.
	used usedAddresses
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
	tables, used := k.tables, k.used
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
	if k.tables = tables; len(contents) > 0 {
		k.used = used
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

// tablesMayExist takes doubt for yes.
func tablesMayExist() bool {
	tables, err := new(nftables.Conn).ListTables()
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) { // the kernel has no nftables
		return false
	}
	return err != nil || slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == tableName })
}
