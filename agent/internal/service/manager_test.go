package service

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/heartbeat"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
	"github.com/minilet/minilet/runtime/ipfamily"
)

// headlessNode follows one headless Service, which needs no rules, on synctest's clock.
type headlessNode struct {
	*Manager

	mu       sync.Mutex
	rewrites int
	files    map[string][]byte // by the pod's name
}

func startHeadlessNode(t *testing.T) *headlessNode {
	n, log := &headlessNode{files: map[string][]byte{}}, slog.New(slog.DiscardHandler)
	n.Manager = New(Config{
		CIDRs: testCIDRs, Domain: "edge.test", Store: store.New(log, "node"), Log: log,
		NodeIPs: func() ipfamily.Addrs { return ipfamily.Addrs{testNodeIP} }, Serves: func(pod *v1.Pod) bool { return !store.FromCluster(pod) },
		RewriteHosts: func(pod *v1.Pod) error {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.rewrites++
			n.files[pod.Name] = n.Hosts(pod)
			return nil
		},
	})
	n.written = true // so the machine's own rules are never looked at
	storetest.Declare(t, n.config.Store, newService("web", withIP(v1.ClusterIPNone)))
	n.Sync()
	go n.Run(t.Context())
	return n
}

func (n *headlessNode) start(i int, edits ...func(*v1.Pod)) {
	n.config.Store.Pods.Put(newPod(i, 80, append([]func(*v1.Pod){func(p *v1.Pod) {
		p.Name, p.Spec.DNSPolicy, p.Status.PodIPs[0].IP = fmt.Sprint("web-", i), v1.DNSClusterFirst, fmt.Sprint("10.87.", i/200, ".", i%200)
	}}, edits...)...))
}

func (n *headlessNode) settle() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func TestPodCostsNoMoreRewritesAmongFiveHundredThanAmongFifty(t *testing.T) {
	perPod := map[int]float64{}
	for _, pods := range []int{50, 500} {
		synctest.Test(t, func(t *testing.T) {
			n := startHeadlessNode(t)
			for i := range pods {
				n.start(i)
				time.Sleep(5 * time.Millisecond)
			}
			n.settle()
			for i := range pods {
				if got := bytes.Count(n.files[fmt.Sprint("web-", i)], []byte(" web\n")); got != pods {
					t.Fatalf("pod %d knows %d of %d addresses", i, got, pods)
				}
			}
			perPod[pods] = float64(n.rewrites) / float64(pods)
		})
	}
	if t.Log("rewrites for each pod:", perPod); perPod[500] > 1.3*perPod[50] {
		t.Error("the cost of a pod grows with their number")
	}
}

func TestPodThatGetsNoNamesKeepsItsHostsFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startHeadlessNode(t)
		n.start(1)
		n.start(2, func(p *v1.Pod) { p.Spec.DNSPolicy = v1.DNSDefault })
		n.start(3, func(p *v1.Pod) { p.Annotations = map[string]string{store.SourceAnnotation: store.SourceCluster} })
		if n.settle(); len(n.files) != 1 || n.files["web-1"] == nil {
			t.Errorf("the files that were written: %q", n.files)
		}
	})
}

func TestServiceNamesEndInTheClusterDomain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startHeadlessNode(t)
		n.start(1)
		n.settle()
		if file := n.files["web-1"]; !bytes.Contains(file, []byte("\tweb.shop.svc.edge.test ")) || bytes.Contains(file, []byte("cluster.local")) {
			t.Errorf("the pod has:%s", file)
		}
	})
}

func TestStoppingPodLeavesAHeadlessServiceAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startHeadlessNode(t)
		n.start(1)
		n.start(2)
		n.settle()
		n.Unlist(t.Context(), "2")
		if file := n.files["web-1"]; !bytes.Contains(file, []byte("10.87.0.1\t")) || bytes.Contains(file, []byte("10.87.0.2\t")) {
			t.Errorf("as the second pod gets its signal, the first has:%s", file)
		}
	})
}

func TestSyncHangsOnlyIfOnePodTakesTooLong(t *testing.T) {
	for delay, want := range map[time.Duration]bool{heartbeat.Timeout / 2: false, 2 * heartbeat.Timeout: true} {
		synctest.Test(t, func(t *testing.T) {
			n, hung := startHeadlessNode(t), false
			for i := range 5 {
				n.start(i)
			}
			n.settle()
			n.syncing.Lock()
			n.config.RewriteHosts = func(*v1.Pod) error {
				time.Sleep(delay)
				hung = hung || n.Responsive() != nil
				return nil
			}
			n.syncing.Unlock()
			storetest.Declare(t, n.config.Store, newService("other", withIP(v1.ClusterIPNone)))
			time.Sleep(5 * delay)
			if n.settle(); hung != want {
				t.Errorf("with %v for each pod, taken for hung: %t", delay, hung)
			}
		})
	}
}

func TestFailedSyncIsTriedEverMoreRarelyButAtOnceOnAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startHeadlessNode(t)
		var tries atomic.Int32
		var mended atomic.Bool
		n.settle()
		n.syncing.Lock()
		n.config.RewriteHosts = func(pod *v1.Pod) error {
			if pod.Name == "web-1" {
				tries.Add(1)
			}
			if mended.Load() {
				return nil
			}
			return errors.New("no room")
		}
		n.syncing.Unlock()
		expect := func(within time.Duration, want int32) {
			t.Helper()
			time.Sleep(within)
			synctest.Wait()
			if got := tries.Swap(0); got != want {
				t.Fatalf("%d tries within %v, want %d", got, within, want)
			}
		}
		n.start(1)
		n.settle()
		tries.Store(0)
		expect(time.Minute, 4)   // at 2, 6, 14 and 30 s
		expect(9*time.Minute, 4) // at 62, 126, 254 and 510 s
		expect(time.Hour, 12)

		mended.Store(true)
		n.start(2)
		expect(time.Second, 1)
		mended.Store(false)
		n.start(3)
		n.settle()
		tries.Store(0)
		expect(2*time.Second, 1)
	})
}

func TestStandInHoldsItsAddressUntilTheStoreIsComplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startHeadlessNode(t)
		objects, standIn := n.config.Store, newService("lost", withIP("10.86.0.5"), func(s *v1.ServiceSpec) { s.Ports = nil })
		stage := func(change func(*store.Tx) error) {
			if err := objects.Stage(change); err != nil {
				t.Fatal(err)
			}
			n.settle()
		}
		stage(func(tx *store.Tx) error { return tx.Put(store.Retained, standIn) })
		storetest.Declare(t, objects, newService("new", withIP("10.86.0.5"), func(s *v1.ServiceSpec) { s.Ports = nil }))
		n.settle()
		if got, _ := objects.Services.Get("shop", "new"); got.Spec.ClusterIP != "" {
			t.Errorf("another Service has got the address %s", got.Spec.ClusterIP)
		}
		stage(func(tx *store.Tx) error { tx.MarkComplete(); return nil })
		got, _ := objects.Services.Get("shop", "new")
		if _, stays := objects.Services.Get("shop", "lost"); stays || got.Spec.ClusterIP != "10.86.0.5" {
			t.Errorf("the stand-in stays: %t; the other Service has the address %q", stays, got.Spec.ClusterIP)
		}
	})
}
