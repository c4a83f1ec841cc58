package node

import (
	"context"
	"slices"

	"github.com/vishvananda/netlink"
	v1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// IPs are the node's addresses. The caller must not change them.
func (n *Node) IPs() []string { return *n.ips.Load() }

// findAddress reports whether the address has changed.
func (n *Node) findAddress() bool {
	address := "127.0.0.1" // until there is a default route: an edge box may boot with no network
	if n.config.IP.IsValid() {
		address = n.config.IP.String()
	} else if routed, err := utilnet.ChooseHostInterface(); err == nil {
		address = routed.String()
	}
	previous := n.ips.Swap(&[]string{address})
	n.update(func() {
		n.status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: address}, {Type: v1.NodeHostName, Address: n.config.Name}}
	})
	return previous == nil || !slices.Contains(*previous, address)
}

func (n *Node) followAddress(ctx context.Context, moved func()) {
	if n.config.IP.IsValid() {
		return
	}
	check := func() {
		if n.findAddress() {
			n.config.Log.Info("The node's address has changed", "address", n.IPs()[0])
			moved()
		}
	}
	for ctx.Err() == nil { // a subscription ends when the kernel overruns it
		subscription, unsubscribe := context.WithCancel(ctx)
		routes := make(chan netlink.RouteUpdate)
		if err := netlink.RouteSubscribe(routes, subscription.Done()); err != nil {
			n.config.Log.Warn("Cannot follow the node's address", "error", err)
			unsubscribe()
			return
		}
		check()
		for route := range routes {
			if route.Dst == nil || route.Dst.IP.IsUnspecified() {
				check()
			}
		}
		unsubscribe()
	}
}
