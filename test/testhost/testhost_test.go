//go:build privileged

package testhost_test

import (
	"bufio"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/minilet/minilet/test/testhost"
)

func TestContainerRunsFromTheImageAfterADaemonRestart(t *testing.T) {
	daemon := testhost.Containerd(t)
	daemon.Ctr(t, "test", "images", "import", testhost.ImageArchive(t))
	daemon.Kill(t)
	daemon.Start(t)
	if got := daemon.Ctr(t, "test", "run", "--rm", testhost.Image, "hello", "ls", "/testapp"); got != "/testapp\n" {
		t.Errorf("the container printed %q", got)
	}
}

func TestRegistryServesTheImageOnlyWithItsPassword(t *testing.T) {
	registry := testhost.Registry(t, "user", "secret")
	for password, want := range map[string]int{"secret": http.StatusOK, "wrong": http.StatusUnauthorized} {
		response, err := http.Get("http://user:" + password + "@" + registry.Host + "/v2/testapp/tags/list")
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("password %q: status %d, want %d", password, response.StatusCode, want)
		}
	}
}

func TestNestedHostLeavesNothing(t *testing.T) {
	testhost.Require(t)
	const litter = `for top in /sys/fs/cgroup/memory /sys/fs/cgroup; do [ -e $top/cgroup.procs ] && break; done
		mkdir $top/litter /run/litter /var/lib/litter /var/log/litter; sleep 1000 & echo ready; wait`
	for signal, status := range map[syscall.Signal]int{syscall.SIGHUP: 129, syscall.SIGTERM: 143, syscall.SIGKILL: -1} {
		t.Run(signal.String(), func(t *testing.T) {
			host := exec.Command(testhost.Command(t), "sh", "-ec", litter)
			host.Stderr = os.Stderr
			pipe, _ := host.StdoutPipe()
			if err := host.Start(); err != nil {
				t.Fatal(err)
			}
			output := bufio.NewScanner(pipe)
			if !output.Scan() || len(traces()) < 2 {
				t.Fatalf("the host did not start: it has only %q", traces())
			}
			_ = host.Process.Signal(signal)
			output.Scan() // The pipe closes with the host's last process.
			if err := host.Wait(); host.ProcessState.ExitCode() != status {
				t.Errorf("the host ended with %v, want status %d", err, status)
			}
			if signal == syscall.SIGKILL {
				if output, err := exec.Command(testhost.Command(t), "true").CombinedOutput(); err != nil {
					t.Fatalf("the next host: %v: %s", err, output)
				}
			}
			if left := traces(); len(left) > 0 {
				t.Errorf("left behind: %s", strings.Join(left, ", "))
			}
		})
	}
}

func traces() (paths []string) {
	for _, pattern := range []string{"/var/lib/testhost-*", "/sys/fs/cgroup/testhost-*", "/sys/fs/cgroup/*/testhost-*", "/run/litter", "/var/*/litter"} {
		matches, _ := filepath.Glob(pattern)
		paths = append(paths, matches...)
	}
	return paths
}
