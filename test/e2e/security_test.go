//go:build privileged

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

// statusField is a script that prints a field of /proc/1/status. Containers that share no processes see their own.
func statusField(name string) string { return "sed -n 's/^" + name + "://p' /proc/1/status" }

func TestContainersRunAsTheUserThatIsAskedFor(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		addBusybox(t, n, "minilet.test/named:1", ocispec.ImageConfig{User: "nobody"})
		pod := n.ApplyPod("users", `
			securityContext: {runAsUser: 1000, runAsGroup: 2000, supplementalGroups: [3000], fsGroup: 4000, runAsNonRoot: true}
			containers:
			- {name: inherits, args: [wait]}
			- {name: own, args: [wait], securityContext: {runAsUser: 0, runAsGroup: 5, runAsNonRoot: false}}`)
		images := n.ApplyPod("images", `
			containers:
			- {name: named, image: "minilet.test/named:1", command: [sleep, "1000"]}
			- {name: unproven, image: "minilet.test/named:1", command: [id], securityContext: {runAsNonRoot: true}}
			- {name: root, securityContext: {runAsNonRoot: true}}`)
		pod.Await(node.Ready)
		expectInside(t, pod, "inherits", answers{
			"id -u; id -G":        "1000 2000 3000 4000",
			statusField("Uid"):    "1000 1000 1000 1000",
			statusField("Groups"): "2000 3000 4000",
			statusField("CapEff"): "0000000000000000",
		})
		expectInside(t, pod, "own", answers{"id -u; id -G": "0 5 3000 4000"})

		expectWaiting(t, images, "root", "CreateContainerConfigError", "runAsNonRoot")
		expectWaiting(t, images, "unproven", "CreateContainerConfigError", "nobody")
		images.Await(node.Started("named"))
		expectInside(t, images, "named", answers{"id -u; id -g": "65534 65534"})
	})
}

func TestEachSecuritySettingReachesTheKernel(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.WriteFile("seccomp/no-mkdir.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`)
		n.Flags = append(n.Flags, "--seccomp-dir="+n.Dir+"/seccomp", "--allowed-unsafe-sysctls=kernel.msg*")
		n.StopAgent()
		n.StartAgent()
		pod := n.ApplyPod("web", `
			securityContext:
			  seccompProfile: {type: RuntimeDefault}
			  sysctls: [{name: net.ipv4.tcp_keepalive_time, value: "123"}, {name: kernel.msgmax, value: "4567"}]
			containers:
			- {name: plain, args: [wait], securityContext: {seccompProfile: {type: Unconfined}}}
			- name: tight
			  args: [wait]
			  securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL], add: [NET_ADMIN]}}
			- {name: filtered, args: [wait], securityContext: {seccompProfile: {type: Localhost, localhostProfile: no-mkdir.json}}}
			- {name: privileged, args: [wait], securityContext: {privileged: true}}`)
		pod.Await(node.Ready)

		// The host may be under filters of its own, which every container inherits.
		agent := func(field string) string {
			_, rest, _ := strings.Cut(n.ReadFile(fmt.Sprintf("/proc/%d/status", n.AgentPID())), "\n"+field+":")
			return strings.Fields(rest)[0]
		}
		ownFilters := "echo $(( $(" + statusField("Seccomp_filters") + ") - " + agent("Seccomp_filters") + " ))"
		const kernelFiles = `awk '$2 == "/sys" || $2 == "/proc/sys" {top[$2] = substr($4, 1, 2)} END {print top["/sys"], top["/proc/sys"]}' /proc/mounts`
		masked := fileSystemOf("/sys/firmware") + "; ls /sys/firmware" // Not a count of mounts: crun leaves a covered one.
		expectInside(t, pod, "plain", answers{
			statusField("CapEff"): "00000000a80425fb", statusField("NoNewPrivs"): agent("NoNewPrivs"), ownFilters: "0",
			kernelFiles: "ro ro", masked: "tmpfs", writable("/file"): "yes",
			"cat /proc/sys/net/ipv4/tcp_keepalive_time /proc/sys/kernel/msgmax": "123 4567",
		})
		expectInside(t, pod, "tight", answers{
			statusField("CapBnd"): "0000000000001000", statusField("NoNewPrivs"): "1", ownFilters: "1",
			writable("/file"): "no", writable("/etc/hosts"): "no", writable("/dev/shm/file"): "yes",
		})
		expectInside(t, pod, "filtered", answers{"mkdir /new 2>&1 | grep -o 'not permitted'": "not permitted"})
		expectInside(t, pod, "privileged", answers{statusField("CapEff"): agent("CapEff"), ownFilters: "0", kernelFiles: "rw", fileSystemOf("/sys/firmware"): "sysfs"})
		if n.ReadFile("/proc/sys/kernel/msgmax") == "4567\n" {
			t.Error("the pod's sysctl has changed the host")
		}
	})
}

func TestTightContainerCanStillUseItsStreamsAndFiles(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applyConfigMap(n, "app", `{app.conf: setting}`)
		pod := n.ApplyPod("web", `
			securityContext: {runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
			containers:
			- name: main
			  command: [sh, -ec, "cat /etc/app/app.conf >/dev/stdout; echo ' opened' >/dev/stderr; echo bye >/dev/termination-log; exec /testapp main http=80 wait"]
			  securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
			  volumeMounts: [{name: app, mountPath: /etc/app/app.conf, subPath: app.conf}]
			  readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}
			  lifecycle: {postStart: {exec: {command: [sh, -c, "echo hooked >/proc/1/fd/1"]}}}
			- {name: terminal, stdin: true, tty: true, command: [sh, -ec, "test -t 0; echo terminal; read never"]}
			- {name: input, stdin: true, command: [sh, -ec, "echo reading; read never"]}
			volumes: [{name: app, configMap: {name: app}}]`)
		pod.Await(node.Ready)
		for _, text := range []string{"setting", "opened", "hooked"} {
			pod.AwaitLog("main", text)
		}
		pod.AwaitLog("terminal", "terminal")
		pod.AwaitLog("input", "reading")
		n.KillAgent()
		n.StartAgent()
		expectInside(t, pod, "main", answers{"echo opened >/dev/stdout": "opened"})
		for _, status := range pod.Get().Status.ContainerStatuses {
			if status.State.Running == nil || status.RestartCount > 0 {
				t.Errorf("%s has not kept running: %+v", status.Name, status)
			}
		}
	})
}

