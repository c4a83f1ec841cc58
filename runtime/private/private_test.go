//go:build privileged

package private

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/minilet/minilet/runtime/rpc"
	"github.com/minilet/minilet/test/testhost"
)

func privateConfig(t *testing.T) Config {
	testhost.Require(t)
	runDir, err := os.MkdirTemp("/run", "private") // t.TempDir can be too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.Remove(runDir) })
	return Config{StateDir: t.TempDir(), RunDir: runDir, Log: slog.New(slog.DiscardHandler)}
}

// runningPID is 0 while none runs.
func runningPID(t *testing.T, p *Containerd) int {
	daemon, err := findDaemon(p.configPath())
	must(t, err)
	if daemon == nil {
		return 0
	}
	daemon.Release()
	return daemon.PID
}

func TestPrivateContainerdIsAdoptedRestartedAndPurged(t *testing.T) {
	cfg := privateConfig(t)
	t.Setenv("NOTIFY_SOCKET", cfg.RunDir+"/notify")
	t.Setenv("WATCHDOG_USEC", "1")
	private, err := Start(t.Context(), cfg)
	must(t, err)
	pid := runningPID(t, private)
	environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	must(t, err)
	if text := string(environment); strings.Contains(text, "NOTIFY_SOCKET") || strings.Contains(text, "WATCHDOG") {
		t.Error("containerd has the service's variables")
	}
	client, err := rpc.Connect(private.Address(), rpc.DefaultTimeout)
	must(t, err)
	defer client.Close()
	(&testhost.Daemon{Address: private.Address()}).Ctr(t, rpc.Namespace, "images", "import", testhost.ImageArchive(t))
	wantImage := func() {
		t.Helper()
		image, err := client.GetImage(t.Context(), testhost.Image)
		must(t, err)
		if unpacked, err := image.IsUnpacked(t.Context(), "overlayfs"); !unpacked {
			t.Errorf("the image is not unpacked: %v", err)
		}
	}
	wantImage()
	plugins, err := client.IntrospectionService().Plugins(t.Context(), "type~=cri", "id==cri", "id==nri", "id==opt")
	must(t, err)
	if len(plugins.Plugins) > 0 {
		t.Errorf("it has loaded %v", plugins.Plugins)
	}
	collector, err := client.IntrospectionService().Plugins(t.Context(), "id==scheduler")
	must(t, err)
	if got := collector.Plugins[0].Exports["PauseThreshold"]; got != "0" {
		t.Errorf("its collector has the pause threshold %q, which keeps it awake", got)
	}

	private.Detach()
	private, err = Start(t.Context(), cfg)
	must(t, err)
	if adopted := runningPID(t, private); adopted != pid {
		t.Errorf("process %d runs in place of %d", adopted, pid)
	}
	for range 2 { // First an adopted one dies, then a child.
		must(t, unix.Kill(pid, unix.SIGKILL))
		must(t, wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, testhost.Patience, true, func(context.Context) (bool, error) {
			now := runningPID(t, private)
			_, err := client.Version(t.Context())
			return now != 0 && now != pid && err == nil, nil
		}))
		pid = runningPID(t, private)
	}
	wantImage()

	bound := t.TempDir()
	precious := write(t, bound+"/precious", nil)
	must(t, os.Mkdir(private.runDir+"/rootfs", 0o700))
	must(t, unix.Mount(bound, private.runDir+"/rootfs", "", unix.MS_BIND, ""))
	must(t, private.Purge(t.Context()))
	_, err = os.Stat(precious)
	must(t, err)
	inRun, _ := filepath.Glob(cfg.RunDir + "/*")
	inState, _ := filepath.Glob(cfg.StateDir + "/*")
	if pid := runningPID(t, private); pid != 0 || len(inRun)+len(inState) > 0 {
		t.Errorf("left: process %d, %v, %v", pid, inRun, inState)
	}
}

func TestPrivateContainerdThatCannotStartSaysWhy(t *testing.T) {
	cfg := privateConfig(t)
	write(t, cfg.StateDir+"/containerd/root", nil)
	_, err := Start(t.Context(), cfg)
	if text := fmt.Sprint(err); !strings.Contains(text, cfg.StateDir+"/containerd/containerd.log") || !strings.Contains(text, "not a directory") {
		t.Errorf("got %v", err)
	}
}

func TestPrivateOutputIsTrimmed(t *testing.T) {
	path := write(t, t.TempDir()+"/log", []byte(strings.Repeat("warning\n", maxDaemonOutput)+"last\n"))
	must(t, daemonOutput(path).trim())
	current, err := os.ReadFile(path)
	must(t, err)
	kept, err := os.ReadFile(path + ".1")
	must(t, err)
	if len(current) != 0 || len(kept) != maxDaemonOutput || !strings.HasSuffix(string(kept), "last\n") {
		t.Errorf("%d bytes are left, and %d kept", len(current), len(kept))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path string, data []byte) string {
	t.Helper()
	must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)))
	return path
}
