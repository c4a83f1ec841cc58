package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/test/testhost"
)

// Pod refers to a pod by name, whichever incarnation has that name, if any.
type Pod struct {
	Namespace, Name string
	n               *Node
}

// Pod refers to the pod "name" or "namespace/name".
func (n *Node) Pod(name string) *Pod {
	if namespace, name, found := strings.Cut(name, "/"); found {
		return &Pod{namespace, name, n}
	}
	return &Pod{metav1.NamespaceDefault, name, n}
}

// ApplyPod is n.Pod(name).Apply(spec, edits...).
func (n *Node) ApplyPod(name, spec string, edits ...func(*v1.Pod)) *Pod {
	n.t.Helper()
	return n.Pod(name).Apply(spec, edits...)
}

// Apply writes the pod's file from Manifest.
func (p *Pod) Apply(spec string, edits ...func(*v1.Pod)) *Pod {
	p.n.t.Helper()
	p.n.Apply(p.File(), p.Manifest(spec, edits...))
	return p
}

// Remove deletes the pod's file. It does not wait.
func (p *Pod) Remove() {
	p.n.t.Helper()
	p.n.Remove(p.File())
}

// File returns the name of the pod's file in the manifest folder.
func (p *Pod) File() string { return strings.TrimPrefix(p.Namespace+"."+p.Name+".yaml", "default.") }

// Manifest completes a PodSpec in YAML, and then makes the edits. Each container gets the pod's
// timeline at /timeline and, by default, the test image. One with no command runs /testapp under its
// own name, so its args are testapp's steps. A shell as PID 1 ignores SIGTERM, so a pod with any other
// command has a grace period of 2 s by default.
func (p *Pod) Manifest(spec string, edits ...func(*v1.Pod)) string {
	p.n.t.Helper()
	pod := &v1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name},
	}
	p.n.must(yaml.UnmarshalStrict(dedent(spec), &pod.Spec))
	pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{
		Name:         "timeline",
		VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: p.Dir()}},
	})
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Image = cmp.Or(c.Image, testhost.Image)
			c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: "timeline", MountPath: "/timeline"})
			if c.Command == nil {
				c.Command = []string{"/testapp", c.Name}
			} else if pod.Spec.TerminationGracePeriodSeconds == nil {
				pod.Spec.TerminationGracePeriodSeconds = new(int64(2))
			}
		}
	}
	for _, edit := range edits {
		edit(pod)
	}
	manifest, err := yaml.Marshal(pod)
	p.n.must(err)
	return strings.TrimSuffix(string(manifest), "status: {}\n")
}

// Dir returns the folder that the pod's containers see as /timeline. Any user may write there.
func (p *Pod) Dir() string {
	p.n.t.Helper()
	dir := filepath.Join(p.n.Dir, "timelines", p.Namespace+"."+p.Name)
	if _, err := os.Stat(dir); err != nil {
		events := dir + "/events"
		p.n.must(errors.Join(os.MkdirAll(dir, 0), os.Chmod(dir, 0o777), os.WriteFile(events, nil, 0), os.Chmod(events, 0o666)))
	}
	return dir
}

// Switch makes or removes the file /timeline/NAME, which testapp's await=, /if/ and /unless/ look for.
func (p *Pod) Switch(name string, on bool) {
	p.n.t.Helper()
	if path := filepath.Join(p.Dir(), name); on {
		p.n.must(os.WriteFile(path, nil, 0o644))
	} else {
		p.n.must(os.Remove(path))
	}
}

func (p *Pod) collection() string { return "/api/v1/namespaces/" + p.Namespace + "/pods" }

// Get returns the pod as the API has it now.
func (p *Pod) Get() *v1.Pod {
	p.n.t.Helper()
	return Get[*v1.Pod](p.n, p.collection()+"/"+p.Name)
}

// Await waits until the pod meets all the conditions at once, and returns it as it was then.
func (p *Pod) Await(conditions ...Condition) (met *v1.Pod) {
	p.n.t.Helper()
	Await(p.n, p.collection(), fmt.Sprintf("pod %s to be %v", p.Name, conditions), func(pods []*v1.Pod) bool {
		if met = p.among(pods); met == nil {
			return false
		}
		for _, condition := range conditions {
			if !condition.Holds(met) {
				return false
			}
		}
		return true
	})
	return met
}

// AwaitGone waits until the API has no such pod.
func (p *Pod) AwaitGone() {
	p.n.t.Helper()
	Await(p.n, p.collection(), "pod "+p.Name+" to go", func(pods []*v1.Pod) bool { return p.among(pods) == nil })
}

func (p *Pod) among(pods []*v1.Pod) *v1.Pod {
	for _, pod := range pods {
		if pod.Name == p.Name {
			return pod
		}
	}
	return nil
}

// AwaitEvent waits for an event about the pod, with this reason and with text in its message.
func (p *Pod) AwaitEvent(reason, text string) *v1.Event {
	p.n.t.Helper()
	return p.n.AwaitEvent(p.Name, reason, text)
}

// Logs runs `minilet logs` with more flags, if any.
func (p *Pod) Logs(container string, flags ...string) string {
	p.n.t.Helper()
	return p.n.Minilet(append([]string{"logs", "-n", p.Namespace, p.Name, "-c", container}, flags...)...)
}

// AwaitLog waits until a container's log holds text, and returns the whole log.
func (p *Pod) AwaitLog(container, text string) (log string) {
	p.n.t.Helper()
	p.n.Eventually(func() error {
		result := p.n.Try("", "logs", "-n", p.Namespace, p.Name, "-c", container)
		if log = result.Stdout; result.Code != 0 || !strings.Contains(log, text) {
			return fmt.Errorf("the log of %s lacks %q:\n%s%s", container, text, log, result.Stderr)
		}
		return nil
	})
	return log
}

// Exec runs a shell script by `minilet exec`, expects success and returns what it printed, trimmed.
func (p *Pod) Exec(container, script string) string {
	p.n.t.Helper()
	return strings.TrimSpace(p.n.Minilet("exec", "-n", p.Namespace, p.Name, "-c", container, "--", "sh", "-ec", script))
}

// PID returns the host's ID of a running container's first process, as containerd has it.
func (p *Pod) PID(container string) int {
	p.n.t.Helper()
	_, id, _ := strings.Cut(Status(p.Get(), container).ContainerID, "://")
	for _, task := range rows(p.n.Ctr("tasks", "list")) {
		if task[0] == id && task[2] == "RUNNING" {
			pid, err := strconv.Atoi(task[1])
			p.n.must(err)
			return pid
		}
	}
	p.n.t.Fatalf("containerd runs no task %q for container %s of pod %s", id, container, p.Name)
	return 0
}
