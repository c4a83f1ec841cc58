//go:build privileged

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netns"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

const credentialsDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// apiCaller calls the API as a client in a pod would: from its network, and with only what its container has been given.
type apiCaller struct {
	n              *node.Node
	pid            int
	address, token string
	authority      *x509.CertPool
}

func callerIn(n *node.Node, pod *node.Pod) apiCaller {
	pod.Await(node.Ready)
	given := strings.SplitN(pod.Exec("main", `cd `+credentialsDir+`; echo $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT $(cat token) "$(cat ca.crt)"`), " ", 4)
	c := apiCaller{n: n, pid: pod.PID("main"), address: net.JoinHostPort(given[0], given[1]), token: given[2], authority: x509.NewCertPool()}
	c.authority.AppendCertsFromPEM([]byte(given[3]))
	return c
}

func (c apiCaller) dial(ctx context.Context, network, _ string) (conn net.Conn, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good, so that the thread ends here
		var inside netns.NsHandle
		if inside, err = netns.GetFromPid(c.pid); err != nil {
			return
		}
		if err = errors.Join(netns.Set(inside), inside.Close()); err == nil {
			conn, err = new(net.Dialer).DialContext(ctx, network, c.address)
		}
	}()
	<-done
	return conn, err
}

// await waits for a status. A target that is only a path is asked for at the address in the variables.
func (c apiCaller) await(target string, want int) {
	if strings.HasPrefix(target, "/") {
		target = c.address + target
	}
	client := http.Client{Timeout: testhost.Patience / 4, Transport: &http.Transport{
		DialContext: c.dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: c.authority},
	}}
	c.n.Eventually(func() error {
		request, err := http.NewRequest(http.MethodGet, "https://"+target, nil)
		if err != nil {
			return err
		}
		request.Header.Set("Authorization", "Bearer "+c.token)
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		if response.StatusCode != want {
			err = fmt.Errorf("%s: %s, want %d", target, response.Status, want)
		}
		return errors.Join(err, response.Body.Close())
	})
}

func (c apiCaller) with(token string) apiCaller { c.token = token; return c }

