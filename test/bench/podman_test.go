//go:build privileged

package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

const (
	podmanConfig = `[containers]
log_driver = "k8s-file"
apparmor_profile = "unconfined"
default_ulimits = ["nofile=20000:20000", "nproc=20000:20000"]
[network]
network_config_dir = "%[1]s/networks"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "%[4]s"
conmon_path = ["%[2]s/bin/conmon", "%[2]s/libexec/podman/conmon"]
helper_binaries_dir = ["%[2]s/libexec/podman", "%[2]s/lib/podman", "%[2]s/bin", "/usr/bin"]
[engine.runtimes]
%[4]s = ["%[3]s"]
`
	podmanStorage = `[storage]
driver = "overlay"
graphroot = "%s/storage"
runroot = "%s/storage"
`
)

// podman is `podman kube play`, once for each manifest. It has no daemon.
type podman struct {
	t   testing.TB
	env []string
}

func newPodman(t testing.TB, name, ociRuntime string) *subject {
	n := peerFolders(t)
	program, err := exec.LookPath("podman")
	must(t, err)
	ociPath, err := exec.LookPath(ociRuntime)
	if ociRuntime == "crun" { // Debian 12's is too old for podman 5
		ociPath, err = exec.LookPath(filepath.Join(filepath.Dir(program), ociRuntime))
	}
	must(t, err)
	n.WriteFile(".config/containers/policy.json", `{"default": [{"type": "insecureAcceptAnything"}]}`)
	p := podman{t, append(os.Environ(),
		"HOME="+n.Dir,
		"CONTAINERS_CONF="+n.WriteFile("containers.conf", fmt.Sprintf(podmanConfig, n.Dir, filepath.Dir(filepath.Dir(program)), ociPath, ociRuntime)),
		"CONTAINERS_STORAGE_CONF="+n.WriteFile("storage.conf", fmt.Sprintf(podmanStorage, n.Dir, peerRunDir(n))),
	)}
	p.each([]string{testhost.ImageArchive(t)}, "load", "--input")
	p.each([]string{"bench"}, "network", "create", "--disable-dns", "--subnet=10.97.0.0/16")
	s := &subject{runner: p, name: name, t: t, node: n}
	return s.warm()
}

func (p podman) placed(files []string, edited bool) {
	p.each(files, "kube", "play", "--network=bench", fmt.Sprint("--replace=", edited))
}

// awaitReady has nothing to wait for: the pods are up when the command ends.
func (podman) awaitReady(int) {}

func (p podman) remove(pods []*node.Pod) {
	var names []string
	for _, pod := range pods {
		names = append(names, pod.Name)
		pod.Remove()
	}
	p.each(names, "pod", "rm", "--force")
}

// each runs a podman command for every operand.
func (p podman) each(operands []string, command ...string) {
	var commands errgroup.Group
	commands.SetLimit(podsAtATime)
	for _, operand := range operands {
		commands.Go(func() error {
			ctx, cancel := context.WithTimeout(p.t.Context(), testhost.Patience)
			defer cancel()
			cmd := exec.CommandContext(ctx, "podman", command...)
			cmd.Args, cmd.Env = append(cmd.Args, operand), p.env
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%v: %w: %s", cmd, err, output)
			}
			return nil
		})
	}
	must(p.t, commands.Wait())
}
