package api

import (
	"net/http"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/agenttest/fake"
)

const nodePath = "/api/v1/nodes/box"

func newAgentWithNode(t *testing.T) *testAgent {
	t.Helper()
	a := newAgent(t)
	a.Nodes.Put(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "box", Labels: map[string]string{"disk": "hdd"}}})
	a.node.KeepIn(a.Store)
	return a
}

func TestNodeTakesEachKindOfPatch(t *testing.T) {
	a := newAgentWithNode(t)
	patch := func(kind types.PatchType, body string, code int, want string) {
		t.Helper()
		a.expectHTTP(http.MethodPatch, nodePath, body, code, want, "Content-Type", string(kind))
	}
	patch(types.StrategicMergePatchType, `{"spec":{"unschedulable":true}}`, 200, `"unschedulable":true`)
	patch(types.MergePatchType, `{"metadata":{"labels":{"disk":null,"rack":"7"}}}`, 200, `"labels":{"rack":"7"}`)
	patch(types.JSONPatchType, `[{"op":"add","path":"/spec/taints","value":[{"key":"a","effect":"NoSchedule"}]}]`, 200, `"taints":[{"key":"a"`)
	patch(types.StrategicMergePatchType, `{"metadata":{"labels":{"$patch":"replace","row":"2"}}}`, 200, `"labels":{"row":"2"}`)
	before, _ := a.Nodes.Get("", "box")

	a.expectHTTP(http.MethodPatch, nodePath+"?fieldValidation=Strict", `{"spec":{"unschedulabel":false}}`, 422, "unknown field", "Content-Type", string(types.MergePatchType))
	patch(types.MergePatchType, `{"spec":{"podCIDR":"10.0.0.0/8"}}`, 403, "only labels")
	patch(types.MergePatchType, `{"metadata":{"name":"other"}}`, 400, "does not match the name")
	patch(types.MergePatchType, `{"metadata":{"resourceVersion":"1"},"spec":{"taints":null}}`, 409, "Conflict")
	patch(types.StrategicMergePatchType, `{"spec":`, 400, "invalid patch")
	patch(types.StrategicMergePatchType, `{"spec":{"$patch":"rewrite"}}`, 400, "unknown patch type")
	patch(types.ApplyYAMLPatchType, `{}`, 422, "fieldManager")
	a.expectHTTP(http.MethodPatch, nodePath+"?fieldManager=m", `{}`, 415, "no field managers", "Content-Type", string(types.ApplyYAMLPatchType))
	patch(types.MergePatchType, strings.Repeat(" ", maxNodePatchBytes+1), 413, "RequestEntityTooLarge")
	doubling := strings.Repeat(`{"op":"copy","from":"/a","path":"/a/-"},`, 60)
	patch(types.JSONPatchType, `[{"op":"add","path":"/a","value":[1]},`+strings.TrimSuffix(doubling, ",")+`]`, 422, "limit")
	a.expectHTTP(http.MethodPatch, nodePath+"?dryRun=All", `{"metadata":{"labels":{"dry":"run"}}}`, 200, `"dry":"run"`, "Content-Type", string(types.MergePatchType))
	if after, _ := a.Nodes.Get("", "box"); after != before {
		t.Errorf("a refused or dry patch changed the node to %v", after)
	}
}

func TestEvictionHonoursItsOptions(t *testing.T) {
	a := newAgent(t)
	a.Pods.Put(fake.ReadyPod("web"))
	graces := make(chan int64, 10)
	a.node.OnEvictPod = func(_ *v1.Pod, grace *int64) bool { graces <- *grace; return false }
	evict := func(options string, code int, want string) {
		t.Helper()
		a.expectHTTP(http.MethodPost, podsPath+"/web/eviction", `{"metadata":{"name":"web"},"deleteOptions":`+options+`}`, code, want)
	}
	evict(`{"preconditions":{"uid":"another"}}`, 409, "Conflict")
	evict(`{"dryRun":["All"]}`, 201, "Success")
	evict(`{`, 400, "invalid eviction")
	evict(`{"gracePeriodSeconds":7}`, 201, "Success")
	if grace := receive(t, graces); grace != 7 || len(graces) > 0 {
		t.Errorf("the node was asked for a grace period of %d, and %d more evictions", grace, len(graces))
	}
}