const podReader = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: reader}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reader},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: reader}]}`

func TestPodsTokenGrantsItsAccountsRightsForAsLongAsThePodLives(t *testing.T) {
	const pods = "/api/v1/namespaces/default/pods"
	node.Run(t, func(n *node.Node) {
		plainPod := n.ApplyPod("plain", waiter)
		readerPod := n.ApplyPod("reader", waiter, func(pod *v1.Pod) { pod.Spec.ServiceAccountName = "reader" })
		before := readerPod.Await(node.Ready)
		readerPod.AwaitEvent("NoServiceAccountToken", `serviceaccount "reader" not found`)
		n.Apply("account.yaml", podReader)
		readerPod.Exec("main", "until test -s "+credentialsDir+"/token; do sleep 0.1; done")

		plain, reader := callerIn(n, plainPod), callerIn(n, readerPod)
		for _, target := range []string{"/version", "/apis", "kubernetes/api/v1", "kubernetes.default.svc/api", "kubernetes.default.svc.cluster.local/api"} {
			plain.await(target, http.StatusOK)
		}
		for _, path := range []string{pods, pods + "/plain/log", "/api/v1/secrets", "/api/v1/nodes", "/api/v1/namespaces/default/configmaps", "/metrics", "/stats/summary"} {
			plain.await(path, http.StatusForbidden)
		}
		plain.with("").await("/version", http.StatusUnauthorized)
		reader.await(pods, http.StatusOK)
		reader.await("/api/v1/namespaces/default/secrets", http.StatusForbidden)

		n.KillAgent()
		n.StartAgent()
		reader.await(pods, http.StatusOK)
		plain.await("/version", http.StatusOK)
		expectSamePod(t, readerPod, before)

		readerPod.Remove()
		readerPod.AwaitGone()
		plain.with(reader.token).await("/version", http.StatusUnauthorized)
		// grep's status also tells of files that go meanwhile, so a decoy shows that it has searched.
		decoy := n.WriteFile("decoy", plain.token)
		found, _ := exec.CommandContext(t.Context(), "grep", "-rlF", "-e", plain.token, "-e", reader.token, n.Dir).Output()
		if string(found) != decoy+"\n" {
			t.Errorf("the files with a token are %q, want only %s", found, decoy)
		}
	})
}

func TestPodsReachTheAPIAndTheLANDoesNot(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		shell(t, addNeighbour)
		// A host port is served on every local address, and the API's is one.
		web := n.ApplyPod("web", `containers: [{name: main, args: [http=80, wait], ports: [{containerPort: 80, hostPort: 443}]}]`)
		onHost := n.ApplyPod("on-host", waiter, func(pod *v1.Pod) { pod.Spec.HostNetwork = true })
		callers := []apiCaller{callerIn(n, web), callerIn(n, onHost)}
		connects := func(address string, port int) bool {
			return exec.CommandContext(t.Context(), "ip", "netns", "exec", "outside", "busybox", "nc", "-w1", address, fmt.Sprint(port), "-e", "true").Run() == nil
		}
		check := func() {
			for _, caller := range callers {
				caller.await("/version", http.StatusOK)
			}
			n.Eventually(func() error { return fetch(t, "--net=/run/netns/outside", testhost.NodeIP+":443") })
			if !connects(testhost.NodeIP, 443) {
				t.Fatal("the neighbour cannot connect even to a host port")
			}
			if connects("10.86.0.1", 443) || connects("10.86.0.1", 6487) || connects(testhost.NodeIP, 6487) {
				t.Error("a neighbour reaches the API")
			}
		}
		check()
		shell(t, reloadFirewall)
		check()

		n.StopAgent()
		other, err := net.Listen("tcp", ":6487")
		if err != nil {
			t.Fatal(err)
		}
		defer other.Close()
		n.StartAgent()
		callers[0].await("/version", http.StatusOK)

		n.StopAgent()
		n.Minilet(append([]string{"reset"}, n.AgentFlags()...)...)
		if left := shell(t, "ip route show table all"); strings.Contains(left, "10.86.") {
			t.Errorf("after reset there is:\n%s", left)
		}
	})
}

func TestPodGetsTheCredentialsAndServiceLinksThatItAsksFor(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Apply("shop.yaml", `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: shop}, automountServiceAccountToken: false}
---
{apiVersion: v1, kind: Service, metadata: {name: my-db, namespace: shop}, spec: {clusterIP: 10.86.0.9, ports: [{port: 5432}]}}`)
		declining := n.ApplyPod("shop/declining", `
			enableServiceLinks: false
			containers: [{name: main, args: [wait], volumeMounts: [{name: own, mountPath: /own}]}]
			volumes:
			- name: own
			  projected:
			    sources:
			    - serviceAccountToken: {path: api, expirationSeconds: 600}
			    - serviceAccountToken: {path: vault, audience: vault}
			    - configMap: {name: kube-root-ca.crt}`)
		insisting := n.ApplyPod("shop/insisting", `
			automountServiceAccountToken: true
			containers:
			- {name: main, args: [wait], securityContext: {runAsUser: 1000, readOnlyRootFilesystem: true}}
			- {name: covered, args: [wait], volumeMounts: [{name: own, mountPath: /var/run/secrets}]}
			volumes: [{name: own, configMap: {name: kube-root-ca.crt}}]`)
		caller := callerIn(n, insisting)
		declining.Await(node.Ready)

		const links = "echo $KUBERNETES_PORT $MY_DB_SERVICE_HOST $MY_DB_PORT"
		expectInside(t, insisting, "main", answers{links: "tcp://10.86.0.1:443 10.86.0.9 tcp://10.86.0.9:5432", "cat " + credentialsDir + "/namespace": "shop"})
		expectInside(t, insisting, "covered", answers{"ls /var/run/secrets": "ca.crt"})
		expectInside(t, declining, "main", answers{links: "tcp://10.86.0.1:443", "test -e " + credentialsDir + " || echo none": "none"})
		if declining.Exec("main", "cat /own/ca.crt") != insisting.Exec("main", "cat "+credentialsDir+"/ca.crt") {
			t.Error("kube-root-ca.crt holds another certificate")
		}
		caller.await("/version", http.StatusOK)
		caller.with(declining.Exec("main", "cat /own/api")).await("/version", http.StatusOK)
		caller.with(declining.Exec("main", "cat /own/vault")).await("/version", http.StatusUnauthorized)
	})
}

func TestAPIKeepsTheAddressThatRunningPodsKnow(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Apply("api.yaml", `{apiVersion: v1, kind: Service, metadata: {name: kubernetes}, spec: {clusterIP: 10.86.0.7, ports: [{name: https, port: 443}]}}`)
		awaitAPIAt := func(address string) {
			node.Await(n, "/api/v1/namespaces/default/endpoints", "the API to be at "+address, func(all []*v1.Endpoints) bool {
				return len(all) > 0 && all[0].Name == "kubernetes" && all[0].Subsets[0].Addresses[0].IP == address
			})
		}
		awaitAPIAt("10.86.0.7")
		n.Apply("old.yaml", `{apiVersion: v1, kind: Service, metadata: {name: old}, spec: {clusterIP: 10.86.0.1, ports: [{port: 80}]}}`)
		caller := callerIn(n, n.ApplyPod("client", waiter))
		n.StopAgent()
		n.Remove("api.yaml")
		n.StartAgent()
		node.Await(n, "/api/v1/services", "minilet's own Service", func(all []*v1.Service) bool {
			return slices.ContainsFunc(all, func(s *v1.Service) bool { return s.Labels["component"] == "apiserver" })
		})
		n.KillAgent()
		n.StartAgent()
		awaitAPIAt("10.86.0.7")
		caller.await("/version", http.StatusOK)
		if old := node.Get[v1.Service](n, "/api/v1/namespaces/default/services/old"); old.Spec.ClusterIP != "10.86.0.1" {
			t.Errorf("the other Service has the address %q", old.Spec.ClusterIP)
		}
	})
}
