//go:build cluster

package cluster

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

func TestServiceHasItsAddressAndPortsInTheAnswerToItsRequest(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		const held = " -o jsonpath={.spec.clusterIP}|{.spec.clusterIPs}|{.spec.ipFamilies}|{.spec.ports[0].nodePort}"
		const whole = `^10\.[\d.]+\|\["10\.[\d.]+"\]\|\["IPv4"\]\|3\d{4}$`
		u.kubectl("create service nodeport trial --tcp=80 --node-port=30080 --dry-run=server"+held, whole)
		u.kubectl("create service nodeport named --tcp=80 --node-port=30080"+held, `\|30080$`)
		u.refused("create service nodeport rival --tcp=80 --node-port=30080", `spec.ports\[0\].nodePort: Invalid value: 30080: provided port is already allocated`)
		u.refused("create service clusterip far --tcp=80 --clusterip=192.0.2.77", "not in the valid range")

		file := u.WriteFile("web.yaml", "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, ports: [{port: 80}]}}")
		first := u.kubectl("create -f "+file+held, whole)
		address, _, _ := strings.Cut(first, "|")
		u.refused("create service clusterip twin --tcp=80 --clusterip="+address, "provided IP is already allocated")
		u.refused(`patch service named -p {"spec":{"clusterIP":"`+address+`"}}`, "may not change once set")
		u.StopAgent()
		u.StartAgent()
		for _, update := range []string{"replace -f " + file, "label service web a=b", "apply --server-side -f " + file} {
			if got := u.kubectl(update + held); got != first {
				t.Errorf("after %s the Service has %s, and not %s", update, got, first)
			}
		}
		u.kubectl(`patch service web -p {"spec":{"type":"ClusterIP"}}`+held, `^`+address+`\|.*\|$`)
		u.kubectl(`patch service named -p {"spec":{"type":"ClusterIP"}}`)
		u.kubectl("create service nodeport rival --tcp=80 --node-port=30080")
		u.kubectl("delete service web named rival")
	})
}

func TestWrittenEndpointsLeadToAnotherHost(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		for i, host := range []string{"server", "visitor"} {
			u.succeeds(u.client("sh", "-ec", fmt.Sprintf(`ip netns add %[1]s
				ip link add %[1]s type veth peer name eth0 netns %[1]s
				ip link set %[1]s master uplink up
				ip -n %[1]s address add 192.0.2.%[2]d/24 dev eth0
				ip -n %[1]s link set eth0 up`, host, 8+i)))
		}
		u.WriteFile("site/index.html", "from afar")
		testhost.StartProcess(t, u.Dir+"/httpd.log", "ip", "netns", "exec", "server", "busybox", "httpd", "-f", "-p", "8080", "-h", u.Dir+"/site")
		client := u.ApplyPod("client", "containers: [{name: main, args: [wait]}]")
		client.Await(node.Ready)
		answers := func(from ...string) {
			t.Helper()
			u.Eventually(func() error {
				if page, err := exec.CommandContext(t.Context(), from[0], from[1:]...).CombinedOutput(); !bytes.Equal(page, []byte("from afar")) {
					return fmt.Errorf("%s got %q (%w)", from, page, err)
				}
				return nil
			})
		}
		file := u.WriteFile("far.yaml", `{apiVersion: v1, kind: List, items: [
  {apiVersion: v1, kind: Service, metadata: {name: old}, spec: {type: NodePort, ports: [{port: 80, nodePort: 30080}]}},
  {apiVersion: v1, kind: Endpoints, metadata: {name: old}, subsets: [{addresses: [{ip: 192.0.2.8}], ports: [{port: 8080}]}]},
  {apiVersion: v1, kind: Service, metadata: {name: new}, spec: {sessionAffinity: ClientIP, ports: [{port: 80}]}},
  {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: new-1, labels: {kubernetes.io/service-name: new}},
   addressType: IPv4, endpoints: [{addresses: [192.0.2.8]}], ports: [{port: 8080}]}]}`)
		u.kubectl("apply -f " + file)
		for _, service := range []string{"old", "new"} {
			answers("busybox", "wget", "-qO-", "http://"+u.kubectl("get service -o jsonpath={.spec.clusterIP} "+service))
			answers("nsenter", "-a", "-t", fmt.Sprint(client.PID("main")), "wget", "-qO-", "http://"+service)
		}
		answers("ip", "netns", "exec", "visitor", "busybox", "wget", "-qO-", "http://"+testhost.NodeIP+":30080")
		u.kubectl("get endpointslices -l kubernetes.io/service-name=old", `^old-\w+ +IPv4 +8080 +192\.0\.2\.8 `)
		u.kubectl("delete -f " + file)
		u.succeeds(u.client("sh", "-ec", "for host in server visitor; do ip link delete $host; ip netns delete $host; done"))
	})
}
