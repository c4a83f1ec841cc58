package node

// StorageFault is nil while the disks that a pod's start needs can be written, and otherwise names the folder and the
// cause. It is cheap, and may be called with the node locked. Each change has waiting pods and edits considered again.
func (n *Node) StorageFault() error {
	if fault := n.storageFault.Load(); fault != nil {
		return *fault
	}
	return nil
}

// SetStorageFault makes the node not ready because of a disk that cannot be written, or with nil takes that back.
func (n *Node) SetStorageFault(fault error) {
	n.update(func() {
		n.storageFault.Store(&fault)
		n.updateReady()
	})
}
