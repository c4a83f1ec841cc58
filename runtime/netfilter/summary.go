package netfilter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// read adds a chain, and those that it leads to.
func (t ruleset) read(table *nftables.Table, chain string) error {
	if _, known := t[chain]; known {
		return nil
	}
	rules, err := listRules(table, chain)
	if err != nil {
		return fmt.Errorf("reading chain %s of table %s: %w", chain, table.Name, err)
	}
	t[chain] = rules
	for _, r := range rules {
		if r.action == jumps {
			err = errors.Join(err, t.read(table, r.target))
		}
	}
	return err
}

// listRules does not use the library's GetRules, which gives up on a chain for one expression that it cannot decode,
// such as "ct original daddr".
func listRules(table *nftables.Table, chain string) ([]rule, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	which := netlink.NewAttributeEncoder()
	which.String(unix.NFTA_RULE_TABLE, table.Name)
	which.String(unix.NFTA_RULE_CHAIN, chain)
	request, err := which.Encode()
	if err != nil {
		return nil, err
	}
	messages, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETRULE, Flags: netlink.Request | netlink.Dump},
		Data:   append([]byte{byte(table.Family), unix.NFNETLINK_V0, 0, 0}, request...),
	})
	var rules []rule
	for _, message := range messages {
		rules = append(rules, summarize(attributesOf(message)))
	}
	return rules, err
}

func summarize(raw attributes) rule {
	comment, _ := userdata.GetString(raw.get(unix.NFTA_RULE_USERDATA), userdata.TypeComment)
	r := rule{id: binary.BigEndian.Uint64(raw.get(unix.NFTA_RULE_HANDLE)), ours: comment == ruleComment}
	for _, element := range raw.get(unix.NFTA_RULE_EXPRESSIONS).list() {
		e := attributes(element.Data)
		switch data := e.get(unix.NFTA_EXPR_DATA); e.get(unix.NFTA_EXPR_NAME).text() {
		case "counter", "log":
		case "immediate":
			if verdict := data.get(unix.NFTA_IMMEDIATE_DATA).get(unix.NFTA_DATA_VERDICT); verdict != nil {
				code := expr.VerdictKind(int32(binary.BigEndian.Uint32(verdict.get(unix.NFTA_VERDICT_CODE))))
				r.action, r.target = verdicts[code], verdict.get(unix.NFTA_VERDICT_CHAIN).text()
			}
		case "reject":
			r.action = drops
		case "masq", "nat": // only chains of the postrouting hook are asked for this
			r.action = masquerades
		case "queue":
			r.action = decides
		case "target":
			r.action = iptablesTargets[data.get(unix.NFTA_TARGET_NAME).text()]
		case "match":
			isComment := data.get(unix.NFTA_MATCH_NAME).text() == "comment"
			r.ours = r.ours || isComment && data.get(unix.NFTA_MATCH_INFO).text() == ruleComment
			r.conditional = r.conditional || !isComment
		case "lookup":
			if r.conditional = true; data.get(unix.NFTA_LOOKUP_DREG) != nil { // such as a verdict map
				r.action = decides
			}
		case "cmp":
			r.conditional, r.operands = true, append(r.operands, data.get(unix.NFTA_CMP_DATA).get(unix.NFTA_DATA_VALUE).text())
		default:
			r.conditional = true
		}
	}
	return r
}

var verdicts = map[expr.VerdictKind]action{
	expr.VerdictAccept: decides, expr.VerdictDrop: drops, expr.VerdictReturn: returns, expr.VerdictJump: jumps, expr.VerdictGoto: jumps,
}

// attributes are netlink's, as the kernel has encoded them, or the value of one.
type attributes []byte

func attributesOf(message netlink.Message) attributes {
	const headerSize = 4 // struct nfgenmsg
	return message.Data[min(headerSize, len(message.Data)):]
}

func (a attributes) list() []netlink.Attribute {
	list, _ := netlink.UnmarshalAttributes(a) // the kernel's are sound
	return list
}

// get returns nil if there is no such attribute.
func (a attributes) get(kind uint16) attributes {
	for _, attribute := range a.list() {
		if attribute.Type&^(netlink.Nested|netlink.NetByteOrder) == kind {
			return attribute.Data
		}
	}
	return nil
}

func (a attributes) text() string { return strings.TrimRight(string(a), "\x00") }
