//go:build privileged

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

const (
	webFromFriends = `podSelector: {matchLabels: {app: web}}, ingress: [{ports: [{port: http}], from: [
		{podSelector: {matchLabels: {app: friend}}}, {namespaceSelector: {matchLabels: {trusted: "yes"}}},
		{ipBlock: {cidr: 192.0.2.0/24, except: [192.0.2.0/28]}}]}]`
	fromOutside = "--net=/run/netns/outside"
)

func networkPolicy(name, spec string) string {
	return fmt.Sprintf("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %s}, spec: {%s}}", name, strings.ReplaceAll(spec, "\n\t\t", " "))
}

func asApp(name string) func(*v1.Pod) {
	return func(pod *v1.Pod) { pod.Labels = map[string]string{"app": name} }
}

// networkOf is nsenter's option for a pod's network. It works while the agent is down.
func networkOf(pod *node.Pod) string {
	pod.Await(node.Ready)
	return fmt.Sprintf("--net=/proc/%d/ns/net", pod.PID("main"))
}

// A way is a request: nsenter's option for where it comes from, and an address.
type way struct{ from, address string }

func ways(from string, addresses ...string) (all []way) {
	for _, address := range addresses {
		all = append(all, way{from, address})
	}
	return all
}

// expectWays waits until the open ways answer. The closed ones must then get no answer. Each takes a timeout, so they share one.
func expectWays(t *testing.T, n *node.Node, open []way, closed ...way) {
	t.Helper()
	for _, w := range open {
		n.Eventually(func() error { return fetch(t, w.from, w.address) })
	}
	var tries sync.WaitGroup
	for _, w := range closed {
		tries.Go(func() {
			if fetch(t, w.from, w.address) == nil {
				t.Errorf("%s answers with %s", w.address, w.from)
			}
		})
	}
	if tries.Wait(); t.Failed() {
		t.Fatal(shell(t, "nft list ruleset"))
	}
}

// awaitRules waits until the policies' IPv4 table has some text.
func awaitRules(t *testing.T, n *node.Node, text string) {
	n.Eventually(func() error {
		if table := shell(t, "nft list table ip minilet-policy 2>&1 || true"); !strings.Contains(table, text) {
			return fmt.Errorf("%q is not in\n%s", text, table)
		}
		return nil
	})
}

func TestPolicyHoldsOnEveryWayToAPodAndOutlastsTheAgent(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		shell(t, addNeighbour)
		web := applyBackend(n, "web", 8080, func(pod *v1.Pod) { pod.Spec.Containers[0].Ports[0].HostPort = 8000 })
		friendPod, strangerPod := n.ApplyPod("friend", waiter, asApp("friend")), n.ApplyPod("other/stranger", waiter, asApp("friend"))
		service := applyService(n, "web", `type: NodePort, ports: [{port: 80, targetPort: http, nodePort: 30080}]`)
		published := []string{testhost.NodeIP + ":30080", testhost.NodeIP + ":8000"}
		podIPs := web.Await(node.Ready).Status.PodIPs
		all := append([]string{podIPs[0].IP + ":8080", "[" + podIPs[1].IP + "]:8080", service.Spec.ClusterIP}, published...)
		friend, stranger := ways(networkOf(friendPod), all...), ways(networkOf(strangerPod), all...)
		host, itself, outside := ways("--net=/proc/self/ns/net", all...), ways(fmt.Sprintf("--net=/proc/%d/ns/net", web.PID("web")), all...), ways(fromOutside, published...)
		n.Apply("ingress.yaml", `{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}}`)
		open, closed := slices.Concat(friend, host, itself, ways(fromOutside, testhost.NodeIP)), slices.Concat(stranger, outside)
		expectWays(t, n, slices.Concat(open, closed))
		if tables := shell(t, "nft list tables"); strings.Contains(tables, "policy") {
			t.Errorf("with no policy there is:\n%s", tables)
		}

		n.Apply("policy.yaml", networkPolicy("web", webFromFriends))
		awaitRules(t, n, "jump ingress/default/web")
		expectWays(t, n, open, closed...)
		web.Switch("sick", true) // its probes still arrive
		web.Await(node.NotReady)
		web.Switch("sick", false)
		web.Await(node.Ready)
		expectWays(t, n, open) // Ingress too has the pod again, before nobody is left to tell it

		n.KillAgent()
		expectWays(t, n, open, closed...)
		n.StartAgent()
		expectWays(t, n, open, closed...)
		shell(t, reloadFirewall)
		awaitRules(t, n, "jump ingress/default/web")
		expectWays(t, n, open, closed...)

		shell(t, "ip -n outside address flush dev eth0; ip -n outside address add 192.0.2.99/24 dev eth0")
		n.Apply("other.yaml", `{apiVersion: v1, kind: Namespace, metadata: {name: other, labels: {trusted: "yes"}}}`)
		friendPod.Apply(waiter, asApp("former-friend"))
		awaitRules(t, n, "{app=friend} in default\"\n\t}") // the set has no elements
		expectWays(t, n, closed, friend...)

		n.StopAgent()
		n.Minilet(append([]string{"reset"}, n.AgentFlags()...)...)
		if left := shell(t, "nft list tables"); strings.Contains(left, "minilet") {
			t.Errorf("after reset there is:\n%s", left)
		}
	}, node.Flags("--pod-cidr=10.87.0.0/16,fd00:10:87::/64"))
}

