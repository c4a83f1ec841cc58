package netfilter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/google/nftables/xt"
)

var familyNames = map[nftables.TableFamily]string{
	nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6", nftables.TableFamilyINet: "inet",
}

// baseChains lists the chains of other programs that are attached to these hooks of the IP layer.
func baseChains(kind nftables.ChainType, hooks ...*nftables.ChainHook) ([]*nftables.Chain, error) {
	chains, err := new(nftables.Conn).ListChains()
	if err != nil {
		return nil, fmt.Errorf("listing nftables' chains: %w", err)
	}
	return slices.DeleteFunc(chains, func(c *nftables.Chain) bool {
		return c.Type != kind || familyNames[c.Table.Family] == "" || strings.HasPrefix(c.Table.Name, "minilet") ||
			!slices.ContainsFunc(hooks, func(hook *nftables.ChainHook) bool { return *hook == *c.Hooknum })
	}), nil
}

// nftablesChains include those of iptables, where that is the one that works through nftables.
func nftablesChains() (found []filterChain, err error) {
	chains, err := baseChains(nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainHookForward, nftables.ChainHookOutput)
	for _, chain := range chains {
		if *chain.Priority <= PriorityToPods {
			continue // packets have no mark yet
		}
		c := filterChain{
			name: chain.Name, title: fmt.Sprintf("chain %s of table %s %s", chain.Name, familyNames[chain.Table.Family], chain.Table.Name),
			policyDrop: chain.Policy != nil && *chain.Policy == nftables.ChainPolicyDrop, locked: hasOwner(chain.Table), table: ruleset{},
			edit: func(_ context.Context, remove []rule, add bool, before *rule) error {
				return Commit(func(conn *nftables.Conn) error { return editChain(conn, chain, remove, add, before) })
			},
		}
		if readErr := c.table.read(chain.Table, chain.Name); readErr != nil {
			err = errors.Join(err, readErr)
			continue
		}
		found = append(found, c)
	}
	return found, err
}

func nftablesNAT(ipv6 bool) (tables []ruleset, err error) {
	other := nftables.TableFamilyIPv6
	if ipv6 {
		other = nftables.TableFamilyIPv4
	}
	chains, err := baseChains(nftables.ChainTypeNAT, nftables.ChainHookPostrouting)
	for _, chain := range chains {
		if table := (ruleset{}); chain.Table.Family != other {
			err = errors.Join(err, table.read(chain.Table, chain.Name))
			tables = append(tables, table)
		}
	}
	return tables, err
}

func hasOwner(table *nftables.Table) bool {
	const owner = 2 // NFT_TABLE_F_OWNER
	listed, err := new(nftables.Conn).ListTableOfFamily(table.Name, table.Family)
	return err == nil && networkOrder(listed.Flags)&owner != 0 // the library leaves the flags as they came
}

func editChain(conn *nftables.Conn, chain *nftables.Chain, remove []rule, add bool, before *rule) error {
	for _, r := range remove {
		if err := conn.DelRule(&nftables.Rule{Table: chain.Table, Chain: chain, Handle: r.id}); err != nil {
			return err
		}
	}
	match := Admitted()
	if chain.Table.Family != nftables.TableFamilyINet && slices.Contains(iptablesChains, chain.Name) {
		// iptables gives up on a whole table for one rule that it would not have written itself.
		info := xt.Unknown(slices.Concat(native(admitted), native(admitted), make([]byte, 8))) // struct xt_mark_mtinfo1
		match = Clause{&expr.Match{Name: "mark", Rev: 1, Info: &info}}
	}
	ours := &nftables.Rule{
		Table: chain.Table, Chain: chain, Exprs: slices.Concat(match, Clause{&expr.Counter{}}, Accept()),
		UserData: userdata.AppendString(nil, userdata.TypeComment, ruleComment),
	}
	switch {
	case add && before != nil:
		ours.Position = before.id
		conn.InsertRule(ours)
	case add:
		conn.AddRule(ours)
	}
	return nil
}
