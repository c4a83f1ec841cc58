//go:build privileged

package runtime

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/test/testhost"
)

func privateConfig(t *testing.T) PrivateConfig {
	testhost.Require(t)
	runDir, err := os.MkdirTemp("/run", "private") // t.TempDir can be too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.Remove(runDir) })
	return PrivateConfig{StateDir: t.TempDir(), RunDir: runDir, Log: slog.New(slog.DiscardHandler)}
}

// privatePID is 0 while none runs.
func (rig *imageRig) privatePID(p *Private) int {
	daemon, err := findDaemon(p.configPath())
	rig.must(err)
	if daemon == nil {
		return 0
	}
	daemon.release()
	return daemon.pid
}

func TestPrivateContainerdIsAdoptedRestartedAndPurged(t *testing.T) {
	cfg, rig := privateConfig(t), &imageRig{t: t}
	t.Setenv("NOTIFY_SOCKET", cfg.RunDir+"/notify")
	t.Setenv("WATCHDOG_USEC", "1")
	private, err := StartPrivate(t.Context(), cfg)
	rig.must(err)
	pid := rig.privatePID(private)
	environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	rig.must(err)
	if text := string(environment); strings.Contains(text, "NOTIFY_SOCKET") || strings.Contains(text, "WATCHDOG") {
		t.Error("containerd has the service's variables")
	}
	rig.open(imageRigConfig(t, private.Address()))
	defer rig.Close()
	rig.watchArchives(t.TempDir()).put("tiny.tar", newTinyImage("first").ociArchive("tiny"))
	rig.wantEdition("tiny", "first")
	plugins, err := rig.client.IntrospectionService().Plugins(t.Context(), "type~=cri", "id==cri", "id==nri", "id==opt")
	rig.must(err)
	if len(plugins.Plugins) > 0 {
		t.Errorf("it has loaded %v", plugins.Plugins)
	}

	private.Detach()
	private, err = StartPrivate(t.Context(), cfg)
	rig.must(err)
	if adopted := rig.privatePID(private); adopted != pid {
		t.Errorf("process %d runs in place of %d", adopted, pid)
	}
	for range 2 { // First an adopted one dies, then a child.
		rig.must(unix.Kill(pid, unix.SIGKILL))
		rig.await("a new containerd", func() bool {
			now := rig.privatePID(private)
			_, err := rig.Version(t.Context())
			return now != 0 && now != pid && err == nil
		})
		pid = rig.privatePID(private)
	}
	rig.wantEdition("tiny", "first")

	bound := t.TempDir()
	precious := rig.write(bound+"/precious", nil)
	rig.must(os.Mkdir(private.runDir+"/rootfs", 0o700))
	rig.must(unix.Mount(bound, private.runDir+"/rootfs", "", unix.MS_BIND, ""))
	rig.must(private.Purge(t.Context()))
	_, err = os.Stat(precious)
	rig.must(err)
	inRun, _ := filepath.Glob(cfg.RunDir + "/*")
	inState, _ := filepath.Glob(cfg.StateDir + "/*")
	if pid := rig.privatePID(private); pid != 0 || len(inRun)+len(inState) > 0 {
		t.Errorf("left: process %d, %v, %v", pid, inRun, inState)
	}
}

func TestPrivateContainerdThatCannotStartSaysWhy(t *testing.T) {
	cfg, rig := privateConfig(t), &imageRig{t: t}
	rig.write(cfg.StateDir+"/containerd/root", nil)
	_, err := StartPrivate(t.Context(), cfg)
	rig.wantError(err, cfg.StateDir+"/containerd/containerd.log", "not a directory")
}

func TestPrivateOutputIsTrimmed(t *testing.T) {
	rig := &imageRig{t: t}
	path := rig.write(t.TempDir()+"/log", []byte(strings.Repeat("warning\n", maxDaemonOutput)+"last\n"))
	rig.must(daemonOutput(path).trim())
	current, err := os.ReadFile(path)
	rig.must(err)
	kept, err := os.ReadFile(path + ".1")
	rig.must(err)
	if len(current) != 0 || len(kept) != maxDaemonOutput || !strings.HasSuffix(string(kept), "last\n") {
		t.Errorf("%d bytes are left, and %d kept", len(current), len(kept))
	}
}
