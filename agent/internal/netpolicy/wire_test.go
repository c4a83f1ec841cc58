//go:build privileged

package netpolicy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/testhost"
)

// wire sends first packets by raw sockets, and sees by others which of them a host takes in. So a denied one costs no
// timeout, and SCTP needs no support in the kernel.
type wire struct {
	sockets map[socketKey]int
	sent    []probe // a packet ends in trailerMagic and its index here
	pending map[int]bool
}

type socketKey struct {
	host     *host
	ipv6     bool
	protocol v1.Protocol
}

var (
	protocolNumbers = map[v1.Protocol]byte{v1.ProtocolTCP: unix.IPPROTO_TCP, v1.ProtocolUDP: unix.IPPROTO_UDP, v1.ProtocolSCTP: unix.IPPROTO_SCTP}
	trailerMagic    = []byte("mlet")
)

// A probe is a packet, and whether it should get through.
type probe struct {
	from, to *host
	protocol v1.Protocol
	source   netip.AddrPort
	target   netip.AddrPort
	allowed  bool
	// frame, if set, turns the IP packet into a frame, which goes past the sender's own stack.
	frame func(packet []byte) []byte
}

func (p probe) String() string {
	return fmt.Sprintf("%s from %s as %s to %s at %s", p.protocol, p.from, p.source, p.to, p.target)
}

func (l *lab) listenOn(hosts []*host) {
	l.sockets, l.pending = map[socketKey]int{}, map[int]bool{}
	for _, h := range hosts {
		l.inside(h, func() {
			for protocol, number := range protocolNumbers {
				for ipv6, domain := range map[bool]int{false: unix.AF_INET, true: unix.AF_INET6} {
					socket, err := unix.Socket(domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC, int(number))
					must(l.t, err)
					l.t.Cleanup(func() { unix.Close(socket) })
					must(l.t, unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 8<<20))
					l.sockets[socketKey{h, ipv6, protocol}] = socket
				}
			}
		})
	}
}

// expect sends the denied probes, then the allowed ones, and waits for those. A denied one fails the test whenever it arrives.
func (l *lab) expect(probes ...probe) {
	l.t.Helper()
	for _, allowed := range []bool{false, true} {
		for _, p := range probes {
			if p.allowed == allowed {
				l.send(p)
			}
		}
	}
	deadline := time.Now().Add(testhost.Patience)
	for l.receive(); len(l.pending) > 0 && !l.t.Failed(); l.receive() {
		if time.Now().After(deadline) {
			for id := range l.pending {
				l.t.Errorf("dropped: %s", l.sent[id])
			}
		}
		time.Sleep(time.Millisecond)
	}
	if l.t.Failed() {
		l.t.Fatal(l.shell("nft list ruleset"))
	}
}

func (l *lab) send(p probe) {
	id := len(l.sent)
	if l.sent = append(l.sent, p); p.allowed {
		l.pending[id] = true
	}
	segment := p.segment(binary.BigEndian.AppendUint32(slices.Clone(trailerMagic), uint32(id)))
	switch to := p.target.Addr(); {
	case p.frame != nil:
		l.inject(p.from, p.frame(ipPacket(p.source.Addr(), to, protocolNumbers[p.protocol], segment)))
	case to.Is4():
		must(l.t, unix.Sendto(l.sockets[socketKey{p.from, false, p.protocol}], segment, 0, &unix.SockaddrInet4{Addr: to.As4()}))
	default:
		must(l.t, unix.Sendto(l.sockets[socketKey{p.from, true, p.protocol}], segment, 0, &unix.SockaddrInet6{Addr: to.As16()}))
	}
}

func (l *lab) inject(from *host, frame []byte) {
	l.inside(from, func() {
		link, err := net.InterfaceByName("eth0")
		must(l.t, err)
		socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		must(l.t, err)
		defer unix.Close(socket)
		must(l.t, unix.Sendto(socket, frame, 0, &unix.SockaddrLinklayer{Ifindex: link.Index}))
	})
}

