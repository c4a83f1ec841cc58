package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
)

// DefaultPort is where the API is served over TLS unless told otherwise. It leaves 6443 to a control plane on the same host.
const DefaultPort = 6487

// ValidateListen checks a flag that is HOST:PORT, or empty for no listener.
func ValidateListen(flag, address string, examplePort int) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = net.DefaultResolver.LookupPort(context.Background(), "tcp", port)
	}
	if address != "" && err != nil {
		return fmt.Errorf("%s: must be such as 127.0.0.1:%d, or :%[2]d for every address: %w", flag, examplePort, err)
	}
	return nil
}

// ListenTCP binds an address even if no interface has it yet, or a late DHCP lease would keep every pod from starting.
func ListenTCP(address string) (net.Listener, error) {
	early := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		var optionErr error
		err := socket.Control(func(fd uintptr) { optionErr = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_FREEBIND, 1) })
		return errors.Join(err, optionErr)
	}}
	return early.Listen(context.Background(), "tcp", address)
}

// listenOnAnyPort takes DefaultPort or, if another program has that, a free one.
func listenOnAnyPort(address netip.Addr) (net.Listener, error) {
	listener, err := ListenTCP(netip.AddrPortFrom(address, DefaultPort).String())
	if errors.Is(err, syscall.EADDRINUSE) {
		return ListenTCP(netip.AddrPortFrom(address, 0).String())
	}
	return listener, err
}

// addressOf is what a TCP listener is bound to.
func addressOf(listener net.Listener) netip.AddrPort {
	return netip.MustParseAddrPort(listener.Addr().String())
}

// reachableAt is a listener's address or, if it has them all, the node's.
func reachableAt(listener net.Listener, nodeIP netip.Addr) netip.AddrPort {
	bound := addressOf(listener)
	if !bound.Addr().IsUnspecified() {
		return bound
	}
	return netip.AddrPortFrom(nodeIP, bound.Port())
}
