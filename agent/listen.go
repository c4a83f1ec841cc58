package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
)

// validateListen checks a flag that is HOST:PORT, or empty for no listener.
func validateListen(flag, address string, examplePort int) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = net.DefaultResolver.LookupPort(context.Background(), "tcp", port)
	}
	if address != "" && err != nil {
		return fmt.Errorf("%s: must be such as 127.0.0.1:%d, or :%[2]d for every address: %w", flag, examplePort, err)
	}
	return nil
}

// listen binds a TCP address even if no interface has it yet, or a late DHCP lease would keep every pod from starting.
func (p *parts) listen(address string) (net.Listener, error) {
	early := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		var optionErr error
		err := socket.Control(func(fd uintptr) { optionErr = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_FREEBIND, 1) })
		return errors.Join(err, optionErr)
	}}
	listener, err := early.Listen(context.Background(), "tcp", address)
	if err == nil {
		p.closeLater(listener)
	}
	return listener, err
}

// closeLater is for a listener that may never be served. Serving closes it too.
func (p *parts) closeLater(listener net.Listener) {
	p.closers = append(p.closers, func() error { _ = listener.Close(); return nil })
}