func (l *lab) receive() {
	buffer := make([]byte, 256)
	for key, socket := range l.sockets {
		for {
			n, _, err := unix.Recvfrom(socket, buffer, unix.MSG_DONTWAIT)
			if err != nil {
				break
			}
			if n < 8 || !bytes.Equal(buffer[n-8:n-4], trailerMagic) { // such as a reset
				continue
			}
			id := int(binary.BigEndian.Uint32(buffer[n-4:]))
			if p := l.sent[id]; p.to == key.host {
				if delete(l.pending, id); !p.allowed {
					l.t.Errorf("let through: %s", p)
				}
			}
		}
	}
}

// segment is sound, or else the kernel would not track it or translate it.
func (p probe) segment(trailer []byte) []byte {
	ports := slices.Concat(bigEndian(p.source.Port()), bigEndian(p.target.Port()))
	switch number := protocolNumbers[p.protocol]; p.protocol {
	case v1.ProtocolUDP:
		return withChecksum(p.source.Addr(), p.target.Addr(), number, slices.Concat(ports, []byte{0, 16, 0, 0}, trailer), 6)
	case v1.ProtocolTCP:
		syn := []byte{3: 1, 8: 5 << 4, 9: 2, 10: 0xff, 15: 0}
		return withChecksum(p.source.Addr(), p.target.Addr(), number, slices.Concat(ports, syn, trailer), 16)
	default: // an INIT chunk, whose last fields take any values
		packet := slices.Concat(ports, make([]byte, 8), []byte{0: 1, 3: 20, 7: 1, 9: 1, 11: 0}, trailer)
		binary.LittleEndian.PutUint32(packet[8:], crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli)))
		return packet
	}
}

func withChecksum(from, to netip.Addr, protocol byte, segment []byte, at int) []byte {
	copy(segment[at:], checksum(slices.Concat(from.AsSlice(), to.AsSlice(), []byte{0, protocol}, bigEndian(uint16(len(segment))), segment)))
	return segment
}

// checksum is never 0, which UDP takes for none.
func checksum(data []byte) []byte {
	sum := 0
	for word := range slices.Chunk(data, 2) {
		sum += int(binary.BigEndian.Uint16(word))
	}
	return bigEndian(^uint16(sum % 0xffff))
}

func ipPacket(from, to netip.Addr, protocol byte, payload []byte) []byte {
	if to.Is6() {
		return slices.Concat([]byte{6 << 4, 0, 0, 0}, bigEndian(uint16(len(payload))), []byte{protocol, 255}, from.AsSlice(), to.AsSlice(), payload)
	}
	header := slices.Concat([]byte{0x45, 0}, bigEndian(uint16(20+len(payload))), []byte{4: 255, 5: protocol, 7: 0}, from.AsSlice(), to.AsSlice())
	copy(header[10:], checksum(header))
	return append(header, payload...)
}

// ethernet puts tags, such as a VLAN's, before the packet's type.
func ethernet(from, to [6]byte, tags ...byte) func([]byte) []byte {
	return func(packet []byte) []byte {
		kind := map[byte]uint16{4: unix.ETH_P_IP, 6: unix.ETH_P_IPV6, 0: unix.ETH_P_ARP}[packet[0]>>4]
		return slices.Concat(to[:], from[:], tags, bigEndian(kind), packet)
	}
}

// udp is a datagram to port 80 in each family, from a port that no earlier one has had.
func (l *lab) udp(from, to *host, allowed bool) (both []probe) {
	for version := range from.addresses {
		both = append(both, probe{
			from: from, to: to, protocol: v1.ProtocolUDP, allowed: allowed,
			source: netip.AddrPortFrom(from.addresses[version], uint16(20000+len(l.sent)%40000)), target: netip.AddrPortFrom(to.addresses[version], 80),
		})
	}
	return both
}
