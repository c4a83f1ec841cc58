//go:build privileged

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/names"
	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

const (
	nameServer = "10.86.0.10:53"
	apiName    = "kubernetes.default.svc.cluster.local A"
)

// resolving is a script that succeeds if a name leads the C library to an address. That must refuse port 1.
func resolving(name, address string) string {
	return fmt.Sprintf(`wget -O- http://%s:1 2>&1 | grep -qF -e '(%s:1)' -e '([%[2]s]:1)'`, name, address)
}

func awaitNameServer(pod *node.Pod, address string) {
	awaitInside(pod, "main", fmt.Sprintf(`[ "$(grep nameserver /etc/resolv.conf)" = 'nameserver %s' ]`, address))
}

func TestPodsAndTheHostAskTheNameServerAndTheLANCannot(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		shell(t, addNeighbour)
		names.StartResolver(t, "127.0.0.53", "127.0.0.81")
		names.StartResolver(t, "127.0.0.54", "127.0.0.82")
		n.Flags = append(n.Flags, "--metrics-listen="+metricsAddress,
			"--resolv-conf="+n.WriteFile("resolv.conf", "nameserver 10.86.0.10\nnameserver 127.0.0.52\nnameserver 127.0.0.53\nsearch outside.test\n"))
		n.StartAgent()
		n.Apply("alias.yaml", `{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: db.outside.test}}`)
		pod := n.ApplyPod("pod", waiter)
		onHost := n.ApplyPod("on-host", "hostNetwork: true\ndnsPolicy: ClusterFirstWithHostNet\n"+waiter)
		for _, client := range []*node.Pod{pod, onHost} {
			client.Await(node.Ready)
			expectInside(t, client, "main", answers{
				"cat /etc/resolv.conf": "search default.svc.cluster.local svc.cluster.local cluster.local outside.test nameserver 10.86.0.10 options ndots:5",
			})
			for name, address := range map[string]string{"kubernetes": "10.86.0.1", "kube-dns.kube-system": "10.86.0.10", "alias": "127.0.0.81", "nas": "127.0.0.81"} {
				awaitInside(client, "main", resolving(name, address))
			}
		}
		expectInside(t, pod, "main", answers{"grep -c svc /etc/hosts": "0"})

		n.WriteFile("resolv.conf", "nameserver 127.0.0.54\n")
		names.Await(n, nameServer, "nas.outside.test A", "NOERROR, A 127.0.0.82")
		awaitMetrics(n, "/metrics", `minilet_dns_responses_total\{rcode="NOERROR",source="upstream"\} [1-9]`, `minilet_dns_upstream_failures_total [1-9]`)
		expectNoLookupFails(t, func() {
			n.KillAgent()
			n.StartAgent()
			n.Minilet("delete", "service/kube-dns", "-n", "kube-system")
			applyService(n, "later", "ports: [{port: 80}]")
		})

		// A host port is served on every local address, and the name server's is one.
		n.ApplyPod("pihole", `containers: [{name: main, args: [udp=53, http=53, wait], ports: [
			{containerPort: 53, hostPort: 53, protocol: UDP}, {containerPort: 53, hostPort: 53}]}]`).Await(node.Ready)
		n.Apply("balancer.yaml", `{apiVersion: v1, kind: Service, metadata: {name: balancer}, spec: {type: LoadBalancer, selector: {app: none}, ports: [{port: 53, protocol: UDP}]}}`)
		_, port, _ := strings.Cut(strings.Fields(shell(t, "ss -Hlnu src 10.86.0.10"))[3], ":")
		for _, firewall := range []string{"true", reloadFirewall} {
			shell(t, firewall)
			n.Eventually(func() error { return fetch(t, "--net=/run/netns/outside", testhost.NodeIP+":53") })
			names.Await(n, nameServer, apiName, "NOERROR, A 10.86.0.1")
			awaitInside(pod, "main", resolving("kubernetes", "10.86.0.1"))
			expectSilenceFromOutside(t, nameServer, "10.86.0.10:"+port, testhost.NodeIP+":"+port)
		}
	}, node.Stopped)
}

