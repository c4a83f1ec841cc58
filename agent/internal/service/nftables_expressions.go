package service

import (
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	nf "github.com/minilet/minilet/runtime/netfilter"
)

var loopback = netip.MustParsePrefix("127.0.0.0/8")

func (f frontend) matches() nf.Clause {
	if f.address.IsValid() {
		return slices.Concat(nf.Destination.Is(f.address), nf.ToPort(f.protocol, f.port))
	}
	// Serving loopback would take route_localnet, which opens the host's own services to its neighbours.
	return slices.Concat(nf.ToPort(f.protocol, f.port), nf.Not(nf.Destination.In(loopback)), nf.ToHost())
}

// matched is matches for a connection that has been redirected since.
func (f frontend) matched() nf.Clause {
	if f.address.IsValid() {
		return slices.Concat(nf.OriginalDestination.Is(f.address), nf.OriginallyToPort(f.protocol, f.port))
	}
	return nf.OriginallyToPort(f.protocol, f.port)
}

func oneIn(n int) nf.Clause {
	if n == 1 {
		return nil
	}
	return nf.Clause{
		&expr.Numgen{Register: 1, Type: unix.NFT_NG_RANDOM, Modulus: uint32(n)},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: make([]byte, 4)},
	}
}

// reject answers TCP with a reset: the host does not send itself an ICMP error about an address that it routes to loopback.
func reject(protocol v1.Protocol) nf.Clause {
	if protocol == v1.ProtocolTCP {
		return nf.Clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}
	}
	const portUnreachable = 3
	return nf.Clause{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: portUnreachable}}
}
