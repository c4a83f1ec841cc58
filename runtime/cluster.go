package runtime

import "net/netip"

// JoinNetwork makes the built-in bridge one part of a network that spans nodes. Pods that are connected from now on get
// addresses in own, and reach those in whole, if that is valid, without NAT. Routes to other nodes are the host's business.
func (r *Runtime) JoinNetwork(own, whole netip.Prefix) error { return r.network.Join(own, whole) }
