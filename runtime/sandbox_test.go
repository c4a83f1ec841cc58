//go:build privileged

package runtime

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func twoContainers() []v1.Container { return []v1.Container{{Name: "a"}, {Name: "b"}} }

func TestContainersShareThePodsNamespacesAndNoOthers(t *testing.T) {
	n := newTestNode(t)
	for _, c := range []struct {
		spec                    v1.PodSpec
		withEachOther, withHost string
	}{
		{v1.PodSpec{}, "net uts ipc", ""},
		{v1.PodSpec{HostNetwork: true}, "net uts ipc", "net uts"},
		{v1.PodSpec{HostIPC: true, HostPID: true}, "net uts ipc pid", "ipc pid"},
		{v1.PodSpec{ShareProcessNamespace: new(true)}, "net uts ipc pid", ""},
	} {
		c.spec.Containers = twoContainers()
		pod := n.pod(c.spec)
		a, b := firstRun(pod, 0), firstRun(pod, 1)
		n.start(a, n.script("sleep 600"))
		n.start(b, n.script("sleep 600"))
		for _, kind := range []string{"net", "uts", "ipc", "pid"} {
			host, err := os.Readlink("/proc/self/ns/" + kind)
			n.must(err)
			inA, inB := n.shell(a, "readlink /proc/self/ns/"+kind), n.shell(b, "readlink /proc/self/ns/"+kind)
			if (inA == inB) != strings.Contains(c.withEachOther, kind) || (inA == host) != strings.Contains(c.withHost, kind) {
				t.Errorf("sharing %q, and %q with the host: a has %s, b %s, the host %s", c.withEachOther, c.withHost, inA, inB, host)
			}
		}
	}
}

func TestContainerCreatedBeforeTheNetworkSeesItsAddressAndSysctls(t *testing.T) {
	n := newTestNode(t)
	pod := n.unconnectedPod(v1.PodSpec{Containers: twoContainers(), SecurityContext: &v1.PodSecurityContext{Sysctls: []v1.Sysctl{
		{Name: "net.ipv4.tcp_keepalive_time", Value: "77"}, {Name: "kernel.shm_rmid_forced", Value: "1"},
	}}})
	a, b := firstRun(pod, 0), firstRun(pod, 1)
	n.must(n.Create(n.ctx, a, n.script("echo shared > /dev/shm/note; hostname -i; cd /proc/sys; cat /etc/hostname net/ipv4/tcp_keepalive_time kernel/shm_rmid_forced")))
	ips, err := n.cfg.Sandboxes.Connect(n.ctx, pod)
	n.must(err)
	n.must(n.CreateSandbox(n.ctx, pod))
	n.must(n.Start(n.ctx, a))
	n.start(b, n.script("sleep 600"))
	n.finish(a)
	wantText(t, "output", n.log(a), ips[0].String()+"\nweb\n77\n1")
	// The shim has outlived the container that started it.
	wantText(t, "/dev/shm", n.shell(b, "cat /dev/shm/note"), "shared")

	pod.Spec.SecurityContext.Sysctls = []v1.Sysctl{{Name: "net.ipv4.no_such", Value: "1"}}
	if _, err := n.cfg.Sandboxes.Connect(n.ctx, pod); !errors.Is(err, ErrConfig) {
		t.Errorf("an unknown sysctl: %v", err)
	}
}

func TestPodOnAnIPv4BridgeHasIPv6OnlyOnLoopbackAndItsOwnInterfaces(t *testing.T) {
	n := newTestNode(t)
	run := firstRun(n.pod(v1.PodSpec{Containers: twoContainers()}), 0)
	n.start(run, n.script("sleep 600"))
	wantText(t, "interfaces with an IPv6 address", n.shell(run, "awk '{print $6}' /proc/net/if_inet6"), "lo")
	// The kernel makes the address only a moment after the link is up, so the modes are what tells.
	wantText(t, "address modes", n.shell(run, "cd /proc/sys/net/ipv6/conf; cat eth0/addr_gen_mode default/addr_gen_mode"), "1\n0")
}

func TestDialReachesThePodsLoopback(t *testing.T) {
	n := newTestNode(t)
	run := firstRun(n.pod(v1.PodSpec{}), 0)
	n.start(run, n.script("nc -ll -p 80 -e echo hello"))
	n.eventually("the pod answers", func() error {
		conn, err := n.cfg.Sandboxes.Dial(n.ctx, run.Pod, 80)
		if err != nil {
			return err
		}
		defer conn.Close()
		answer, err := io.ReadAll(conn)
		wantText(t, "answer", string(answer), "hello\n")
		return err
	})
	if _, err := n.cfg.Sandboxes.Dial(n.ctx, run.Pod, 81); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a closed port: %v", err)
	}
}

func TestPauseProcessReapsOrphansAndIsMadeAgain(t *testing.T) {
	n := newTestNode(t)
	run := firstRun(n.pod(v1.PodSpec{ShareProcessNamespace: new(true)}), 0)
	n.start(run, n.script("sleep 600"))
	orphan := n.shell(run, "kill 1; kill -QUIT 1; sleep 0.1 >/dev/null 2>&1 & echo $!")
	n.eventually("the orphan is reaped", func() error {
		if state := n.shell(run, "grep -s State /proc/"+orphan+"/status"); state != "" {
			return errors.New(state)
		}
		return nil
	})
	pid, err := n.ensurePauseProcess(n.ctx, run.Pod)
	n.must(err)
	if cgroup, _ := os.ReadFile(procFile(int(pid), "cgroup")); !strings.Contains(string(cgroup), string(run.Pod.UID)) {
		t.Errorf("the pause process is outside the pod's cgroup:\n%s", cgroup)
	}

	n.must(syscall.Kill(int(pid), syscall.SIGKILL))
	n.finish(run)
	run.Attempt++
	wantText(t, "PID 1", n.output(run, n.script("cat /proc/1/comm")), "pause")
}

func TestPodsAreFoundAndRemovedAfterAReboot(t *testing.T) {
	n := newTestNode(t)
	run := firstRun(n.pod(v1.PodSpec{}), 0)
	n.start(run, n.script("sleep 600"))
	n.daemon.Kill(t)
	n.killShims()
	n.loseSandbox(run.Pod.UID)
	n.daemon.Start(t)
	n.eventually("the pod is listed", func() error {
		pods, err := n.Pods(n.ctx)
		if err == nil && (len(pods) != 1 || pods[0] != run.Pod.UID) {
			return fmt.Errorf("found %v", pods)
		}
		return err
	})
	n.must(n.RemovePod(n.ctx, run.Pod.UID))
}
