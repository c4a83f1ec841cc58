//go:build privileged

package e2e

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/names"
	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// applyService declares a Service for the pods labelled app=web, and returns it once it has its address.
func applyService(n *node.Node, name, spec string) (served *v1.Service) {
	n.Apply("service-"+name+".yaml", fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: web}, %s}}`, name, spec))
	node.Await(n, "/api/v1/services", "Service "+name, func(services []*v1.Service) bool {
		for _, service := range services {
			if service.Name == name && service.Spec.ClusterIP != "" {
				served = service
			}
		}
		return served != nil
	})
	// The address is stored with the Service. Its rules follow, and its Endpoints come after those.
	node.Await(n, "/api/v1/endpoints", "the Endpoints of "+name, func(all []*v1.Endpoints) bool {
		return slices.ContainsFunc(all, func(e *v1.Endpoints) bool { return e.Name == name })
	})
	return served
}

// applyBackend starts a pod that answers with its name, and is ready unless its switch "sick" is on.
func applyBackend(n *node.Node, name string, port int, edits ...func(*v1.Pod)) *node.Pod {
	return n.ApplyPod(name, fmt.Sprintf(`
		containers:
		- name: %s
		  args: [http=%[2]d, udp=53, linger=1s, wait]
		  ports: [{name: http, containerPort: %[2]d}]
		  readinessProbe: {httpGet: {port: http, path: /unless/sick}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 30}`, name, port),
		append(edits, func(pod *v1.Pod) { pod.Labels = map[string]string{"app": "web"} })...)
}

// ask returns the name of the container that answers a new connection.
func ask(address string) (string, error) {
	client := http.Client{Timeout: testhost.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + address)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	name, _, _ := strings.Cut(string(page), "\n")
	return name, err
}

// awaitAnswerers waits until 40 connections are all answered, and by just these containers.
func awaitAnswerers(n *node.Node, address string, want ...string) {
	n.Eventually(func() error {
		answerers := map[string]bool{}
		for range 40 {
			name, err := ask(address)
			if err != nil {
				return err
			}
			answerers[name] = true
		}
		if got := slices.Sorted(maps.Keys(answerers)); !slices.Equal(got, want) {
			return fmt.Errorf("%s is answered by %v, not %v", address, got, want)
		}
		return nil
	})
}

func shell(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func TestServiceAnswersPodsTheHostAndOutsideWhileTheAgentIsDown(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		shell(t, `ip netns add outside
			ip link add outside type veth peer name eth0 netns outside
			ip link set outside master uplink up
			ip -n outside address add 192.0.2.9/24 dev eth0
			ip -n outside link set eth0 up
			nft 'add table ip theirs; add chain ip theirs kept'`)
		one := applyBackend(n, "one", 8080)
		client := n.ApplyPod("other/client", waiter)
		one.Await(node.Ready)
		client.Await(node.Ready)
		web := applyService(n, "web", `type: LoadBalancer, ports: [{port: 80, targetPort: http}]`)
		awaitAnswerers(n, web.Spec.ClusterIP, "one")
		web = awaitService(n, "given its address on the node", func(s *v1.Service) bool { return len(s.Status.LoadBalancer.Ingress) > 0 })
		if ingress := web.Status.LoadBalancer.Ingress; len(ingress) != 1 || ingress[0].IP != testhost.NodeIP {
			t.Errorf("the LoadBalancer is at %v", ingress)
		}

		answered := func(who, page string) {
			t.Helper()
			if !strings.HasPrefix(page, "one\n") {
				t.Errorf("%s got %q", who, page)
			}
		}
		answered("the pod itself", one.Exec("one", "wget -qO- http://web"))
		answered("the pod itself, by node port", one.Exec("one", fmt.Sprint("wget -qO- http://", testhost.NodeIP, ":", web.Spec.Ports[0].NodePort)))
		for _, name := range []string{"web.default", "web.default.svc", "web.default.svc.cluster.local"} {
			answered("another namespace", client.Exec("main", "wget -qO- http://"+name))
		}
		clientPID := client.PID("main")
		n.KillAgent()
		answered("a pod without the agent", shell(t, fmt.Sprintf("nsenter -a -t %d wget -qO- http://web.default", clientPID)))
		for _, address := range []string{testhost.NodeIP, fmt.Sprint(testhost.NodeIP, ":", web.Spec.Ports[0].NodePort)} {
			awaitAnswerers(n, address, "one")
			answered("outside", shell(t, "ip netns exec outside busybox wget -qO- http://"+address))
		}
		shell(t, "ip route del default")
		awaitAnswerers(n, web.Spec.ClusterIP, "one")

		n.StartAgent()
		if again := node.Get[v1.Service](n, "/api/v1/namespaces/default/services/web"); again.Spec.ClusterIP != web.Spec.ClusterIP || again.Spec.Ports[0] != web.Spec.Ports[0] {
			t.Errorf("the Service was %+v, and is %+v", web.Spec, again.Spec)
		}
		n.Remove("service-web.yaml")
		n.Eventually(func() error {
			left := shell(t, "nft list ruleset 2>&1")
			if !strings.Contains(left, "theirs") || strings.Contains(left, web.Spec.ClusterIP) {
				return fmt.Errorf("after the Service has gone there is:\n%s", left)
			}
			return nil
		})
		names.Await(n, nameServer, "web.default.svc.cluster.local A", "NXDOMAIN")
	})
}

func TestOnlyReadyPodsGetAServicesTraffic(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := applyService(n, "web", `ports: [{port: 80, targetPort: http}]`).Spec.ClusterIP
		if _, err := ask(web); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a Service without pods gives %v", err)
		}
		one, two := applyBackend(n, "one", 8080), applyBackend(n, "two", 9090)
		awaitAnswerers(n, web, "one", "two")

		sticky := applyService(n, "sticky", `sessionAffinity: ClientIP, ports: [{port: 80, targetPort: http}]`).Spec.ClusterIP
		chosen, err := ask(sticky)
		must(t, err)
		applyService(n, "unrelated", `ports: [{port: 80}]`)
		for range 20 {
			if name, err := ask(sticky); name != chosen {
				t.Fatalf("a client of %s was sent to %q: %v", chosen, name, err)
			}
		}

		two.Switch("sick", true)
		awaitAnswerers(n, web, "one")
		two.Switch("sick", false)
		awaitAnswerers(n, web, "one", "two")

		one.Remove()
		one.AwaitMarks("one SIGTERM")
		for range 40 {
			if name, err := ask(web); name != "two" {
				t.Fatalf("after SIGTERM a request went to %q: %v", name, err)
			}
		}
		shell(t, "nft delete table ip minilet-services")
		n.Eventually(func() error {
			return exec.CommandContext(t.Context(), "nft", "list", "table", "ip", "minilet-services").Run()
		})
		awaitAnswerers(n, web, "two")
	})
}

func TestPodOnTheHostsNetworkGetsReadyOnItsLoadBalancersPort(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := applyService(n, "web", `type: LoadBalancer, ports: [{port: 8080}]`)
		applyBackend(n, "one", 8080, func(pod *v1.Pod) { pod.Spec.HostNetwork = true }).Await(node.Ready)
		for _, address := range []string{testhost.NodeIP, web.Spec.ClusterIP} {
			awaitAnswerers(n, address+":8080", "one")
		}
	})
}

func TestPodOnTheHostsNetworkGetsItsPreStopHookOnItsLoadBalancersPort(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := applyService(n, "web", `type: LoadBalancer, ports: [{port: 8080}]`)
		pod := n.ApplyPod("one", `
			hostNetwork: true
			terminationGracePeriodSeconds: 600
			containers: [{name: one, args: [http=8080, await=leave], lifecycle: {preStop: {httpGet: {port: 8080, path: /delay/10m}}}}]`,
			func(pod *v1.Pod) { pod.Labels = map[string]string{"app": "web"} })
		awaitAnswerers(n, web.Spec.ClusterIP+":8080", "one")
		pod.Remove()
		n.Eventually(func() error {
			if name, err := ask(web.Spec.ClusterIP + ":8080"); err == nil {
				return fmt.Errorf("%s still answers for the Service", name)
			}
			return nil
		})
		awaitAnswerers(n, testhost.NodeIP+":8080", "one")
		pod.Switch("leave", true)
		pod.AwaitGone()
	})
}

// A stop of all pods and an emptied kernel stand in for the reboot.
func TestServiceIsThereBeforeTheFirstPodAfterAReboot(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		before := applyService(n, "web", `ports: [{port: 80, targetPort: http}]`).Spec.ClusterIP
		one := applyBackend(n, "one", 8080, func(pod *v1.Pod) {
			pod.Spec.InitContainers = []v1.Container{{Name: "look", Image: testhost.Image, Command: []string{"nslookup", "-type=a", "web.default.svc.cluster.local"}}}
		})
		awaitAnswerers(n, before, "one")
		n.StopAgent()
		shell(t, "nft flush ruleset; ip route del 10.86.0.0/16")

		n.StartAgent()
		awaitAnswerers(n, before, "one")
		if look := one.Await(node.Ready).Status.InitContainerStatuses[0]; look.RestartCount != 1 || !strings.Contains(one.Logs("look"), "Address: "+before+"\n") {
			t.Errorf("the init container did not find the Service at once: %+v", look)
		}
	}, node.Flags("--stop-pods-on-exit"))
}

func TestUDPClientMovesOnWhenItsPodLeaves(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		dns := applyService(n, "dns", `ports: [{port: 53, protocol: UDP}]`)
		one := applyBackend(n, "one", 80)
		flow, err := net.Dial("udp", dns.Spec.ClusterIP+":53")
		must(t, err)
		defer flow.Close()
		awaitAnswer := func(want string) {
			n.Eventually(func() error {
				answer := make([]byte, 64)
				_, writeErr := flow.Write([]byte("?"))
				deadlineErr := flow.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
				length, readErr := flow.Read(answer)
				if string(answer[:length]) != want {
					return fmt.Errorf("the answer is %q, not %s: %w", answer[:length], want, errors.Join(writeErr, deadlineErr, readErr))
				}
				return nil
			})
		}
		awaitAnswer("one")
		applyBackend(n, "two", 80).Await(node.Ready)
		one.Switch("sick", true)
		awaitAnswer("two")
	})
}

func TestHeadlessServiceNamesItsReadyPods(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applyService(n, "db", `clusterIP: None`)
		client := n.ApplyPod("client", waiter)
		client.Await(node.Ready)
		member := applyBackend(n, "member", 80, func(pod *v1.Pod) { pod.Spec.Hostname, pod.Spec.Subdomain = "db-0", "db" })
		resolves := func(want bool) {
			n.Eventually(func() error {
				script := "wget -qO- http://db && wget -qO- http://db-0.db && wget -qO- http://db-0.db.default.svc.cluster.local"
				if !want {
					script = "nslookup db.default.svc.cluster.local | grep NXDOMAIN && nslookup db-0.db.default.svc.cluster.local | grep NXDOMAIN"
				}
				if result := n.Try("", "exec", "client", "--", "sh", "-c", script); result.Code != 0 {
					return fmt.Errorf("%s: %+v", script, result)
				}
				return nil
			})
		}
		member.Await(node.Ready)
		resolves(true)
		member.Switch("sick", true)
		resolves(false)
	})
}

func TestNoRequestFailsThroughUpdatesARollbackAndAnAgentRestart(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		deploy := func(version, probePath string) {
			n.Apply("web.yaml", fmt.Sprintf(`
				apiVersion: apps/v1
				kind: Deployment
				metadata: {name: web}
				spec:
				  replicas: 3
				  progressDeadlineSeconds: 3
				  selector: {matchLabels: {app: web}}
				  template:
				    metadata: {labels: {app: web}}
				    spec:
				      containers:
				      - name: main
				        image: %s
				        command: [/testapp, %s, http=80, linger=2s, wait]
				        readinessProbe: {httpGet: {port: 80, path: %s}, periodSeconds: 1, timeoutSeconds: 30}`, testhost.Image, version, probePath))
		}
		settled := func(version string) {
			node.Await(n, "/api/v1/pods", "three ready pods of "+version, func(pods []*v1.Pod) bool {
				return len(pods) == 3 && !slices.ContainsFunc(pods, func(pod *v1.Pod) bool {
					return pod.Spec.Containers[0].Command[1] != version || !node.Ready.Holds(pod)
				})
			})
		}
		address := applyService(n, "web", `ports: [{port: 80}]`).Spec.ClusterIP
		deploy("v1", "/")
		settled("v1")
		awaitAnswerers(n, address, "v1")

		stop, done := make(chan struct{}), make(chan map[string]int)
		go func() { done <- steadyLoad(address, stop) }()
		deploy("v2", "/")
		settled("v2")
		deploy("bad", "/status/500")
		n.Minilet("wait", "deployment/web", "--for=condition=Progressing=false", "--timeout=90s")
		deploy("v2", "/")
		settled("v2")
		deploy("v3", "/")
		node.Await(n, "/api/v1/pods", "the rollout to be under way", func(pods []*v1.Pod) bool { return slices.ContainsFunc(pods, node.Terminating.Holds) })
		n.KillAgent()
		n.StartAgent()
		settled("v3")
		close(stop)
		if answers := <-done; !slices.Equal(slices.Sorted(maps.Keys(answers)), []string{"v1", "v2", "v3"}) {
			t.Errorf("the requests ended as %v", answers)
		}
	})
}

// steadyLoad sends 100 requests a second, each on a new connection, and counts the answers and the errors.
func steadyLoad(address string, stop <-chan struct{}) map[string]int {
	const most = 30000
	outcomes := map[string]int{}
	pace := time.Tick(10 * time.Millisecond)
	for range most {
		name, err := ask(address)
		if err != nil {
			name = err.Error()
		}
		outcomes[name]++
		select {
		case <-stop:
			return outcomes
		case <-pace:
		}
	}
	return outcomes
}
