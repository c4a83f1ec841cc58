package probes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// dial returns a connection that ends with a reset. After an orderly close one side would hold the
// socket, and the host its conntrack entry, in TIME_WAIT for a minute or two.
func dial(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // No reason to fail a probe.
	}
	return conn, err
}

func tcpCheck(action *v1.TCPSocketAction, target Target) (check, error) {
	address, err := target.address(action.Host, action.Port)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (result, error) {
		conn, err := dial(ctx, address)
		if err != nil {
			return result{failure: err.Error()}, nil
		}
		_ = conn.Close()
		return result{}, nil
	}, nil
}

// address joins a host, by default the pod's IP, and a port, which may be named.
func (t Target) address(host string, port intstr.IntOrString) (string, error) {
	if host = cmp.Or(host, t.IP); host == "" {
		return "", errors.New("the pod has no IP address")
	}
	number, err := t.portNumber(port)
	if err != nil {
		return "", err
	}
	if number < 1 || number > math.MaxUint16 {
		return "", fmt.Errorf("port %d is not between 1 and 65535", number)
	}
	return net.JoinHostPort(host, strconv.Itoa(number)), nil
}

func (t Target) portNumber(port intstr.IntOrString) (int, error) {
	if port.Type == intstr.Int {
		return port.IntValue(), nil
	}
	if t.Container != nil {
		for _, declared := range t.Container.Ports {
			if declared.Name == port.StrVal {
				return int(declared.ContainerPort), nil
			}
		}
	}
	number, err := strconv.Atoi(port.StrVal)
	if err != nil {
		return 0, fmt.Errorf("the container has no port named %q: add it to its ports, or give a number", port.StrVal)
	}
	return number, nil
}
