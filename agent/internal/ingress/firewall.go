package ingress

import (
	"context"
	"fmt"

	"github.com/google/nftables"
	v1 "k8s.io/api/core/v1"

	nf "github.com/minilet/minilet/runtime/netfilter"
)

var table = &nftables.Table{Family: nftables.TableFamilyINet, Name: "minilet-ingress"}

// A firewall is the host's, which may drop by default.
type firewall interface {
	// admit lets these ports through, and no others.
	admit([]port) error
	// watch calls disturbed at once, and whenever another program may have undone that, until ctx ends.
	watch(ctx context.Context, disturbed func()) error
}

type hostFirewall struct{}

func (hostFirewall) watch(ctx context.Context, disturbed func()) error {
	return nf.Watch(ctx, table.Name, func(ours bool) {
		if ours {
			disturbed()
		}
	})
}

func (hostFirewall) admit(open []port) error {
	if _, missing := new(nftables.Conn).ListTableOfFamily(table.Name, table.Family); missing != nil && len(open) == 0 {
		return nil
	}
	err := nf.Commit(func(conn *nftables.Conn) error {
		if conn.DelTable(conn.AddTable(table)); len(open) == 0 {
			return nil
		}
		conn.AddTable(table)
		chain := func(name string, hook *nftables.ChainHook, priority nftables.ChainPriority) *nftables.Chain {
			return conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: &priority})
		}
		input := chain("input", nftables.ChainHookInput, nf.PriorityToPods)
		output := chain("output", nftables.ChainHookOutput, nf.PriorityToPods)
		// The pods' table does this too, but only where there are pods, and in their IP families.
		leaving := chain("postrouting", nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource+2)
		for _, p := range open {
			nf.Add(conn, input, nf.ToPort(v1.ProtocolTCP, uint16(p)), nf.Admit())
			nf.Add(conn, output, nf.FromPort(v1.ProtocolTCP, uint16(p)), nf.Established(), nf.Admit())
			nf.Add(conn, leaving, nf.FromPort(v1.ProtocolTCP, uint16(p)), nf.Unmark())
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("write the table %s: %w", table.Name, err)
	}
	return nil
}
