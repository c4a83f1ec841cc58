//go:build privileged

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/minilet/minilet/test/internal/image"
	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

func exampleImage(t *testing.T) string {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "example.tar")
	must(t, image.Write(archive, image.Example))
	return archive
}

func TestExamplesDoWhatTheySay(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.AddImage(exampleImage(t))
		files, _ := filepath.Glob("../../examples/*.yaml")
		for _, file := range files {
			n.Apply(filepath.Base(file), n.ReadFile(file))
		}

		n.Pod("hello").AwaitLog("hello", "Hello from hello")
		n.Pod("clock").AwaitLog("shipper", "It is ")
		n.Pod("sum").Await(node.Succeeded)
		n.Pod("sum").AwaitLog("add", "The sum is 5050")

		n.Minilet("wait", "deployment/web", "--for=jsonpath={.status.readyReplicas}=3", "--timeout=90s")
		page := "http://" + n.Minilet("get", "service", "web", "-o", "jsonpath={.spec.clusterIP}")
		n.AwaitPage(page, "Hello from minilet")
		servers := func() string {
			return n.Minilet("get", "pods", "-l", "app=web", "-o", "jsonpath={.items[*].status.containerStatuses[0].containerID}")
		}
		before := servers()
		n.Apply("web.yaml", strings.Replace(n.ReadFile("../../examples/web.yaml"), "Hello from", "Goodbye from", 1))
		n.AwaitPage(page, "Goodbye from minilet")
		if servers() != before {
			t.Error("editing the page restarted a server")
		}

		checkIngressExample(t, n)
	})
}

func checkIngressExample(t *testing.T, n *node.Node) {
	for _, app := range []string{"blog", "wiki"} {
		n.Eventually(func() error {
			page, err := exec.Command("busybox", "wget", "-qO-", "-Y", "off", "--header", "Host: "+app+".localhost", "http://127.0.0.1").CombinedOutput()
			if string(page) != "This is the "+app+"\n" {
				return fmt.Errorf("%s.localhost gives %q (%w)", app, page, err)
			}
			return nil
		})
	}
	for from, to := range map[string]string{"blog": "wiki", "hello": "blog"} {
		if page := n.Minilet("exec", from, "--", "wget", "-qO-", "http://"+to); page != "This is the "+to+"\n" {
			t.Errorf("%s gets %q from the %s", from, page, to)
		}
	}
	const terminated = 128 + int(syscall.SIGTERM)
	if refused := n.Try("", "exec", "hello", "--", "timeout", "2", "wget", "-qO-", "http://wiki"); refused.Code != terminated || refused.Stdout != "" {
		t.Errorf("the policy does not keep hello from the wiki: %+v", refused)
	}
}

// startDemo runs the body of `make run` until it has said what to try. It leads a process group, as in a terminal.
func startDemo(t *testing.T, n *node.Node) (demo *testhost.Process, log string) {
	t.Helper()
	log = n.WriteFile("make-run.log", "")
	demo = testhost.StartProcess(t, log, "setsid", "../../examples/run.sh", testhost.Minilet(t), exampleImage(t))
	t.Cleanup(func() { demo.Stop(t, syscall.SIGTERM) })
	demo.Await(t, func(context.Context) error {
		if !strings.Contains(n.ReadFile(log), "Ctrl-C") {
			return errors.New("it has not said what to try")
		}
		return nil
	})
	return demo, log
}

