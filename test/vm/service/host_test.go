//go:build vm

package service

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
	"github.com/minilet/minilet/test/vm/guest"
)

const (
	configFile     = "/etc/minilet/minilet.yaml"
	installPackage = "dpkg --install " + guest.Package
)

// A containerd is one of the two that the service can use.
type containerd struct {
	setting string
	options []node.Option
}

var (
	system  = containerd{setting: "/run/containerd/containerd.sock"}
	private = containerd{"private", []node.Option{node.PrivateContainerd}}
)

// host is the guest, with the installed service as its node.
type host struct {
	*node.Node
	t          *testing.T
	containerd containerd
}

// attach takes the service as it is. When the test ends, the service is stopped, disabled and reset.
func attach(t *testing.T, c containerd) host {
	t.Helper()
	guest.Require(t)
	h := host{node.Installed(t, c.options...), t, c}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(h.sh("minilet get pods -o wide || true; tail -n 40 " + h.Dir + "/timelines/*/events || true"))
		}
		h.sh(fmt.Sprintf(`systemctl stop minilet
			rm -rf /etc/systemd/system/*.wants/minilet.service /run/systemd/system/minilet.service.d %s/* %s
			systemctl start containerd
			minilet reset --claims
			: >%s`, h.Manifests, h.Dir, configFile))
	})
	return h
}

// configure gives the service the test image, and more lines for its configuration file.
func (h host) configure(settings ...string) {
	h.t.Helper()
	settings = append(settings, "containerd: "+h.containerd.setting, "restart-backoff: 1s")
	h.sh(fmt.Sprintf("mkdir -p %s; echo '%s' >%s; sync %[3]s", h.Dir, strings.Join(settings, "\n"), configFile))
	h.AddImage(testhost.ImageArchive(h.t))
}

// clear removes the manifests, and asserts that the pods leave nothing with containerd, the kernel or systemd.
func (h host) clear() {
	h.t.Helper()
	h.sh("rm -f " + h.Manifests + "/*")
	node.Await(h.Node, "/api/v1/pods", "all pods to go", func(pods []*v1.Pod) bool { return len(pods) == 0 })
	h.Eventually(func() error {
		units := h.sh("systemctl list-units --all --plain --no-legend 'minilet-*' | grep -E 'pod[0-9a-f]{8}|[0-9a-f]{8}.*scope' || true")
		if left := h.Leftovers(); len(left) > 0 || units != "" {
			return fmt.Errorf("the pods have left behind:\n%s\n%s", strings.Join(left, "\n"), units)
		}
		return nil
	})
}

// sh runs a script, expects success and returns what it printed, trimmed.
func (h host) sh(script string) string {
	h.t.Helper()
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		h.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

// awaitOutput runs a script until it prints exactly this.
func (h host) awaitOutput(script, want string) {
	h.t.Helper()
	h.Eventually(func() error {
		if got := h.sh(script); got != want {
			return fmt.Errorf("%s: got %q, want %q", script, got, want)
		}
		return nil
	})
}

// show is the script that prints a property of the service.
func show(property string) string { return "systemctl show --value -p " + property + " minilet" }

// expectFile compares a file of the kernel's, or any other short one.
func (h host) expectFile(path, want string) {
	h.t.Helper()
	if got := strings.TrimSpace(h.ReadFile(path)); got != want {
		h.t.Errorf("%s holds %q, want %q", path, got, want)
	}
}

// cgroupOf returns the folder of a process's cgroup, on v1 in the hierarchy of this controller.
func (h host) cgroupOf(pid int, controller string) string {
	h.t.Helper()
	for line := range strings.Lines(h.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if unified() || fields[1] == controller {
			return filepath.Join("/sys/fs/cgroup", fields[1], fields[2])
		}
	}
	h.t.Fatalf("process %d has no %s cgroup", pid, controller)
	return ""
}

func unified() bool {
	_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	return err == nil
}

const claimManifest = `
	apiVersion: v1
	kind: PersistentVolumeClaim
	metadata: {name: data}
	spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`

// applyKeeper starts a pod that adds a line to /data/starts, in a claim, whenever it starts.
func (h host) applyKeeper() *node.Pod {
	h.t.Helper()
	h.Apply("claim.yaml", claimManifest)
	return h.ApplyPod("keeper", `
		terminationGracePeriodSeconds: 30
		volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
		containers:
		- name: main
		  command: [sh, -ec, "echo started >>/data/starts; sync /data/starts /data; exec /testapp main wait"]
		  volumeMounts: [{name: data, mountPath: /data}]`)
}

// keeperStarts waits for the keeper to start for the given time, and asserts that its claim remembers every one.
func (h host) keeperStarts(times int) {
	h.t.Helper()
	keeper := h.Pod("keeper")
	h.Eventually(func() error {
		if got := keeper.Timeline().Count("main start"); got != times {
			return fmt.Errorf("the keeper has started %d times, want %d", got, times)
		}
		return nil
	})
	keeper.Await(node.Ready)
	h.expectFile(h.keeperClaim()+"/starts", strings.TrimSpace(strings.Repeat("started\n", times)))
}

// keeperClaim returns the folder of the keeper's claim.
func (h host) keeperClaim() string {
	h.t.Helper()
	return node.Get[v1.PersistentVolumeClaim](h.Node, "/api/v1/namespaces/default/persistentvolumeclaims/data").Annotations["minilet.dev/path"]
}