// firstPackets is a pod whose init container at once asks two addresses, and notes on its timeline which have answered.
func firstPackets(allowed, denied string) string {
	return fmt.Sprintf(`
		initContainers:
		- name: first
		  command: [sh, -c, "timeout 1 wget -qO- http://%s && /testapp first mark=leaked & wget -qO- http://%s && /testapp first mark=answered; wait"]
		containers: [{name: main, args: [wait]}]`, denied, allowed)
}

func TestPolicyHoldsFromAPodsFirstPacket(t *testing.T) {
	// The range has room for five pods, so the sixth gets the address of one that has gone.
	node.Run(t, func(n *node.Node) {
		web := applyBackend(n, "web", 8080, func(pod *v1.Pod) { pod.Spec.Containers[0].Args = []string{"http=8080", "http=9090", "wait"} })
		address := web.Await(node.Ready).Status.PodIP
		// comeTogether declares a pod, its own policy and any others in one file.
		comeTogether := func(name string, others ...string) *node.Pod {
			pod := n.Pod(name)
			own := networkPolicy(name, `podSelector: {matchLabels: {name: `+name+`}}, egress: [{ports: [{port: http}]}]`)
			manifest := pod.Manifest(firstPackets(address+":8080", address+":9090"), asApp("friend"), func(pod *v1.Pod) { pod.Labels["name"] = name })
			n.Apply(pod.File(), strings.Join(append(others, manifest, own), "\n---\n"))
			return pod
		}
		addressOfObedient := func(pod *node.Pod) string {
			ready := pod.Await(node.Ready)
			if marks := pod.Timeline(); marks.Count("first answered") != 1 || marks.Count("first leaked") != 0 {
				t.Errorf("%s has done this:\n%s", pod.Name, marks)
			}
			return ready.Status.PodIP
		}
		addressOfObedient(comeTogether("one", networkPolicy("web", `podSelector: {matchLabels: {app: web}}, ingress: [{from: [{podSelector: {matchLabels: {app: friend}}}]}]`)))
		n.StopAgent()
		shell(t, "nft flush ruleset") // as at a boot
		friend := comeTogether("two")
		n.ApplyPod("three", waiter)
		n.ApplyPod("four", waiter)
		n.StartAgent()
		held := addressOfObedient(friend)
		n.Pod("three").Await(node.Ready)
		n.Pod("four").Await(node.Ready)

		friend.Remove()
		friend.AwaitGone()
		next := n.ApplyPod("next", firstPackets("127.0.0.1:1", address+":8080"))
		if got := next.Await(node.Ready).Status.PodIP; got != held || next.Timeline().Count("first leaked") != 0 {
			t.Errorf("the pod at %s, after one at %s, has done this:\n%s", got, held, next.Timeline())
		}
	}, node.Flags("--pod-cidr=10.87.0.0/29"))
}

