//go:build privileged

package runtime

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/internal/files"
	"github.com/minilet/minilet/runtime/ocispec"
)

func TestKernelEnforcesTheSecurityContext(t *testing.T) {
	profiles := t.TempDir()
	n := newTestNode(t, func(cfg *testSettings) { cfg.SeccompDir = profiles })
	n.must(os.WriteFile(profiles+"/no-mkdir.json",
		[]byte(`{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`), 0o600))
	run := firstRun(n.unconnectedPod(v1.PodSpec{SecurityContext: &v1.PodSecurityContext{FSGroup: new(int64(2000))}}), 0)
	status := func(field string) string { return "awk '/^" + field + ":/ {print $2}' /proc/self/status" }
	can := func(command string) string {
		return "if (" + command + ") 2>/dev/null; then echo yes; else echo no; fi"
	}
	for _, c := range []struct {
		name         string
		context      v1.SecurityContext
		script, want string
	}{
		{"open files are not held to 1024", v1.SecurityContext{}, can("[ $(ulimit -Hn) -gt 1024 ]"), "yes"},
		{"nothing hides the image's /run", v1.SecurityContext{}, "grep -c ' /run ' /proc/mounts", "0"},
		{"new privileges by default", v1.SecurityContext{}, status("NoNewPrivs"), "0"},
		{"no new privileges", v1.SecurityContext{AllowPrivilegeEscalation: new(false)}, status("NoNewPrivs"), "1"},
		{"a user of the image", v1.SecurityContext{RunAsUser: new(int64(65534))}, "id -un; id -G", "nobody\n65534 2000"},
		{"any user", v1.SecurityContext{RunAsUser: new(int64(7)), RunAsGroup: new(int64(8))}, "id -u; id -G; echo $HOME > /dev/stdout", "7\n8 2000\n/"},
		{"default capabilities", v1.SecurityContext{}, status("CapEff"), "00000000a80425fb"},
		{"one capability", v1.SecurityContext{Capabilities: &v1.Capabilities{Drop: []v1.Capability{"ALL"}, Add: []v1.Capability{"KILL"}}}, status("CapBnd"), "0000000000000020"},
		{"read-only root", v1.SecurityContext{ReadOnlyRootFilesystem: new(true)}, can("touch /x"), "no"},
		{"masked paths", v1.SecurityContext{}, "wc -c < /proc/interrupts; grep -c ' /proc/sys proc ro' /proc/mounts", "0\n1"},
		{"unmasked paths", v1.SecurityContext{ProcMount: new(v1.UnmaskedProcMount)}, "grep -c ' /proc/' /proc/mounts", "0"},
		{"no mounting", v1.SecurityContext{}, can("mkdir /m && mount -t tmpfs x /m"), "no"},
		{"privileged", v1.SecurityContext{Privileged: new(true)}, can("mkdir /m && mount -t tmpfs x /m"), "yes"},
		{"default seccomp", v1.SecurityContext{SeccompProfile: &v1.SeccompProfile{Type: "RuntimeDefault"}}, status("Seccomp") + ";" + can("unshare -U true"), "2\nno"},
		{"own seccomp", v1.SecurityContext{SeccompProfile: &v1.SeccompProfile{Type: "Localhost", LocalhostProfile: new("no-mkdir.json")}}, can("mkdir /m"), "no"},
	} {
		run.Attempt++
		run.Container.SecurityContext = &c.context
		wantText(t, c.name, n.output(run, n.script(c.script)), c.want)
	}
}

func TestMountsAreReadOnlyAndPropagateAsAsked(t *testing.T) {
	dir := t.TempDir()
	n := newTestNode(t)
	n.must(os.MkdirAll(dir, 0o700))
	n.must(unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"))
	defer func() { n.must(unix.Unmount(dir, unix.MNT_DETACH)) }()
	n.must(os.MkdirAll(dir+"/early", 0o700))
	n.must(unix.Mount("tmpfs", dir+"/early", "tmpfs", 0, "size=1m"))
	run := firstRun(n.unconnectedPod(v1.PodSpec{Containers: []v1.Container{{Name: "app", SecurityContext: &v1.SecurityContext{Privileged: new(true)}}}}), 0)
	launch := n.script("sleep 600",
		ocispec.Mount{Source: dir, Destination: "/top", ReadOnly: true},
		ocispec.Mount{Source: dir, Destination: "/deep", ReadOnly: true, RecursiveReadOnly: v1.RecursiveReadOnlyEnabled},
		ocispec.Mount{Source: dir, Destination: "/follows", Propagation: v1.MountPropagationHostToContainer},
		ocispec.Mount{Source: dir, Destination: "/both", Propagation: v1.MountPropagationBidirectional})

	n.must(unix.Mount("", dir, "", unix.MS_PRIVATE, ""))
	if err := n.Create(n.ctx, run, launch); !errors.Is(err, ErrConfig) {
		t.Errorf("propagation from a private mount: %v", err)
	}
	n.must(unix.Mount("", dir, "", unix.MS_SHARED, ""))
	n.start(run, launch)
	wantText(t, "writable", n.shell(run, "for d in /top /top/early /deep /deep/early; do touch $d/x 2>/dev/null && echo $d; done"), "/top/early")
	n.must(os.MkdirAll(dir+"/late", 0o700))
	n.must(unix.Mount("tmpfs", dir+"/late", "tmpfs", 0, "size=1m"))
	wantText(t, "the host's new mount", n.shell(run, "grep -o '/[a-z]*/late' /proc/mounts | grep -E 'top|deep|follows|both' | sort"), "/both/late\n/follows/late")
	n.shell(run, "mkdir /both/own && mount -t tmpfs x /both/own && touch /both/own/seen")
	if !files.Exists(dir + "/own/seen") {
		t.Error("the container's mount has not reached the host")
	}
}
