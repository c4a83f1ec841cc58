package ingress

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/traffic"
)

// A port is one of the host's, for TCP.
type port uint16

const httpPort, httpsPort port = 80, 443

var ports = []port{httpPort, httpsPort}

func (p port) role() traffic.Role {
	if p == httpsPort {
		return traffic.HTTPS
	}
	return traffic.HTTP
}

func (p port) addresses() []netip.AddrPort {
	return []netip.AddrPort{netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(p)), netip.AddrPortFrom(netip.IPv6Unspecified(), uint16(p))}
}

// openPort has the proxy listen, unless the port is someone else's. It then says whose.
func (c *Controller) openPort(p port) (takenBy string, err error) {
	if owner := declaredOwner(c.config.Store, c.config.NodeIPs(), p); owner != "" {
		return owner, c.closePort(p)
	}
	if c.isOpen(p) {
		c.holders.forget(p)
		return "", nil
	}
	if holder := c.holders.of(p, time.Now()); holder != "" {
		return holder, nil
	}
	if _, err = c.config.Traffic.Listen(p.role(), p.addresses()...); errors.Is(err, unix.EADDRINUSE) {
		return c.holders.note(p), nil
	} else if err != nil {
		return "", fmt.Errorf("listen on port %d: %w", p, err)
	}
	return "", nil
}

func (c *Controller) closePort(p port) (err error) {
	if c.holders.forget(p); c.isOpen(p) {
		_, err = c.config.Traffic.Listen(p.role())
	}
	return err
}

func (c *Controller) isOpen(p port) bool { return len(c.config.Traffic.Listening(p.role())) > 0 }

// declaredOwner names the pod or Service that asks for a port of the node. It goes by what they declare, and not by
// who came first, so the answer is the same while a container restarts, and after a reboot.
func declaredOwner(s *store.Store, nodeIPs []netip.Addr, p port) string {
	onNode := func(ip string) bool {
		address, _ := netip.ParseAddr(ip)
		return !address.IsValid() || address.IsUnspecified() || slices.Contains(nodeIPs, address)
	}
	for _, pod := range livePods(s) {
		if podAsksFor(pod, p, onNode) {
			return fmt.Sprintf("pod %s/%s", pod.Namespace, pod.Name)
		}
	}
	for _, service := range s.Services.List("") {
		if serviceAsksFor(service, p, onNode) {
			return fmt.Sprintf("Service %s/%s", service.Namespace, service.Name)
		}
	}
	return ""
}

// livePods are those that run, or are going to. One that does both is listed twice.
func livePods(s *store.Store) []*v1.Pod {
	return slices.Concat(slices.DeleteFunc(s.Pods.List(""), store.Finished), slices.DeleteFunc(s.Pods.Declared.List(""), func(pod *v1.Pod) bool {
		last, ran := s.Pods.Get(pod.Namespace, pod.Name)
		return ran && store.Finished(last) && pod.Spec.RestartPolicy != v1.RestartPolicyAlways
	}))
}

// podAsksFor is not true of a host port on some other address of the host: its rule takes only that one from the proxy.
func podAsksFor(pod *v1.Pod, p port, onNode func(ip string) bool) bool {
	asks := func(c v1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(asked v1.ContainerPort) bool {
			return asked.Protocol == v1.ProtocolTCP &&
				(pod.Spec.HostNetwork && asked.ContainerPort == int32(p) || asked.HostPort == int32(p) && onNode(asked.HostIP))
		})
	}
	return slices.ContainsFunc(pod.Spec.Containers, asks) || slices.ContainsFunc(pod.Spec.InitContainers, asks)
}

func serviceAsksFor(service *v1.Service, p port, onNode func(ip string) bool) bool {
	spec := &service.Spec
	if !slices.ContainsFunc(spec.Ports, func(asked v1.ServicePort) bool { return asked.Protocol == v1.ProtocolTCP && asked.Port == int32(p) }) {
		return false
	}
	return slices.ContainsFunc(spec.ExternalIPs, onNode) ||
		spec.Type == v1.ServiceTypeLoadBalancer && onNode(spec.LoadBalancerIP) ||
		slices.ContainsFunc(service.Status.LoadBalancer.Ingress, func(at v1.LoadBalancerIngress) bool { return onNode(at.IP) })
}