// mountNearlyFullDisk returns the folder of an ext4 disk of 100 GiB with 3 GiB free. The rest is allocated but never
// written, in a sparse image, and so takes next to no room.
func mountNearlyFullDisk(t *testing.T, n *node.Node) string {
	t.Helper()
	const script = `mke2fs -q -t ext4 -m 0 -T largefile -J size=16 "$1" 100G; mkdir "$2"; mount -o loop,noinit_itable "$1" "$2"`
	disk := n.Dir + "-disk"
	if output, err := exec.Command("sh", "-ec", script, "sh", n.WriteFile("disk.img", ""), disk).CombinedOutput(); err != nil {
		t.Fatalf("make a disk: %v\n%s", err, output)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	n.FillDisk(disk, 3<<10)
	return disk
}

func TestExamplesRunOnANearlyFullDiskWithTheDefaultThresholds(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		home := mountNearlyFullDisk(t, n) + "/demo"
		must(t, errors.Join(os.Mkdir(home, 0o755), os.Symlink(home, "/var/lib/minilet-demo")))
		demo, _ := startDemo(t, n)
		defer demo.Stop(t, syscall.SIGINT)
		minilet := func(args ...string) string { return n.Minilet(append(args, "--run-dir=/run/minilet-demo")...) }
		minilet("wait", "pod/hello", "pod/clock", "--for=condition=Ready", "--timeout=90s")
		minilet("wait", "pod/sum", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=90s")
		minilet("wait", "deployment/web", "--for=jsonpath={.status.readyReplicas}=3", "--timeout=90s")

		storage := func(field string) *resource.Quantity {
			return new(resource.MustParse(minilet("get", "nodes", "-o", "jsonpath={.items[0].status."+field+".ephemeral-storage}")))
		}
		if capacity, allocatable := storage("capacity"), storage("allocatable"); capacity.Value()-allocatable.Value() != 2<<30 {
			t.Errorf("of %v, %v are allocatable; the default threshold withholds 2Gi", capacity, allocatable)
		}
	}, node.Stopped)
}

func TestMakeRunLeavesNothingAfterCtrlC(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		forwarding := n.ReadFile("/proc/sys/net/ipv4/ip_forward")
		demo, log := startDemo(t, n)
		n.Minilet("--run-dir=/run/minilet-demo", "wait", "pod/hello", "--for=condition=Ready", "--timeout=90s")
		page := n.Minilet("--run-dir=/run/minilet-demo", "exec", "hello", "--", "wget", "-qO-", "http://web")
		if !strings.Contains(page, "Hello from minilet") {
			t.Errorf("the suggested command printed %q", page)
		}
		hub := regexp.MustCompile(`http://demo:\S+`).FindString(n.ReadFile(log))
		n.AwaitPage(hub, "nodes/")
		n.AwaitPage(hub+"api/nodes", `"name":"hello"`)

		must(t, syscall.Kill(-demo.PID(), syscall.SIGINT))
		if code := demo.Stop(t, 0); code != 0 {
			t.Fatalf("it exited with %d:\n%s", code, n.ReadFile(log))
		}
		_, farewell, found := strings.Cut(n.ReadFile(log), "removes every trace.")
		if !found {
			t.Errorf("it has not said what Ctrl-C does:\n%s", n.ReadFile(log))
		}
		if regexp.MustCompile("containerd|report").MatchString(farewell) {
			t.Errorf("stopping its own containerd or hub is reported as trouble:%s", farewell)
		}
		n.Eventually(demoTraces)
		if now := n.ReadFile("/proc/sys/net/ipv4/ip_forward"); now != forwarding {
			t.Errorf("ip_forward went from %q to %q", forwarding, now)
		}
	}, node.Stopped)
}

func demoTraces() error {
	var left []string
	for _, pattern := range []string{"/var/lib/*demo*", "/run/*demo*", "/sys/fs/cgroup/*demo*", "/sys/fs/cgroup/*/*demo*", "/sys/class/net/minilet*"} {
		matches, _ := filepath.Glob(pattern)
		left = append(left, matches...)
	}
	processes, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range append(processes, "/proc/mounts") {
		if content, _ := os.ReadFile(file); strings.Contains(string(content), "minilet-demo") || strings.HasSuffix(string(content), "hub\x00run\x00") {
			left = append(left, file)
		}
	}
	if len(left) > 0 {
		return fmt.Errorf("traces are left in %q", left)
	}
	return nil
}