func TestEgressPoliciesReachDNSAndTheAPIAsInACluster(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applyBackend(n, "web", 9090, func(pod *v1.Pod) { pod.Spec.HostNetwork = true }).Await(node.Ready)
		client := n.ApplyPod("client", waiter)
		from := networkOf(client)
		clusterIP := func(path string) string { return node.Get[v1.Service](n, "/api/v1/namespaces/"+path).Spec.ClusterIP }
		probes := map[string]string{
			"DNS":  "busybox nslookup kubernetes.default.svc.cluster.local " + clusterIP("kube-system/services/kube-dns") + " | grep -q " + clusterIP("default/services/kubernetes"),
			"API":  "busybox wget -O- http://" + clusterIP("default/services/kubernetes") + ":443 2>&1 | grep -q HTTP/",
			"host": "busybox wget -qO- http://" + testhost.NodeIP + ":9090",
		}
		const kubeSystem = `namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}`
		for _, step := range []struct{ rules, reaches string }{
			{`[{}]`, "DNS API host"},
			{`[]`, ""},
			{`[{to: [{` + kubeSystem + `, podSelector: {matchLabels: {k8s-app: kube-dns}}}], ports: [{port: 53, protocol: UDP}]}]`, "DNS"},
			{`[{to: [{ipBlock: {cidr: ` + testhost.NodeIP + `/32}}], ports: [{port: 6443}, {port: 9090}]}]`, "API host"},
			{`[{ports: [{port: 53, protocol: UDP}, {port: 443}]}]`, "DNS API"},
		} {
			// It selects the pod on the host's network too, to no effect.
			n.Apply("policy.yaml", networkPolicy("egress", `podSelector: {}, policyTypes: [Ingress, Egress], egress: `+step.rules))
			n.Eventually(func() error {
				faults := make(chan error, len(probes))
				for name, script := range probes {
					go func() {
						reached := exec.CommandContext(t.Context(), "nsenter", from, "timeout", "1", "sh", "-c", script).Run() == nil
						if reached != strings.Contains(step.reaches, name) {
							faults <- fmt.Errorf("with %s, that %s is reached is %t", step.rules, name, reached)
						} else {
							faults <- nil
						}
					}()
				}
				return errors.Join(<-faults, <-faults, <-faults)
			})
		}
	})
}

func TestMistypedPolicyAndLostStoreOpenNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Apply("policy.yaml", networkPolicy("web", webFromFriends))
		address := applyBackend(n, "web", 8080).Await(node.Ready).Status.PodIP + ":8080"
		friend, stranger := ways(networkOf(n.ApplyPod("friend", waiter, asApp("friend"))), address), way{networkOf(n.ApplyPod("stranger", waiter)), address}
		n.Apply("policy.yaml", networkPolicy("web", `podSelector: {}, ingres: []`))
		node.Await(n, "/api/v1/events", "the file to be refused", func(events []*v1.Event) bool {
			return slices.ContainsFunc(events, func(e *v1.Event) bool { return strings.Contains(e.Message, "ingres") })
		})
		expectWays(t, n, friend, stranger)

		n.StopAgent()
		copies, err := filepath.Glob(filepath.Join(n.StateDir, "store", "*"))
		must(t, err)
		for _, path := range copies {
			must(t, os.WriteFile(path, []byte("damaged"), 0o600))
		}
		n.StartAgent()
		late := n.ApplyPod("late", waiter)
		late.AwaitEvent("FailedCreatePodSandBox", "saved policies are lost")
		expectWays(t, n, friend, stranger)

		n.Apply("policy.yaml", networkPolicy("web", webFromFriends))
		expectWays(t, n, friend, stranger, way{networkOf(late), address})
	})
}

func TestOnTheUsersCNISelectedPodsWaitUntilItIsSaidToEnforce(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		conf := n.WriteFile("cni/own.conf", fmt.Sprintf(`{"cniVersion": "0.4.0", "name": "own", "type": "ptp",
			"ipam": {"type": "host-local", "dataDir": %q, "subnet": "10.99.0.0/24"}}`, filepath.Join(n.Dir, "leases")))
		n.Flags = append(n.Flags, "--cni-conf-dir", filepath.Dir(conf))
		n.StartAgent()
		early := n.ApplyPod("early", waiter, asApp("web"))
		early.Await(node.Ready)
		node.Send[json.RawMessage](n, http.MethodPost, "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies", networkPolicy("closed", webFromFriends), http.StatusCreated)
		early.AwaitEvent("NotEnforced", "NetworkPolicy closed cannot be enforced")
		n.AwaitEvent("closed", "NotEnforced", "--cni-enforces-policy")

		late := n.ApplyPod("late", waiter, asApp("web"))
		late.Await(node.Pending, node.Condition{What: "told why it waits", Holds: func(pod *v1.Pod) bool {
			return strings.Contains(pod.Status.Message, "NetworkPolicy closed selects this pod")
		}})
		n.ApplyPod("unselected", waiter).Await(node.Ready)
		if marks := late.Timeline(); len(marks) > 0 {
			t.Errorf("the selected pod has run:\n%s", marks)
		}

		n.StopAgent()
		n.Flags = append(n.Flags, "--cni-enforces-policy")
		n.StartAgent()
		late.Await(node.Ready)
	}, node.Stopped)
}
