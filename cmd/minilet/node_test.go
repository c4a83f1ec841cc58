package main

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestNodeCommandsNeedNoName(t *testing.T) {
	a := newAgent(t)
	a.Nodes.Put(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "box", Labels: map[string]string{"disk": "hdd"}}})
	a.Node.KeepIn(a.Store)
	a.prints("cordon", "node/box cordoned")
	a.prints("cordon node/box", "node/box already cordoned")
	a.prints("uncordon box", "node/box uncordoned")
	a.fails("cordon other", `nodes "other" not found`)

	a.fails("label disk=ssd", "'disk' already has a value (hdd)")
	a.prints("label nodes box disk=ssd example.com/rack=7 --overwrite", "node/box labeled")
	a.prints("label node example.com/rack-", "node/box unlabeled")
	a.prints("label missing-", "node/box not labeled")
	a.fails("label pod web a=b", "edit its manifest")
	a.fails("label node", "expected 'label")

	a.prints("taint a=1:NoSchedule a:NoExecute b:NoSchedule", "node/box tainted")
	a.fails("taint a=2:NoSchedule", "already has the taint a=1:NoSchedule")
	a.fails("taint c=1", "needs an effect")
	a.fails("taint b:NoExecute-", `taint "b:NoExecute" not found`)
	a.prints("taint a-", "node/box untainted")
	a.fails("drain --pod-selector a+b", "invalid label selector")
	a.prints(`get node box -o jsonpath={.metadata.labels}{.spec}{"\n"}`, `{"disk":"ssd"}{"taints":[{"effect":"NoSchedule","key":"b"}]}`)
}
