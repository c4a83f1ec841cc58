package doctor

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

const podBridge = "minilet0"

// firewall is a rule set that drops forwarded packets by default, and makes no exception for the pods' bridge.
type firewall struct{ name, fix string }

const iptablesFix = "iptables -I FORWARD -i " + podBridge + " -j ACCEPT; iptables -I FORWARD -o " + podBridge + " -j ACCEPT"

func checkFirewall(c Config, dropping []firewall, err error) finding {
	const subject = "firewall"
	switch {
	case errors.Is(err, fs.ErrPermission):
		return finding{warning, subject, "not checked", "run as root"}
	case err != nil:
		return finding{warning, subject, "cannot read nftables: " + err.Error(), "use a kernel with nf_tables, which NAT and Services need"}
	case len(dropping) == 0:
		return finding{healthy, subject, "forwards packets", ""}
	case c.CNIConfDir != "":
		return finding{warning, subject, dropping[0].name + " drops forwarded packets by default", "accept those of your CNI network, if it does not"}
	default:
		return finding{fault, subject, dropping[0].name + " drops forwarded packets, which cuts pods off from Services and the outside", dropping[0].fix}
	}
}

func findDroppingFirewalls(ctx context.Context) (dropping []firewall, err error) {
	conn := new(nftables.Conn)
	chains, err := conn.ListChains()
	if err != nil {
		return nil, err
	}
	for _, chain := range chains {
		table := chain.Table
		forwards := chain.Hooknum != nil && *chain.Hooknum == *nftables.ChainHookForward && table.Family != nftables.TableFamilyBridge
		if !forwards || chain.Policy == nil || *chain.Policy != nftables.ChainPolicyDrop || table.Family == nftables.TableFamilyIPv6 {
			continue
		}
		exempts := func(other *nftables.Chain) bool { return *other.Table == *table && namesBridge(conn, other) }
		if slices.ContainsFunc(chains, exempts) {
			continue
		}
		found := firewall{"chain " + chain.Name + " of nftables table " + table.Name, `add to it: iifname "` + podBridge + `" accept; oifname "` + podBridge + `" accept`}
		if chain.Name == "FORWARD" {
			found = firewall{"iptables' FORWARD chain", iptablesFix}
		}
		dropping = append(dropping, found)
	}
	// Asked about a table that is not in use, iptables-legacy would load it.
	if tables, _ := os.ReadFile("/proc/net/ip_tables_names"); slices.Contains(strings.Fields(string(tables)), "filter") {
		rules, _ := exec.CommandContext(ctx, "iptables-legacy", "--list-rules").Output()
		if bytes.Contains(rules, []byte("-P FORWARD DROP")) && !bytes.Contains(rules, []byte(podBridge)) {
			dropping = append(dropping, firewall{"iptables-legacy's FORWARD chain", strings.ReplaceAll(iptablesFix, "iptables", "iptables-legacy")})
		}
	}
	return dropping, nil
}

func namesBridge(conn *nftables.Conn, chain *nftables.Chain) bool {
	rules, _ := conn.GetRules(chain.Table, chain) // rules that cannot be read exempt nothing
	return slices.ContainsFunc(rules, func(rule *nftables.Rule) bool {
		return slices.ContainsFunc(rule.Exprs, func(e expr.Any) bool {
			comparison, ok := e.(*expr.Cmp)
			return ok && bytes.HasPrefix(comparison.Data, []byte(podBridge))
		})
	})
}
