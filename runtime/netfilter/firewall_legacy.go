package netfilter

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/minilet/minilet/runtime/poll"
)

var (
	iptablesChains = []string{"INPUT", "FORWARD", "OUTPUT"}
	// Targets that are not here, such as LOG, let the packet go on.
	iptablesTargets = map[string]action{
		"ACCEPT": decides, "NFQUEUE": decides, "RETURN": returns, "DROP": drops, "REJECT": drops, "MASQUERADE": masquerades, "SNAT": masquerades,
	}
	iptablesComment = regexp.MustCompile(` -m comment --comment ("(\\.|[^"\\])*"|\S+)`)
)

// legacyIPTables is the iptables that predates nftables, for one IP version. Its changes are not announced.
type legacyIPTables struct{ program, tablesInUse string }

func legacyOf(ipv6 bool) legacyIPTables {
	if ipv6 {
		return legacyIPTables{"ip6tables-legacy", "/proc/net/ip6_tables_names"}
	}
	return legacyIPTables{"iptables-legacy", "/proc/net/ip_tables_names"}
}

// LegacyInUse says whether the host has a firewall whose changes Watch does not see.
func LegacyInUse() bool { return legacyOf(false).uses("filter") || legacyOf(true).uses("filter") }

func (l legacyIPTables) uses(table string) bool {
	names, _ := poll.ReadFile(l.tablesInUse) // missing without the module
	return slices.Contains(strings.Fields(string(names)), table)
}

func legacyChains(ctx context.Context) (found []filterChain, err error) {
	for _, l := range []legacyIPTables{legacyOf(false), legacyOf(true)} {
		table, dropping, readErr := l.read(ctx, "filter")
		err = errors.Join(err, readErr)
		for _, name := range iptablesChains {
			found = append(found, filterChain{
				name: name, title: "chain " + name + " of " + l.program, policyDrop: slices.Contains(dropping, name), table: table,
				edit: func(ctx context.Context, remove []rule, add bool, before *rule) error {
					return l.edit(ctx, name, remove, add, before)
				},
			})
		}
	}
	return found, err
}

// read returns a table's rules, and the chains whose policy is to drop.
func (l legacyIPTables) read(ctx context.Context, name string) (table ruleset, dropping []string, err error) {
	if !l.uses(name) {
		return nil, nil, nil // asking would load it
	}
	listing, err := exec.CommandContext(ctx, l.program, "--wait", "--table", name, "--list-rules").Output()
	if err != nil {
		return nil, nil, fmt.Errorf("listing the rules of %s: %w", l.program, err)
	}
	table, dropping = parseIPTables(string(listing))
	return table, dropping, nil
}

func parseIPTables(listing string) (table ruleset, dropping []string) {
	table = ruleset{}
	for line := range strings.Lines(listing) {
		words := strings.Fields(iptablesComment.ReplaceAllString(line, ""))
		switch {
		case len(words) < 2:
		case words[0] == "-P" && words[len(words)-1] == "DROP":
			dropping = append(dropping, words[1])
		case words[0] == "-N": // these come before all rules
			table[words[1]] = nil
		case words[0] == "-A":
			r := rule{ours: strings.Contains(line, ruleComment), id: uint64(len(table[words[1]]) + 1)}
			if i := slices.IndexFunc(words[:len(words)-1], func(word string) bool { return word == "-j" || word == "-g" }); i > 0 {
				r.conditional, r.action = i > 2, iptablesTargets[words[i+1]]
				if _, isChain := table[words[i+1]]; isChain {
					r.action, r.target = jumps, words[i+1]
				}
			}
			table[words[1]] = append(table[words[1]], r)
		}
	}
	return table, dropping
}

// edit deletes by content and not by line, which could be another rule's by now. A rule that lands in the wrong line
// is moved the next time.
func (l legacyIPTables) edit(ctx context.Context, chain string, remove []rule, add bool, before *rule) error {
	spec := fmt.Sprintf("-m mark --mark %#x/%#[1]x -m comment --comment %q -j ACCEPT\n", admitted, ruleComment)
	commands := strings.Repeat("-D "+chain+" "+spec, len(remove))
	switch {
	case add && before != nil:
		line := before.id
		for _, r := range remove {
			if r.id < before.id {
				line--
			}
		}
		commands += fmt.Sprintf("-I %s %d %s", chain, line, spec)
	case add:
		commands += "-A " + chain + " " + spec
	}
	restore := exec.CommandContext(ctx, l.program+"-restore", "--wait", "--noflush")
	restore.Stdin = strings.NewReader("*filter\n" + commands + "COMMIT\n")
	if output, err := restore.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}
