package runtime

import (
	"net/netip"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/internal/network"
)

// JoinNetwork makes the built-in bridge one part of a network that spans nodes. Pods that are connected from now on get
// addresses in own, and reach those in whole, if that is valid, without NAT. Routes to other nodes are the host's business.
func (r *Runtime) JoinNetwork(own, whole netip.Prefix) error { return r.network.Join(own, whole) }

// ExpectOtherNodes lets other hosts reach the pods by their addresses.
func (r *Runtime) ExpectOtherNodes() { r.network.ExpectOtherNodes() }

// CheckNetwork says what is wrong with the CNI configuration, or which of its plugins is missing.
func (r *Runtime) CheckNetwork() error { return r.network.Check() }

func (r *Runtime) clusterDNS(pod *v1.Pod) network.ClusterDNS {
	if r.cfg.ClusterDNS == nil {
		return network.ClusterDNS{}
	}
	return network.ClusterDNS{Servers: r.cfg.ClusterDNS(pod), Domain: r.cfg.ClusterDomain}
}
