package node

import v1 "k8s.io/api/core/v1"

// AllowReturns says whether a pressure condition lets evicted pods come back. Until it is called, none does.
func (n *Node) AllowReturns(condition v1.NodeConditionType, allowed bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.returnsAllowed[condition] = allowed
	n.admitWaiting()
}