// expectNoLookupFails keeps asking on one UDP flow, and never twice, while something happens.
func expectNoLookupFails(t *testing.T, happen func()) {
	conn, err := dns.Dial("udp", nameServer)
	must(t, err)
	defer conn.Close()
	flow := func() string { return shell(t, "ss -Hlnu src 10.86.0.10 | awk '{print $4}'") }
	before, over := flow(), make(chan struct{})
	var asking sync.WaitGroup
	asking.Go(func() {
		for client := (dns.Client{Timeout: testhost.Patience}); ; {
			if response, _, err := client.ExchangeWithConn(names.Query(apiName), conn); err != nil || len(response.Answer) != 1 {
				t.Errorf("a lookup has failed: %v, %v", err, response)
				return
			}
			select {
			case <-over:
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	})
	defer asking.Wait()
	defer close(over)
	if happen(); flow() != before {
		t.Errorf("the name server's socket was %s, and is %s", before, flow())
	}
}

func expectSilenceFromOutside(t *testing.T, servers ...string) {
	var asking sync.WaitGroup
	defer asking.Wait()
	for _, server := range servers {
		address, port, _ := strings.Cut(server, ":")
		for _, script := range []string{
			"timeout 1 busybox nslookup -type=a kubernetes.default.svc.cluster.local " + server + " | grep '^Address: 10.86.0.1$'",
			"busybox nc -w1 " + address + " " + port + " -e true",
		} {
			asking.Go(func() {
				if exec.CommandContext(t.Context(), "ip", "netns", "exec", "outside", "sh", "-c", script).Run() == nil {
					t.Errorf("a neighbour succeeds with: %s", script)
				}
			})
		}
	}
}

// The pods are on a CNI of the user's, and a resolver of the host's has port 53 of every address.
func TestPodsFollowTheServiceKubeDNS(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names.StartResolver(t, "0.0.0.0", "127.0.0.81")
		cni := n.WriteFile("cni/10-own.conflist", `{"cniVersion": "0.4.0", "name": "own", "plugins": [
			{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.55.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`)
		n.Flags = append(n.Flags, "--cni-conf-dir="+filepath.Dir(cni), "--resolv-conf="+n.WriteFile("resolv.conf", "nameserver "+testhost.NodeIP))
		n.StartAgent()
		pod := n.ApplyPod("pod", waiter)
		pod.Await(node.Ready)
		servedAt := func(address string) {
			awaitNameServer(pod, address)
			awaitInside(pod, "main", resolving("kube-dns.kube-system", address))
			awaitInside(pod, "main", resolving("nas.outside.test", "127.0.0.81"))
		}
		declare := func(spec string) {
			n.Apply("dns.yaml", `{apiVersion: v1, kind: Service, metadata: {name: kube-dns, namespace: kube-system}, spec: {`+spec+`}}`)
		}
		awaitOwner := func(what string, holds func(*v1.Service) bool) {
			node.Await(n, "/api/v1/namespaces/kube-system/services", what, func(all []*v1.Service) bool { return slices.ContainsFunc(all, holds) })
		}
		servedAt("10.86.0.10")

		declare("selector: {app: coredns}, ports: [{port: 53, protocol: UDP}]")
		awaitOwner("the user's Service, at the same address", func(s *v1.Service) bool { return len(s.Spec.Selector) > 0 && s.Spec.ClusterIP == "10.86.0.10" })
		declare("clusterIP: None")
		n.AwaitEvent("kube-dns", "NotServed", "Pods get the host's resolvers")
		awaitNameServer(pod, testhost.NodeIP)
		declare("clusterIP: 10.86.0.53, ports: [{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53}]")
		servedAt("10.86.0.53")

		n.Remove("dns.yaml")
		awaitOwner("minilet's own Service", func(s *v1.Service) bool { return s.Labels["k8s-app"] == "kube-dns" })
		n.KillAgent()
		n.StartAgent()
		applyService(n, "later", "ports: [{port: 80}]")
		servedAt("10.86.0.53")

		n.StopAgent()
		n.Flags = append(n.Flags, "--service-cidr=10.99.0.0/24")
		n.StartAgent()
		servedAt("10.99.0.10")
	}, node.Stopped)
}
