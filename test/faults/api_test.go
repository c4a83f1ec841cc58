//go:build privileged

package faults

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// api writes to one namespace as the administrator, on the node's socket.
type api struct {
	t         *testing.T
	n         *node.Node
	client    *http.Client
	namespace string
}

func socketClient(n *node.Node) *http.Client {
	return &http.Client{Timeout: testhost.Patience, Transport: &http.Transport{
		DisableKeepAlives: true, // The agent may be another one by the next request.
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", n.Socket())
		},
	}}
}

func newNamespace(t *testing.T, n *node.Node, name string) api {
	t.Helper()
	node.Send[v1.Namespace](n, http.MethodPost, "/api/v1/namespaces", "{apiVersion: v1, kind: Namespace, metadata: {name: "+name+"}}", http.StatusCreated)
	return api{t, n, socketClient(n), name}
}

// removeNamespace does not wait for the pods to go.
func (a api) removeNamespace() {
	a.t.Helper()
	a.expectSuccess(a.send(http.MethodDelete, "/api/v1/namespaces/"+a.namespace, ""))
}

// A kind is one of the API's, in a namespace.
type kind struct{ apiVersion, name, resource string }

var (
	podKind         = kind{"v1", "Pod", "pods"}
	configMapKind   = kind{"v1", "ConfigMap", "configmaps"}
	secretKind      = kind{"v1", "Secret", "secrets"}
	serviceKind     = kind{"v1", "Service", "services"}
	accountKind     = kind{"v1", "ServiceAccount", "serviceaccounts"}
	deploymentKind  = kind{"apps/v1", "Deployment", "deployments"}
	statefulSetKind = kind{"apps/v1", "StatefulSet", "statefulsets"}
	daemonSetKind   = kind{"apps/v1", "DaemonSet", "daemonsets"}
	autoscalerKind  = kind{"autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"}
	jobKind         = kind{"batch/v1", "Job", "jobs"}
	cronJobKind     = kind{"batch/v1", "CronJob", "cronjobs"}
	ingressKind     = kind{"networking.k8s.io/v1", "Ingress", "ingresses"}
	policyKind      = kind{"networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"}
	bindingKind     = kind{"rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"}
)

// path is that of the collection if name is empty.
func (a api) path(k kind, name string) string {
	root := "/apis/"
	if k.apiVersion == "v1" {
		root = "/api/"
	}
	return strings.TrimSuffix(root+k.apiVersion+"/namespaces/"+a.namespace+"/"+k.resource+"/"+name, "/")
}

// An answer with the status 0 has not come.
type answer struct {
	status int
	body   string
}

func (a answer) acknowledged() bool { return a.status/100 == 2 }

var lineBreaks = regexp.MustCompile(`\n\t*`)

func (a api) send(method, path, body string) answer {
	request, err := http.NewRequest(method, "http://minilet"+path, strings.NewReader(lineBreaks.ReplaceAllString(body, " ")))
	if err != nil {
		return answer{body: err.Error()}
	}
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/apply-patch+yaml")
	}
	return roundTrip(a.client, request)
}

func roundTrip(client *http.Client, request *http.Request) answer {
	response, err := client.Do(request)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{body: err.Error()}
	}
	return answer{response.StatusCode, string(body)}
}

// tryApply takes the entries of flow mappings: more of the object's metadata, and all that follows that.
func (a api) tryApply(k kind, name, metadata, rest string) answer {
	return a.send(http.MethodPatch, a.path(k, name)+"?fieldManager=faults&force=true",
		fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, %s}, %s}", k.apiVersion, k.name, name, metadata, rest))
}

func (a api) apply(k kind, name, spec string) {
	a.t.Helper()
	a.expectSuccess(a.tryApply(k, name, "", "spec: {"+spec+"}"))
}

// remove passes over an object that is not there.
func (a api) remove(k kind, name string) {
	a.t.Helper()
	if got := a.send(http.MethodDelete, a.path(k, name), ""); got.status != http.StatusNotFound {
		a.expectSuccess(got)
	}
}

// resize is for a pod whose container is main.
func (a api) resize(pod string, mebibytes int) {
	a.t.Helper()
	node.Send[v1.Pod](a.n, http.MethodPatch, a.path(podKind, pod)+"/resize",
		fmt.Sprintf("{spec: {containers: [{name: main, resources: {requests: {memory: %dMi}, limits: {memory: %[1]dMi}}}]}}", mebibytes), http.StatusOK)
}

// debug adds an ephemeral container with the entries given.
func (a api) debug(pod, container string) {
	a.t.Helper()
	node.Send[v1.Pod](a.n, http.MethodPatch, a.path(podKind, pod)+"/ephemeralcontainers",
		fmt.Sprintf("{spec: {ephemeralContainers: [{image: %q, %s}]}}", testhost.Image, container), http.StatusOK)
}

func (a api) expectSuccess(got answer) {
	a.t.Helper()
	if !got.acknowledged() {
		a.t.Fatalf("the API answers %d: %s", got.status, got.body)
	}
}

// timeline is shared by all containers from podSpec.
func (a api) timeline() node.Timeline { return a.n.Pod(a.namespace + "/all").Timeline() }

// podSpec has the entries of a spec whose one container runs a script, with no double quote in it, and has the entries given.
func (a api) podSpec(script, container string) string {
	mounts := "{name: timeline, mountPath: /timeline}"
	if strings.Contains(script, "/data/") {
		mounts += ", {name: data, mountPath: /data}"
	}
	return fmt.Sprintf(`terminationGracePeriodSeconds: 2, volumes: [{name: timeline, hostPath: {path: %s}}],
		containers: [{name: main, image: %q, command: [sh, -ec, "%s"], volumeMounts: [%s], %s}]`,
		a.n.Pod(a.namespace+"/all").Dir(), testhost.Image, script, mounts, container)
}

// selecting has a workload's selector and template, whose pods have the label app and any others given.
func selecting(app, labels, podSpec string) string {
	return fmt.Sprintf("selector: {matchLabels: {app: %s}}, template: {metadata: {labels: {app: %[1]s, %s}}, spec: {%s}}", app, labels, podSpec)
}

func ingressTo(service string) string {
	return fmt.Sprintf("rules: [{host: %s.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: %[1]s, port: {number: 80}}}}]}}]", service)
}

const claimTemplate = "volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Mi}}}}]"
