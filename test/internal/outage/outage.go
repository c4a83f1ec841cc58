// Package outage counts the lookups and the requests that fail across a rollout, a kill of the agent and an upgrade.
package outage

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netns"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/internal/site"
	"github.com/minilet/minilet/test/testhost"
)

// Load is how hard the clients push.
type Load struct {
	Clients int           // of each kind
	Pause   time.Duration // between one client's calls
	Calls   int           // that every client makes between two steps
}

// Tally is what the clients of one sort have seen.
type Tally struct {
	Calls, Failed int
	Examples      []string // of the failures
}

// Outcome is the tallies of one step.
type Outcome struct {
	Step              string // completes "across"
	Lookups, Requests Tally
}

// Run takes the steps on a node that is Stopped.
func Run(t testing.TB, n *node.Node, load Load) (outcomes []Outcome) {
	t.Helper()
	program := install(t, n)
	n.StartProgram(program)
	web := site.Start(t, n, 2)
	ctx, cancel := context.WithCancel(t.Context())
	clients := startLoad(ctx, load, clientsOf(t, n, web))
	defer func() { cancel(); clients.wait() }()
	carryOn := func() { n.Eventually(clients.hasMade(load.Calls)) }

	carryOn()
	for _, step := range []struct {
		name string
		take func()
	}{
		{"a rollout", web.RollOut},
		{"kill -9 of the agent", func() {
			before := n.TrafficProcesses()
			n.KillAgent()
			carryOn()
			n.StartProgram(program)
			if after := n.TrafficProcesses(); !slices.Equal(before, after) {
				t.Errorf("the traffic process %v was not adopted: now there is %v", before, after)
			}
		}},
		{"an upgrade", func() {
			before := n.TrafficProcesses()
			install(t, n)
			n.StopAgent()
			n.StartProgram(program)
			n.Eventually(func() error {
				if after := n.TrafficProcesses(); len(after) != 1 || slices.Contains(before, after[0]) {
					return fmt.Errorf("the traffic process %v has not made way: now there is %v", before, after)
				}
				return nil
			})
		}},
	} {
		step.take()
		carryOn()
		outcomes = append(outcomes, clients.takeOutcome(step.name))
	}
	return outcomes
}

// install renames a program with other content into place, as a package manager does.
func install(t testing.TB, n *node.Node) (path string) {
	t.Helper()
	path = n.Dir + "/minilet"
	content := fmt.Append([]byte(n.ReadFile(testhost.Minilet(t))), time.Now()) // the loader ignores what trails
	if err := os.WriteFile(path+".new", content, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		t.Fatal(err)
	}
	return path
}

// clientsOf lists every kind of client. Names are looked up from a pod too, whose packets take another way.
func clientsOf(t testing.TB, n *node.Node, web *site.Site) (kinds []kind) {
	t.Helper()
	pod := n.ApplyPod("client", `containers: [{name: main, args: [wait]}]`)
	pod.Await(node.Ready)
	inPod, err := netns.GetFromPid(pod.PID("main"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { inPod.Close() })
	clusterIP := func(namespace, name string) string {
		return node.Get[v1.Service](n, "/api/v1/namespaces/"+namespace+"/services/"+name).Spec.ClusterIP
	}
	for _, network := range []string{"udp", "tcp"} {
		ask := lookup{network, clusterIP("kube-system", "kube-dns"), "web.default.svc.cluster.local.", clusterIP("default", "web")}
		n.Eventually(ask.call)
		kinds = append(kinds,
			kind{name: network + " from the host", looksUp: true, open: func() client { return ask }},
			kind{name: network + " from a pod", looksUp: true, open: func() client { return ask }, netns: &inPod})
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(web.Certificate)
	for _, protocol := range []protocol{plainHTTP1, secureHTTP1, secureHTTP2} {
		for connections, keepAlive := range map[string]bool{"kept alive": true, "a connection each": false} {
			kinds = append(kinds, kind{name: fmt.Sprint(protocol, ", ", connections), open: func() client {
				return &browser{protocol: protocol, keepAlive: keepAlive, tls: &tls.Config{RootCAs: roots, ServerName: site.Host}}
			}})
		}
	}
	return kinds
}
