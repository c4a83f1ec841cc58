package service

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// The parts of a rule, as the kernel's virtual machine takes them. Each works in register 1.

var loopback = netip.MustParsePrefix("127.0.0.0/8")

func (f front) matches() []expr.Any {
	port := append(protocolIs(f.protocol),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}, is(binaryutil.BigEndian.PutUint16(f.port)))
	if f.address.IsValid() {
		return slices.Concat([]expr.Any{loadDestination(), is(f.address.AsSlice())}, port)
	}
	// Serving loopback would take route_localnet, which opens the host's own services to its neighbours.
	return append(port,
		loadDestination(), mask(net.CIDRMask(loopback.Bits(), 32)), isNot(loopback.Addr().AsSlice()),
		&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true}, is(binaryutil.NativeEndian.PutUint32(unix.RTN_LOCAL)))
}

func protocolIs(protocol v1.Protocol) []expr.Any {
	number := byte(unix.IPPROTO_TCP)
	if protocol == v1.ProtocolUDP {
		number = unix.IPPROTO_UDP
	}
	return []expr.Any{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, is([]byte{number})}
}

func destinationIn(cidr netip.Prefix) []expr.Any {
	return []expr.Any{loadDestination(), mask(net.CIDRMask(cidr.Bits(), 32)), is(cidr.Masked().Addr().AsSlice())}
}

func firstSentTo(address netip.Addr) []expr.Any {
	return []expr.Any{&expr.Ct{Key: expr.CtKeyDST, Register: 1}, is(address.AsSlice())}
}

func newConnection() []expr.Any {
	return []expr.Any{&expr.Ct{Key: expr.CtKeySTATE, Register: 1}, mask(binaryutil.NativeEndian.PutUint32(expr.CtStateBitNEW)), isNot(make([]byte, 4))}
}

func oneIn(n int) []expr.Any {
	if n == 1 {
		return nil
	}
	return []expr.Any{&expr.Numgen{Register: 1, Type: unix.NFT_NG_RANDOM, Modulus: uint32(n)}, is(make([]byte, 4))}
}

func sourceIn(set *nftables.Set) []expr.Any {
	return []expr.Any{loadSource(), &expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID}}
}

func addSource(set *nftables.Set, timeout time.Duration) []expr.Any {
	return []expr.Any{loadSource(), &expr.Dynset{SrcRegKey: 1, SetName: set.Name, SetID: set.ID, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: timeout}}
}

func redirect(to netip.AddrPort) []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: 1, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: binaryutil.BigEndian.PutUint16(to.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegProtoMin: 2},
	}
}

// reject answers TCP with a reset: the host does not send itself an ICMP error about an address that it routes to loopback.
func reject(protocol v1.Protocol) []expr.Any {
	if protocol == v1.ProtocolTCP {
		return []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}
	}
	const portUnreachable = 3
	return []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: portUnreachable}}
}

func jump(to *nftables.Chain) []expr.Any {
	return []expr.Any{&expr.Verdict{Kind: expr.VerdictJump, Chain: to.Name}}
}

func loadSource() expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: 12, Len: net.IPv4len}
}

func loadDestination() expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: 16, Len: net.IPv4len}
}

func mask(bits []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: bits, Xor: make([]byte, 4)}
}

func is(data []byte) expr.Any    { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }
func isNot(data []byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: data} }
