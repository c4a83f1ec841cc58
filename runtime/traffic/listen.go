package traffic

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/runtime/traffic/control"
)

// Role is what a socket serves.
type Role = control.Role

// The roles. A DNS address has UDP and TCP on one port.
const (
	DNS   = control.DNS
	HTTP  = control.HTTP
	HTTPS = control.HTTPS
)

const (
	// queryBuffer holds a few thousand queries while the process restarts.
	queryBuffer = 2 << 20
	// portTries is how often a port that is free for TCP may turn out to be taken for UDP.
	portTries = 20
)

// Listen makes these the addresses of a role, and returns them with their ports. It keeps the sockets that are there already.
// Port 0 means the one that the address has, or else any. An address need not be the host's yet. "::" leaves IPv4 to "0.0.0.0",
// and is left out on a kernel without IPv6. After an error the addresses are as before.
func (p *Process) Listen(role Role, addresses ...netip.AddrPort) ([]netip.AddrPort, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before, opened := p.listening(role), control.Sockets{}
	var bound []netip.AddrPort
	for _, wanted := range addresses {
		fits := func(a netip.AddrPort) bool { return a == wanted || a.Addr() == wanted.Addr() && wanted.Port() == 0 }
		if i := slices.IndexFunc(before, fits); i >= 0 {
			bound = append(bound, before[i])
			continue
		}
		switch address, err := bindRole(opened, role, wanted); {
		case errors.Is(err, unix.EAFNOSUPPORT) && wanted.Addr() == netip.IPv6Unspecified():
		case err != nil:
			opened.Close()
			return nil, fmt.Errorf("listen on %s: %w", wanted, err)
		default:
			bound = append(bound, address)
		}
	}
	if len(opened) == 0 && len(bound) == len(before) {
		return bound, nil
	}
	for socket, fd := range p.sockets {
		if socket.Role == role && !slices.Contains(bound, socket.Address) {
			_ = unix.Close(fd)
			delete(p.sockets, socket)
		}
	}
	maps.Copy(p.sockets, opened)
	return bound, p.tell(control.Message{Sockets: p.sockets})
}

// Listening returns the addresses of a role, which at first are those of the adopted process.
func (p *Process) Listening(role Role) []netip.AddrPort {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.listening(role)
}

func (p *Process) listening(role Role) (addresses []netip.AddrPort) {
	for socket := range p.sockets {
		if socket.Role == role && !socket.UDP {
			addresses = append(addresses, socket.Address)
		}
	}
	slices.SortFunc(addresses, netip.AddrPort.Compare)
	return addresses
}

// bindRole adds the sockets of one address to opened, all or none.
func bindRole(opened control.Sockets, role Role, wanted netip.AddrPort) (netip.AddrPort, error) {
	for try := 1; ; try++ {
		stream, address, err := bind(wanted, unix.SOCK_STREAM)
		if err != nil {
			return address, err
		}
		if role == DNS {
			packets, _, err := bind(address, unix.SOCK_DGRAM)
			if err != nil {
				_ = unix.Close(stream)
				if errors.Is(err, unix.EADDRINUSE) && wanted.Port() == 0 && try < portTries {
					continue
				}
				return address, err
			}
			opened[control.Socket{Role: role, Address: address, UDP: true}] = packets
		}
		opened[control.Socket{Role: role, Address: address}] = stream
		return address, nil
	}
}

func bind(wanted netip.AddrPort, kind int) (fd int, bound netip.AddrPort, err error) {
	family := unix.AF_INET6
	var address unix.Sockaddr = &unix.SockaddrInet6{Addr: wanted.Addr().As16(), Port: int(wanted.Port())}
	if wanted.Addr().Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: wanted.Addr().As4(), Port: int(wanted.Port())}
	}
	if fd, err = unix.Socket(family, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err != nil {
		return 0, bound, err
	}
	if err = setOptions(fd, family, kind); err == nil {
		err = unix.Bind(fd, address)
	}
	if err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err == nil {
		address, err = unix.Getsockname(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return 0, bound, err
	}
	return fd, netip.AddrPortFrom(wanted.Addr(), portOf(address)), nil
}

func setOptions(fd, family, kind int) error {
	faults := []error{unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_FREEBIND, 1)}
	if family == unix.AF_INET6 {
		faults = append(faults, unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 1))
	}
	if kind == unix.SOCK_STREAM {
		faults = append(faults, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	} else {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, queryBuffer) // A nested host keeps the default.
	}
	return errors.Join(faults...)
}

func portOf(address unix.Sockaddr) uint16 {
	if v4, ok := address.(*unix.SockaddrInet4); ok {
		return uint16(v4.Port)
	}
	return uint16(address.(*unix.SockaddrInet6).Port)
}
