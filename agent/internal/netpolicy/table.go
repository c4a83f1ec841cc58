package netpolicy

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	nf "github.com/minilet/minilet/runtime/netfilter"
)

// tableName is that of all three tables.
const tableName = "minilet-policy"

// A table is what is to be written to the kernel, less the elements that stand for pods.
type table struct {
	*nftables.Table
	chains []*nftables.Chain
	rules  []*nftables.Rule
	sets   []*nftables.Set
	fixed  elements
}

// elements are listed by their set.
type elements map[*nftables.Set][]nftables.SetElement

func newTable(family nftables.TableFamily) *table {
	return &table{Table: &nftables.Table{Name: tableName, Family: family}, fixed: elements{}}
}

func (t *table) chain(name string) *nftables.Chain {
	chain := &nftables.Chain{Table: t.Table, Name: name}
	t.chains = append(t.chains, chain)
	return chain
}

// hook adds a base chain. Its accept ends only that chain, so the host's firewall still has its say.
func (t *table) hook(name string, hook *nftables.ChainHook, priority nftables.ChainPriority) *nftables.Chain {
	chain := t.chain(name)
	chain.Type, chain.Hooknum, chain.Priority, chain.Policy = nftables.ChainTypeFilter, hook, &priority, new(nftables.ChainPolicyAccept)
	return chain
}

func (t *table) set(name, about string, key ...nftables.SetDatatype) *nftables.Set {
	set := &nftables.Set{Table: t.Table, Name: name, KeyType: key[0], Comment: shorten(about)}
	if len(key) > 1 {
		set.KeyType = nftables.MustConcatSetType(key...)
	}
	t.sets = append(t.sets, set)
	return set
}

func (t *table) add(chain *nftables.Chain, clauses ...nf.Clause) { t.addFor("", chain, clauses...) }

// addFor is add with a comment, for whoever lists the table.
func (t *table) addFor(about string, chain *nftables.Chain, clauses ...nf.Clause) {
	rule := &nftables.Rule{Table: t.Table, Chain: chain, Exprs: slices.Concat(clauses...)}
	if about != "" {
		rule.UserData = userdata.AppendString(nil, userdata.TypeComment, shorten(about))
	}
	t.rules = append(t.rules, rule)
}

// shorten keeps a comment within what nft reads back from a saved ruleset.
func shorten(comment string) string { return comment[:min(len(comment), 127)] }

// A field is a part of a packet, by which it is compared or looked up.
type field struct {
	size uint32
	load func(register uint32) expr.Any
}

func header(base expr.PayloadBase, offset, size uint32) field {
	return field{size, func(register uint32) expr.Any {
		return &expr.Payload{DestRegister: register, Base: base, Offset: offset, Len: size}
	}}
}

func meta(key expr.MetaKey, size uint32) field {
	return field{size, func(register uint32) expr.Any { return &expr.Meta{Key: key, Register: register} }}
}

var (
	inPort          = meta(expr.MetaKeyIIFNAME, unix.IFNAMSIZ)
	outPort         = meta(expr.MetaKeyOIFNAME, unix.IFNAMSIZ)
	transport       = meta(expr.MetaKeyL4PROTO, 1)
	destinationPort = header(expr.PayloadBaseTransportHeader, 2, 2)
	icmpType        = header(expr.PayloadBaseTransportHeader, 0, 1)
	hopLimit        = header(expr.PayloadBaseNetworkHeader, 7, 1)
)

func (f field) is(value ...byte) nf.Clause {
	return nf.Clause{f.load(1), &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value}}
}

func (f field) between(first, last []byte) nf.Clause {
	if slices.Equal(first, last) {
		return f.is(first...)
	}
	return nf.Clause{f.load(1), &expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: first, ToData: last}}
}

// inSet looks up several fields as one key. Each takes whole words, as in keyOf.
func inSet(set *nftables.Set, fields ...field) (clause nf.Clause) {
	register := uint32(unix.NFT_REG32_00)
	for _, f := range fields {
		clause = append(clause, f.load(register))
		register += (f.size + 3) / 4
	}
	return append(clause, &expr.Lookup{SourceRegister: unix.NFT_REG32_00, SetName: set.Name})
}

func keyOf(fields ...[]byte) string {
	var key []byte
	for _, f := range fields {
		key = append(append(key, f...), make([]byte, -len(f)&3)...)
	}
	return string(key)
}

// The types of ICMPv6 that do ARP's job.
const (
	neighbourSolicitation  = 135
	neighbourAdvertisement = 136
)

// neighbourDiscovery matches only what no router has forwarded.
func neighbourDiscovery() nf.Clause {
	return slices.Concat(transport.is(unix.IPPROTO_ICMPV6), icmpType.between([]byte{neighbourSolicitation}, []byte{neighbourAdvertisement}), hopLimit.is(255))
}

// deny counts what it drops, which is how one finds out that a policy is in the way.
func deny() nf.Clause { return append(nf.Clause{&expr.Counter{}}, nf.Drop()...) }
