//go:build privileged

package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/image"
	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

const (
	pauseImage = "minilet.test/pause:1"

	criConfig = `version = 2
root = "%[1]s/containerd"
state = "%[2]s/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[debug]
level = "warn"
[grpc]
address = "%[2]s/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + pauseImage + `"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = "%[1]s/cni"
bin_dir = "%[3]s"
`

	kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: %[1]s/manifests
volumePluginDir: %[1]s/volume-plugins
containerRuntimeEndpoint: unix://%[2]s/containerd.sock
address: 127.0.0.1
readOnlyPort: 10255
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 20000
makeIPTablesUtilChains: false
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
`
)

// machineSysctls are what the kubelet rewrites as it starts. No namespace holds them.
var machineSysctls = []string{
	"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
}

// kubelet is the real one, with static pods and a containerd of its own.
type kubelet struct {
	t    testing.TB
	node *node.Node
}

func newKubelet(t testing.TB) *subject {
	n := peerFolders(t)
	agent, containerd := startKubelet(t, n)
	k := kubelet{t, n}
	agent.Await(t, func(ctx context.Context) error { return k.ready(ctx, 0) })
	s := &subject{runner: k, name: "kubelet", t: t, node: n, agent: process(agent.PID()), containerd: process(containerd.PID())}
	return s.warm()
}

func startKubelet(t testing.TB, n *node.Node, flags ...string) (agent, containerd *testhost.Process) {
	shieldSysctls(t, n)
	containerd = startCRI(t, n)
	config := n.WriteFile("kubelet.yaml", fmt.Sprintf(kubeletConfig, n.Dir, peerRunDir(n)))
	argv := []string{"kubelet", "--config=" + config, "--root-dir=" + n.Dir + "/kubelet", "--cert-dir=" + n.Dir + "/pki", "--node-ip=" + testhost.NodeIP}
	return startDaemon(t, n, append(argv, flags...)...), containerd
}

// shieldSysctls binds plain copies over the machine's files, for as long as the throwaway host lasts.
func shieldSysctls(t testing.TB, n *node.Node) {
	testhost.Require(t)
	for _, name := range machineSysctls {
		path := "/proc/sys/" + name
		plain := n.WriteFile("sysctl/"+name, n.ReadFile(path))
		must(t, os.NewSyscallError("bind a copy over "+path, unix.Mount(plain, path, "", unix.MS_BIND, "")))
		want, err := os.Stat(plain)
		must(t, err)
		if got, err := os.Stat(path); err != nil || !os.SameFile(got, want) {
			t.Fatalf("%s is still the machine's, so the kubelet must not start (%v)", path, err)
		}
	}
}

func startCRI(t testing.TB, n *node.Node) *testhost.Process {
	catatonit, err := exec.LookPath("catatonit")
	must(t, err)
	pause := n.Dir + "/pause.tar"
	must(t, image.WriteConfigured(pause, pauseImage, ocispec.ImageConfig{Entrypoint: []string{"/catatonit", "-P"}}, catatonit))
	n.WriteFile("cni/bridge.conflist", string(bridgeNetwork("kubelet", "10.98.0.0/16")))
	daemon := startDaemon(t, n, "containerd", "--config="+n.WriteFile("cri.toml", fmt.Sprintf(criConfig, n.Dir, peerRunDir(n), cniPlugins(t))))
	socket := peerRunDir(n) + "/containerd.sock"
	daemon.Await(t, func(ctx context.Context) error {
		return exec.CommandContext(ctx, "ctr", "--address="+socket, "version").Run()
	})
	for _, archive := range []string{pause, testhost.ImageArchive(t)} {
		run(t, "ctr", "--address="+socket, "--namespace=k8s.io", "images", "import", archive)
	}
	return daemon
}

func startDaemon(t testing.TB, n *node.Node, argv ...string) *testhost.Process {
	log := filepath.Join(n.Dir, argv[0]+".log")
	daemon := testhost.StartProcess(t, log, argv...)
	t.Cleanup(func() {
		daemon.Stop(t, syscall.SIGKILL)
		if t.Failed() {
			t.Logf("%s's log ends:\n%s", argv[0], testhost.Tail(log, 20))
		}
	})
	return daemon
}

func (kubelet) placed([]string, bool) {}

func (k kubelet) awaitReady(count int) {
	k.node.Eventually(func() error { return k.ready(k.t.Context(), count) })
}

func (kubelet) ready(ctx context.Context, count int) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:10255/pods", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var list struct{ Items []*v1.Pod }
	if err := json.NewDecoder(response.Body).Decode(&list); err != nil {
		return err
	}
	if !allReady(list.Items, count) {
		return fmt.Errorf("the kubelet has %d pods, and not yet %d that are ready", len(list.Items), count)
	}
	return nil
}

// remove ends when the last pod has left the bridge. That favours the kubelet, which deletes containers and files later.
func (k kubelet) remove(pods []*node.Pod) {
	for _, pod := range pods {
		pod.Remove()
	}
	for deadline := time.Now().Add(testhost.Patience); ; time.Sleep(10 * time.Millisecond) {
		ports, err := os.ReadDir("/sys/class/net/kubelet0/brif")
		must(k.t, err)
		if len(ports) == 0 {
			return
		}
		if time.Now().After(deadline) {
			k.t.Fatalf("the kubelet has not removed %d pods", len(ports))
		}
	}
}
