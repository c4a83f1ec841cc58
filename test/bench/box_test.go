//go:build privileged

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/minilet/minilet/test/internal/names"
	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// boxServices is how many testdata/box has.
const boxServices = 5

// Each sample is of a new host. Only the first is then watched, since that takes minutes.
func BenchmarkBox(b *testing.B) {
	withPeer(b, "helm", func(b *testing.B) {
		for round := range newSuite(b).crowds {
			b.Run("minilet", func(b *testing.B) { newSuite(b).miniletBox(round == 0) })
			if isInstalled("coredns") {
				withPeer(b, "kube-apiserver", func(b *testing.B) { newSuite(b).kubernetesBox(round == 0) })
			}
		}
	})
}

func (s *suite) miniletBox(watch bool) {
	n := node.Start(s.t, node.Stopped, node.PrivateContainerd)
	h := newHelm(s.t, n, "")
	began := time.Now()
	n.StartAgent()
	h.use(n.Minilet("kubeconfig"))
	s.fillBox(h, "minilet", began)
	for i := range boxServices {
		n.AwaitPage(fmt.Sprintf("http://%s/web-%d", testhost.NodeIP, i), "main")
	}
	s.resolveAndCall(h, n, "10.86.0.10:53")
	if watch {
		s.idleBox("minilet")
	}
}

// kubernetesBox has no Ingress controller, which favours it.
func (s *suite) kubernetesBox(watch bool) {
	n := peerFolders(s.t)
	h := newHelm(s.t, n, "")
	began := time.Now()
	kubeconfig := startKubernetes(s.t, n)
	server := names.StartCoreDNS(s.t, n, kubeconfig, "127.0.0.53")
	h.use(kubeconfig)
	s.fillBox(h, oneNodeKubernetes, began)
	s.resolveAndCall(h, n, server)
	if watch {
		s.idleBox(oneNodeKubernetes)
	}
	// Its pods would outlive it, and count as the next subject's.
	h.run("uninstall", "box", "--wait", "--cascade=foreground")
	n.Eventually(func() error {
		if shims := processesNamed(s.t, "containerd-shim"); len(shims) > 0 {
			return fmt.Errorf("the shims %v are left", shims)
		}
		return nil
	})
}

func (s *suite) fillBox(h helm, subject string, began time.Time) {
	h.run("install", "box", "testdata/box", "--wait", "--timeout=2m", "--set", fmt.Sprintf("image=%s,replicas=%d", testhost.Image, s.boxReplicas))
	filled := measure{fmt.Sprintf("Box: empty host to %d ready pods", boxServices*s.boxReplicas), "s", []Target{{0.06, oneNodeKubernetes}}}
	s.record(filled, subject, time.Since(began).Seconds())
}

// resolveAndCall uses each Service by its name, so that the stack has paid for DNS and for its rules.
func (s *suite) resolveAndCall(h helm, n *node.Node, server string) {
	for i := range boxServices {
		service := fmt.Sprint("web-", i)
		address := strings.TrimSpace(h.beside("kubectl", "get", "service", service, "--output=jsonpath={.spec.clusterIP}"))
		names.Await(n, server, service+".default.svc.cluster.local A", "NOERROR, A "+address)
		n.AwaitPage("http://"+address+"/", "main")
	}
}

func (s *suite) idleBox(subject string) {
	time.Sleep(s.idle / 4) // for the last work of the start
	stack := wholeStack(s.t)
	percent, _ := s.watchFor(s.idle, stack...)
	s.record(measure{"Box: idle CPU of the whole stack", "% of a core", []Target{{0.05, oneNodeKubernetes}}}, subject, percent)
	s.record(measure{"Box: PSS of the whole stack", "MiB", []Target{{0.15, oneNodeKubernetes}}}, subject, total(s.t, stack, "Pss"))
	s.record(measure{"Box: anonymous memory of the whole stack", "MiB", nil}, subject, total(s.t, stack, "Anonymous"))
	for _, program := range stackPrograms {
		if part := processesNamed(s.t, program); len(part) > 0 {
			s.t.Logf("%3d %-16s %6.1f MiB of PSS, %6.1f anonymous", len(part), program, total(s.t, part, "Pss"), total(s.t, part, "Anonymous"))
		}
	}
}
