//go:build vm

package service

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/minilet/minilet/test/internal/node"
)

// The guest boots with 32 pages in the first and one in the second.
const (
	smallPool = "/sys/kernel/mm/hugepages/hugepages-2048kB/"
	giantPool = "/sys/kernel/mm/hugepages/hugepages-1048576kB/"
)

func TestPodsGetTheHugepagesThatTheyAskForAndNoMore(t *testing.T) {
	h := attach(t, system)
	t.Cleanup(func() { h.sh("echo 32 >" + smallPool + "nr_hugepages") })
	h.configure("reserve-hugepages: {2Mi: 40}")
	h.sh("systemctl start minilet; journalctl -b -u minilet | grep 'Reserved 40 of 40 hugepages'")

	small := h.ApplyPod("small", `
		securityContext: {runAsUser: 1000, runAsGroup: 1000}
		volumes: [{name: pages, emptyDir: {medium: HugePages}}]
		containers:
		- name: mapper
		  args: ["huge=2048,4", "huge=2048,2", "huge=2048,1", "huge=1048576,1", wait]
		  resources: {limits: {hugepages-2Mi: 4Mi, memory: 64Mi}}
		- name: filer
		  args: [wait]
		  resources: {limits: {hugepages-2Mi: 6Mi, memory: 64Mi}}
		  volumeMounts: [{name: pages, mountPath: /pages}]`)
	plain := h.ApplyPod("plain", `containers: [{name: main, args: ["huge=2048,1", wait]}]`)
	small.AwaitOrder("mapper ENOMEM", "mapper mapped", "mapper ENOMEM", "mapper ENOMEM")
	plain.AwaitMarks("main ENOMEM")
	small.Await(node.Ready)
	const describeMount = "stat -f -c '%T %S %b' /pages"
	if got := small.Exec("filer", "fallocate -l 6291456 /pages/file; "+describeMount); !strings.HasSuffix(got, " 2097152 5") {
		t.Errorf("the volume's type, page size and pages are %s", got)
	}
	h.expectFile(smallPool+"free_hugepages", "35")
	h.sh("systemctl daemon-reload; " + show("MainPID"))
	scope := h.cgroupOf(small.PID("mapper"), "hugetlb")
	h.expectHugetlb(scope, 4<<20, 0)
	h.expectHugetlb(filepath.Dir(scope), 10<<20, 0)

	giant := h.ApplyPod("giant", `
		securityContext: {runAsUser: 1000}
		volumes: [{name: pages, emptyDir: {medium: HugePages-1Gi}}]
		containers:
		- name: main
		  args: ["huge=1048576,1", "huge=1048576,1", "huge=2048,1", wait]
		  resources: {limits: {hugepages-1Gi: 1Gi, memory: 64Mi}}
		  volumeMounts: [{name: pages, mountPath: /pages}]`)
	h.growPoolForAWaitingPod()
	giant.AwaitOrder("main mapped", "main ENOMEM", "main ENOMEM")
	giant.Await(node.Ready)
	if got := giant.Exec("main", "touch /pages/file; "+describeMount); !strings.HasSuffix(got, " 1073741824 1") {
		t.Errorf("the volume's type, page size and pages are %s", got)
	}
	h.expectFile(giantPool+"free_hugepages", "0")
	h.expectHugetlb(h.cgroupOf(giant.PID("main"), "hugetlb"), 0, 1<<30)

	// The restart reserves 40 pages again. More are still mapped, and the kernel refuses a limit below that.
	h.sh("echo 0 >" + smallPool + "nr_hugepages; systemctl restart minilet")
	h.awaitCapacity("80Mi")
	h.sh("echo 64 >" + smallPool + "nr_hugepages")

	h.clear()
	h.awaitOutput(fmt.Sprintf("cat %sfree_hugepages %[1]sresv_hugepages %sfree_hugepages %[2]sresv_hugepages", smallPool, giantPool), "64\n0\n1\n0")
}

func (h host) growPoolForAWaitingPod() {
	h.t.Helper()
	greedy := h.ApplyPod("greedy", `
		containers: [{name: main, args: ["huge=2048,50", wait], resources: {limits: {hugepages-2Mi: 100Mi, memory: 64Mi}}}]`)
	status := greedy.Await(node.Pending, node.Has(v1.PodScheduled, v1.ConditionFalse)).Status
	for _, figure := range []string{"hugepages-2Mi", "100Mi", "10Mi", "80Mi"} {
		if !strings.Contains(status.Message, figure) {
			h.t.Errorf("the waiting pod's message lacks %s: %s", figure, status.Message)
		}
	}
	before := h.awaitCapacity("80Mi")
	h.sh("echo 64 >" + smallPool + "nr_hugepages")
	greedy.AwaitMarks("main mapped")
	after := h.awaitCapacity("128Mi")
	if lost := before.Value() - after.Value(); lost != 48<<20 || before.Value() > h.memory()-1<<30-80<<20 {
		h.t.Errorf("allocatable memory went from %v to %v, of %d bytes", before, after, h.memory())
	}
}

// awaitCapacity waits for the Node to offer so much in 2Mi pages, and the one 1Gi page. It returns the allocatable memory.
func (h host) awaitCapacity(small string) (memory *resource.Quantity) {
	h.t.Helper()
	node.Await(h.Node, "/api/v1/nodes", "a node with "+small+" of 2Mi pages", func(nodes []*v1.Node) bool {
		status := nodes[0].Status
		memory = status.Allocatable.Memory()
		offers := func(list v1.ResourceList) bool {
			return list["hugepages-2Mi"].Equal(resource.MustParse(small)) && list["hugepages-1Gi"].Equal(resource.MustParse("1Gi"))
		}
		return offers(status.Capacity) && offers(status.Allocatable)
	})
	return memory
}

// expectHugetlb checks the limits on use and on reservation.
func (h host) expectHugetlb(cgroup string, small, giant int) {
	h.t.Helper()
	suffix := ".limit_in_bytes"
	if unified() {
		suffix = ".max"
	}
	for name, limit := range map[string]int{"2MB": small, "2MB.rsvd": small, "1GB": giant, "1GB.rsvd": giant} {
		h.expectFile(cgroup+"/hugetlb."+name+suffix, strconv.Itoa(limit))
	}
}
