package kubeadm

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// The node and the cluster each have a Service default/web, and each serves its own word.
const (
	server = `image: '` + testhost.Image + `', imagePullPolicy: Never, command: [sh, -ec, 'echo %s >/tmp/index.html; exec httpd -f -p 8080 -h /tmp']`

	ownApplication = `
		apiVersion: apps/v1
		kind: Deployment
		metadata: {name: own}
		spec:
		  selector: {matchLabels: {app: own}}
		  template:
		    metadata: {labels: {app: own}}
		    spec: {terminationGracePeriodSeconds: 1, containers: [{name: main, ` + server + `}]}
		---
		apiVersion: v1
		kind: Service
		metadata: {name: web}
		spec: {type: NodePort, selector: {app: own}, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]}
		---
		apiVersion: networking.k8s.io/v1
		kind: Ingress
		metadata: {name: web}
		spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}`
	clusterPod = `{apiVersion: v1, kind: Pod, metadata: {name: theirs, labels: {app: theirs}},
		spec: {terminationGracePeriodSeconds: 1, containers: [{name: main, ` + server + `}]}}`
	clusterService = `{apiVersion: v1, kind: Service, metadata: {name: web},
		spec: {type: NodePort, selector: {app: theirs}, ports: [{port: 80, targetPort: 8080, nodePort: 30081}]}}`
)

// Story is a node with an application of its own, beside a cluster.
type Story struct {
	// Arguments are those that kubeadm has printed after "kubeadm join": the address, --token, the token, the hash's flag and the hash.
	Arguments []string

	t     *testing.T
	node  *node.Node
	admin admin
}

// Begin takes the folder of a ControlPlane that has started, and starts the node's application.
func Begin(t *testing.T, n *node.Node, dir string) *Story {
	t.Helper()
	cluster, err := newAdmin(filepath.Join(dir, adminFile))
	if err != nil {
		t.Fatal(err)
	}
	s := &Story{strings.Fields(n.ReadFile(filepath.Join(dir, commandFile)))[2:], t, n, cluster}
	t.Cleanup(s.reportFailure)
	n.Apply("own.yaml", fmt.Sprintf(ownApplication, "own"))
	n.AddImage(filepath.Join(dir, proxyArchive))
	n.AddImage(filepath.Join(dir, dnsArchive))
	return s
}

func (s *Story) reportFailure() {
	if !s.t.Failed() {
		return
	}
	logs, _ := filepath.Glob(s.node.LogDir + "/kube-system_*/*/*.log")
	for _, log := range logs {
		s.t.Logf("%s ends:\n%s", log, testhost.Tail(log, 15))
	}
}

// Send calls the cluster's API as its administrator, until that works.
func (s *Story) Send(method, path, body string) (answer string) {
	s.t.Helper()
	s.node.Eventually(func() (err error) {
		answer, err = s.admin.send(context.Background(), method, path, body)
		return err
	})
	return answer
}

// Await reads a path of the cluster's API until its object is as wanted.
func Await[T any](s *Story, path string, holds func(T) bool) (object T) {
	s.t.Helper()
	s.node.Eventually(func() error {
		var read T
		answer, err := s.admin.send(context.Background(), http.MethodGet, path, "")
		if err == nil && (json.Unmarshal([]byte(answer), &read) != nil || !holds(read)) {
			err = fmt.Errorf("%s is not as expected; it ends %s", path, answer[max(0, len(answer)-2500):])
		}
		object = read
		return err
	})
	return object
}

// ExpectOwnApplication waits for its pod to be in a range, reaches it in every way, and returns it.
func (s *Story) ExpectOwnApplication(podRange string) (pod *v1.Pod) {
	s.t.Helper()
	node.Await(s.node, "/api/v1/namespaces/default/pods", "the node's own pod in "+podRange, func(pods []*v1.Pod) bool {
		i := slices.IndexFunc(pods, func(p *v1.Pod) bool {
			ip, _ := netip.ParseAddr(p.Status.PodIP)
			return p.Labels["app"] == "own" && serving(*p) && netip.MustParsePrefix(podRange).Contains(ip)
		})
		if i >= 0 {
			pod = pods[i]
		}
		return i >= 0
	})
	s.awaitFrom(pod.Name, "timeout 10 wget -qO- http://web.default.svc.cluster.local", "own")
	s.node.AwaitPage("http://"+pod.Status.HostIP+":30080", "own")
	s.node.AwaitPage("http://"+pod.Status.HostIP, "own")
	return pod
}

