package api

import (
	"net/http"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	statsv1alpha1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

const nodePath = "/api/v1/nodes/box"

func newAgentWithNode(t *testing.T) *testAgent {
	t.Helper()
	a := newAgent(t)
	a.Nodes.Put(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "box", Labels: map[string]string{"disk": "hdd"}}})
	a.node.edit = func(change func(*v1.Node) error) error {
		node, _ := a.Nodes.Get("", "box")
		node = node.DeepCopy()
		err := change(node)
		if err == nil {
			a.Nodes.Put(node)
		}
		return err
	}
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
	before, _ := a.Nodes.Get("", "box")

	patch(types.MergePatchType, `{"spec":{"unschedulabel":false}}`, 400, "unknown field")
	patch(types.MergePatchType, `{"spec":{"podCIDR":"10.0.0.0/8"}}`, 403, "only labels")
	patch(types.MergePatchType, `{"metadata":{"name":"other"}}`, 403, "only labels")
	patch(types.MergePatchType, `{"metadata":{"resourceVersion":"1"},"spec":{"taints":null}}`, 409, "Conflict")
	patch(types.StrategicMergePatchType, `{"spec":`, 400, "invalid change")
	patch(types.StrategicMergePatchType, `{"spec":{"$patch":"replace"}}`, 400, "unknown field")
	patch(types.ApplyYAMLPatchType, `{}`, 415, "a patch must be")
	patch(types.MergePatchType, strings.Repeat(" ", maxNodePatchBytes+1), 413, "RequestEntityTooLarge")
	doubling := strings.Repeat(`{"op":"copy","from":"/a","path":"/a/-"},`, 60)
	patch(types.JSONPatchType, `[{"op":"add","path":"/a","value":[1]},`+strings.TrimSuffix(doubling, ",")+`]`, 400, "limit")
	a.expectHTTP(http.MethodPatch, nodePath+"?dryRun=All", `{"metadata":{"labels":{"dry":"run"}}}`, 200, `"dry":"run"`, "Content-Type", string(types.MergePatchType))
	if after, _ := a.Nodes.Get("", "box"); after != before {
		t.Errorf("a refused or dry patch changed the node to %v", after)
	}
}

func TestNodeCommandsNeedNoName(t *testing.T) {
	a := newAgentWithNode(t)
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
	a.expectHTTP(http.MethodGet, nodePath, "", 200, `"labels":{"disk":"ssd"}},"spec":{"taints":[{"key":"b","effect":"NoSchedule"}]}`)
}

func TestEvictionHonoursItsOptions(t *testing.T) {
	a := newAgent(t)
	a.Pods.Put(readyPod("web"))
	graces := make(chan int64, 10)
	a.node.evictPod = func(_ *v1.Pod, grace *int64) bool { graces <- *grace; return false }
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

func TestTopAddsUpAndSorts(t *testing.T) {
	a := newAgent(t)
	container := func(name string, millicores, mebibytes uint64) statsv1alpha1.ContainerStats {
		return statsv1alpha1.ContainerStats{
			Name: name, CPU: &statsv1alpha1.CPUStats{UsageNanoCores: new(millicores * 1e6)},
			Memory: &statsv1alpha1.MemoryStats{WorkingSetBytes: new(mebibytes << 20)},
		}
	}
	for name, containers := range map[string][]statsv1alpha1.ContainerStats{
		"db": {container("app", 5, 300)}, "web": {container("app", 20, 10), container("proxy", 1, 2)}, "idle": nil,
	} {
		a.Pods.Put(readyPod(name))
		a.node.usage.Pods = append(a.node.usage.Pods, statsv1alpha1.PodStats{PodRef: statsv1alpha1.PodReference{Namespace: "default", Name: name}, Containers: containers})
	}
	a.prints("top pods --sort-by cpu",
		"NAME   CPU(cores)   MEMORY(bytes)",
		"web    21m          12Mi",
		"db     5m           300Mi")
	a.prints("top pods -A -l app=web --containers --no-headers",
		"default   web   app     20m   10Mi",
		"default   web   proxy   1m    2Mi")
	a.fails("top pod idle", `no pod "idle" is running`)
}
