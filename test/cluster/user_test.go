//go:build cluster

package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/minilet/minilet/test/testhost"
)

// user is the cluster's administrator, at work in one namespace.
type user struct {
	*testing.T
	plane     *controlPlane
	namespace string
}

// userOf makes a namespace that is named after the test.
func userOf(t *testing.T, c *controlPlane) user {
	u := user{t, c, strings.ToLower(t.Name()[strings.LastIndex(t.Name(), "/")+1:])}
	u.create("{apiVersion: v1, kind: Namespace, metadata: {name: " + u.namespace + "}}")
	await(u, u.in("serviceaccounts/default"), func(*v1.ServiceAccount) bool { return true })
	t.Cleanup(func() {
		if t.Failed() {
			// Not through u, whose commands end with the test.
			t.Log("\n" + run(t, "kubectl", "--kubeconfig", c.path("admin.conf"), "--cache-dir", c.path("cache"), "-n", u.namespace, "get", "pods,events", "-o", "wide"))
		}
	})
	return u
}

func (u user) command(args ...string) *exec.Cmd {
	own := []string{"--kubeconfig", u.plane.path("admin.conf"), "--cache-dir", u.plane.path("cache"), "--namespace", u.namespace}
	return exec.CommandContext(u.Context(), "kubectl", append(own, args...)...)
}

func (u user) try(stdin string, args ...string) (string, error) {
	command := u.command(args...)
	command.Stdin = strings.NewReader(stdin)
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func (u user) kubectl(args ...string) string {
	u.Helper()
	return u.feed("", args...)
}

func (u user) feed(stdin string, args ...string) string {
	u.Helper()
	output, err := u.try(stdin, args...)
	if err != nil {
		u.Fatal(err)
	}
	return output
}

// expandYAML drops the tabs that indent it in Go. APP stands for the fields of a container that runs /testapp with its args.
var expandYAML = strings.NewReplacer("\t", "", "APP", "name: main, image: '"+testhost.Image+"', imagePullPolicy: Never, command: [/testapp, main]").Replace

func (u user) create(manifests string) {
	u.Helper()
	u.feed("---\n"+expandYAML(manifests), "create", "--validate=false", "-f", "-")
}

// podYAML takes the fields of a spec, in flow style.
func podYAML(name, spec string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Pod\nmetadata: {name: %s, labels: {app: %[1]s}}\nspec: {%s}\n", name, spec)
}

func (u user) in(path string) string { return "/api/v1/namespaces/" + u.namespace + "/" + path }

func (u user) awaitPod(name string, holds func(*v1.Pod) bool) *v1.Pod {
	u.Helper()
	return await(u, u.in("pods/"+name), holds)
}

// awaitPods waits until an app has just so many pods, of which all are ready.
func (u user) awaitPods(app string, count int) []v1.Pod {
	u.Helper()
	return await(u, u.in("pods?labelSelector=app="+app), func(list *v1.PodList) bool {
		return len(list.Items) == count && !slices.ContainsFunc(list.Items, func(pod v1.Pod) bool { return !serving(&pod) })
	}).Items
}

func (u user) awaitEvent(pod, reason string) {
	u.Helper()
	await(u, u.in("events?fieldSelector=involvedObject.name="+pod+",reason="+reason), func(list *v1.EventList) bool { return len(list.Items) > 0 })
}

func (u user) awaitOutput(want string, args ...string) {
	u.Helper()
	eventually(u.T, func() error {
		output, err := u.try("", args...)
		if err == nil && !strings.Contains(output, want) {
			err = fmt.Errorf("kubectl %s gives %q, without %q", strings.Join(args, " "), output, want)
		}
		return err
	})
}

// watchPods begins to record. The function that it returns shows each state since then to done, until that is true.
func (u user) watchPods() func(done func(pods map[string]*v1.Pod) bool) {
	// A watch that names no version waits for the API server's cache to catch up with etcd. On an etcd
	// that cannot report its progress, it fails unless some pod changes within three seconds.
	list := await(u, u.in("pods"), func(*v1.PodList) bool { return true })
	url := apiServer + u.in("pods?watch=1&resourceVersion="+list.ResourceVersion)
	ctx, cancel := context.WithTimeout(u.Context(), 2*testhost.Patience)
	response := must(u.plane.admin.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)))) //nolint:bodyclose // at the test's end
	u.Cleanup(func() { cancel(); response.Body.Close() })
	return func(done func(map[string]*v1.Pod) bool) {
		u.Helper()
		pods, events := map[string]*v1.Pod{}, json.NewDecoder(response.Body)
		for _, pod := range list.Items {
			pods[pod.Name] = &pod
		}
		for !done(pods) {
			change, pod := u.nextPodEvent(events)
			if pods[pod.Name] = pod; change == watch.Deleted {
				delete(pods, pod.Name)
			}
		}
	}
}

func (u user) nextPodEvent(events *json.Decoder) (watch.EventType, *v1.Pod) {
	u.Helper()
	var event struct {
		Type   watch.EventType
		Object json.RawMessage
	}
	if err := events.Decode(&event); err != nil {
		u.Fatalf("watching pods: %v", err)
	}
	var pod v1.Pod
	if event.Type == watch.Error || json.Unmarshal(event.Object, &pod) != nil {
		u.Fatalf("watching pods: %s %s", event.Type, event.Object)
	}
	return event.Type, &pod
}

func await[T any](u user, path string, holds func(*T) bool) (object *T) {
	u.Helper()
	eventually(u.T, func() error {
		body, err := fetch(u.Context(), u.plane.admin, apiServer+path, "")
		if err != nil {
			return err
		}
		object = new(T)
		if err := json.Unmarshal([]byte(body), object); err != nil || holds(object) {
			return err
		}
		return fmt.Errorf("%s is not as expected; it ends %s", path, body[max(0, len(body)-2500):])
	})
	return object
}

// statusError is an answer other than 200.
type statusError int

func (e statusError) Error() string { return http.StatusText(int(e)) }

func fetch(ctx context.Context, client *http.Client, url, token string) (string, error) {
	request := must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %w", url, statusError(response.StatusCode))
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(testhost.Patience)
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", testhost.Patience, err)
		}
		time.Sleep(pause)
	}
}

func podIs(kind v1.PodConditionType) func(*v1.Pod) bool {
	return func(pod *v1.Pod) bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == kind && c.Status == v1.ConditionTrue })
	}
}

func serving(pod *v1.Pod) bool { return pod.DeletionTimestamp == nil && podIs(v1.PodReady)(pod) }
func failed(pod *v1.Pod) bool  { return pod.Status.Phase == v1.PodFailed }

func unschedulable(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Reason == v1.PodReasonUnschedulable })
}

func nodeReady(node *v1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue })
}