// ExpectClusterToWork is for a node that has joined. Its kube-proxy and CoreDNS are the only ones.
func (s *Story) ExpectClusterToWork() {
	s.t.Helper()
	s.Send(http.MethodPost, "/api/v1/namespaces/default/pods", fmt.Sprintf(clusterPod, "theirs"))
	s.Send(http.MethodPost, "/api/v1/namespaces/default/services", clusterService)
	proxy := s.awaitAddOn("kube-proxy", 1)[0]
	s.awaitAddOn("kube-dns", 2) // which needs kube-proxy and its token to reach the API server
	Await(s, "/api/v1/namespaces/default/pods/theirs", serving)
	s.awaitFrom("theirs", "timeout 10 wget -qO- http://web.default.svc."+domain+" && timeout 10 wget -qO- http://web", "theirs\ntheirs")
	s.node.AwaitPage("http://"+proxy.Status.HostIP+":30081", "theirs")
	if log := s.Send(http.MethodGet, "/api/v1/namespaces/kube-system/pods/"+proxy.Name+"/log", ""); !strings.Contains(log, "Using iptables Proxier") {
		s.t.Errorf("through the API server, kube-proxy's log is:\n%s", log)
	}
}

func (s *Story) awaitAddOn(name string, count int) []v1.Pod {
	s.t.Helper()
	return Await(s, "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app="+name, func(list v1.PodList) bool {
		return len(list.Items) == count && !slices.ContainsFunc(list.Items, func(pod v1.Pod) bool { return !serving(pod) })
	}).Items
}

func (s *Story) awaitFrom(pod, script, want string) {
	s.t.Helper()
	s.node.Eventually(func() error {
		if got := s.node.Try("", "exec", pod, "--", "sh", "-c", script); strings.TrimSpace(got.Stdout) != want {
			return fmt.Errorf("in %s, %s gives %+v", pod, script, got)
		}
		return nil
	})
}

// Containers lists the IDs of all that run on the node.
func (s *Story) Containers() (ids []string) {
	for _, pod := range s.node.Pods() {
		for _, c := range pod.Status.ContainerStatuses {
			ids = append(ids, c.ContainerID)
		}
	}
	slices.Sort(ids)
	return ids
}

// ExpectTokenNowhere looks for the token's secret in texts, and in the node's state.
func (s *Story) ExpectTokenNowhere(texts ...string) {
	s.t.Helper()
	_, secret, _ := strings.Cut(s.Arguments[2], ".")
	if i := slices.IndexFunc(texts, func(text string) bool { return strings.Contains(text, secret) }); i >= 0 {
		s.t.Errorf("the token is in text %d", i)
	}
	// A node that is outside has no folders of the cluster, so grep's status says nothing. It counts the matches in each file.
	counts, _ := exec.Command("grep", "-rcsF", secret, s.node.StateDir+"/cluster", s.node.StateDir+"/store", s.node.RunDir+"/cluster").Output()
	if clean := strings.Count(string(counts), ":0\n"); clean == 0 || clean != strings.Count(string(counts), "\n") {
		s.t.Errorf("want files without the token, and no others:\n%s", counts)
	}
}

// ExpectOutside asserts that the node has no pod and no file of the cluster.
func (s *Story) ExpectOutside() {
	s.t.Helper()
	node.Await(s.node, "/api/v1/pods", "the cluster's pods to go", func(pods []*v1.Pod) bool {
		return !slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return pod.Labels["app"] != "own" })
	})
	s.node.Eventually(func() error {
		if files, _ := filepath.Glob(s.node.StateDir + "/cluster/*"); len(files) > 0 {
			return fmt.Errorf("the node has %q", files)
		}
		return nil
	})
}

func serving(pod v1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.PodReady && c.Status == v1.ConditionTrue
	})
}