func TestSettingThatTheHostCannotEnforceFailsTheContainer(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("web", `
			containers:
			- {name: apparmor, securityContext: {appArmorProfile: {type: Localhost, localhostProfile: not-loaded}}}
			- {name: selinux, securityContext: {seLinuxOptions: {type: not_defined_t}}}
			- {name: seccomp, securityContext: {seccompProfile: {type: Localhost, localhostProfile: missing.json}}}`)
		for container, why := range map[string]string{"apparmor": "AppArmor", "selinux": "SELinux", "seccomp": "missing.json"} {
			expectWaiting(t, pod, container, "CreateContainerConfigError", why)
		}
		n.ApplyPod("unsafe", `{securityContext: {sysctls: [{name: kernel.msgmax, value: "4567"}]}, containers: [{name: main}]}`)
		n.AwaitEvent("unsafe.yaml", "InvalidManifest", "allowed-unsafe-sysctls")
		if marks := pod.Timeline(); len(marks) > 0 {
			t.Errorf("containers have run unconfined:\n%v", marks)
		}
	})
}

func TestPodSecurityStandardsRefuseWhatBreaksThem(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		// Without the timeline, which is a host path.
		apply := func(name, context string) *node.Pod {
			return n.ApplyPod(name, `containers: [{name: main, args: [wait], securityContext: {`+context+`}}]`, func(pod *v1.Pod) {
				pod.Spec.Volumes, pod.Spec.Containers[0].VolumeMounts = nil, nil
			})
		}
		apply("privileged", "privileged: true")
		n.AwaitEvent("privileged.yaml", "InvalidManifest", "baseline")
		plain := apply("plain", "").Await(node.Ready)

		n.StopAgent()
		n.Flags = append(n.Flags, "--pod-security=restricted")
		n.StartAgent()
		apply("another", "")
		n.AwaitEvent("another.yaml", "InvalidManifest", "runAsNonRoot")
		apply("tight", `runAsNonRoot: true, runAsUser: 1000, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}`).Await(node.Ready)
		n.AwaitEvent("plain.yaml", "InvalidManifest", "runAsNonRoot")
		if pods := n.Minilet("get", "pods", "-o", "name"); pods != "pod/plain\npod/tight\n" || n.Pod("plain").Get().UID != plain.UID {
			t.Errorf("the node has:\n%s", pods)
		}
	}, node.Flags("--pod-security=baseline"))
}

func TestNamespacesAreSharedOnlyAsAsked(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const two = "\ncontainers: [{name: a, args: [wait]}, {name: b, args: [wait]}]"
		for name, want := range map[string]struct{ spec, withPod, withHost string }{
			"plain":   {"", "net uts ipc", ""},
			"sharing": {"shareProcessNamespace: true", "net uts ipc pid", ""},
			"pid":     {"hostPID: true", "net uts ipc pid", "pid"},
			"others":  {"hostIPC: true\nhostNetwork: true", "net uts ipc", "net uts ipc"},
		} {
			pod := n.ApplyPod(name, want.spec+two)
			pod.Await(node.Ready)
			a := pod.PID("a")
			if got := sharedNamespaces(t, a, pod.PID("b")); got != want.withPod {
				t.Errorf("the containers of %s share %q, want %q", name, got, want.withPod)
			}
			if got := sharedNamespaces(t, a, os.Getpid()); got != want.withHost {
				t.Errorf("%s shares %q with the host, want %q", name, got, want.withHost)
			}
		}

		sharing := n.Pod("sharing")
		sharing.AwaitMarks("b start")
		sharing.Exec("a", `echo shared >/dev/shm/file; (true &); kill -HUP $(ps | awk "/testapp [b]/ {print \$1}")`)
		sharing.AwaitOrder("b SIGHUP", "b exit")
		sharing.Await(node.Restarted("b", 1), node.Ready)
		expectInside(t, sharing, "b", answers{"cat /dev/shm/file": "shared", "ps -o args | grep -c '^/testapp a'": "1"})
		awaitInside(sharing, "a", "! ps -o stat | grep -q Z")
		expectInside(t, n.Pod("plain"), "a", answers{"ls /dev/shm": ""})

		// No end of a PID namespace takes this child along, so the container's end must.
		n.ApplyPod("parent", `{hostPID: true, restartPolicy: Never, containers: [{name: main, command: [sh, -c, "sleep 1003 &"]}]}`).Await(node.Succeeded)
		awaitInside(n.Pod("pid"), "a", "! ps | grep -q 'slee[p] 1003'")
	})
}

func sharedNamespaces(t *testing.T, a, b int) string {
	t.Helper()
	identity := func(pid int, kind string) string {
		link, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
		must(t, err)
		return link
	}
	var shared []string
	for _, kind := range []string{"net", "uts", "ipc", "pid", "mnt"} {
		if identity(a, kind) == identity(b, kind) {
			shared = append(shared, kind)
		}
	}
	return strings.Join(shared, " ")
}
