package node

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestOnlyEvictedPodsPassAPressureThatAllowsReturns(t *testing.T) {
	r := newRig(t)
	r.SetPressure(v1.NodeDiskPressure, true, "")
	r.SetPressure(v1.NodeMemoryPressure, true, "")
	evicted, newcomer := r.ask("evicted", needs("cpu: 1"), returning), r.ask("newcomer", needs("cpu: 1"))
	r.AllowReturns(v1.NodeDiskPressure, true)
	r.expect("MemoryPressure", evicted)
	r.SetPressure(v1.NodeMemoryPressure, false, "")
	r.expect("running", evicted)
	r.expect("DiskPressure", newcomer)
}
