package node

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minilet/minilet/test/testhost"
)

// Name is the node's name.
const Name = "node-1"

// Node is one agent, its containerd and their folders.
type Node struct {
	// The folders behind the flags of the same names.
	Manifests, StateDir, RunDir, LogDir, ImageDir string
	// Dir holds all of these but RunDir, and has room for a test's own files.
	Dir string
	// Flags follow the node's own at the next StartAgent, and so override them.
	Flags []string
	// Containerd is nil if the agent runs a private one.
	Containerd *testhost.Daemon

	t          testing.TB
	api        *http.Client
	agent      *testhost.Process
	config     string   // an empty file, in place of the machine's
	ownMounts  []string // the mounts of a node without pods
	ownLinks   []string
	private    bool
	startLater bool
}

// An Option changes how a node starts.
type Option func(*Node)

// Flags adds flags to `minilet run`.
func Flags(flags ...string) Option { return func(n *Node) { n.Flags = append(n.Flags, flags...) } }

// PrivateContainerd has the agent run a containerd of its own.
func PrivateContainerd(n *Node) { n.private = true }

// Stopped leaves it to the test to call StartAgent, once it has prepared the node.
func Stopped(n *Node) { n.startLater = true }

// Start starts a node on the current host, and resets it when the test ends. Tests use Run.
func Start(t testing.TB, options ...Option) *Node {
	t.Helper()
	testhost.Require(t)
	n := &Node{t: t}
	for _, option := range options {
		option(n)
	}
	var err error
	n.Dir, err = os.MkdirTemp("/var/lib", "node-")
	n.must(err)
	n.Manifests, n.StateDir, n.LogDir, n.ImageDir = n.Dir+"/manifests", n.Dir+"/state", n.Dir+"/logs", n.Dir+"/images"
	n.RunDir = "/run/" + filepath.Base(n.Dir)
	n.must(errors.Join(os.Mkdir(n.Manifests, 0o755), os.Mkdir(n.ImageDir, 0o755)))
	n.config = n.WriteFile("empty.yaml", "")
	n.api = socketClient(n.Socket())
	n.ownLinks = n.podLinks()
	n.AddImage(testhost.ImageArchive(t))
	if !n.private {
		n.Containerd = testhost.Containerd(t)
	}
	t.Cleanup(n.reset)
	if !n.startLater {
		n.StartAgent()
	}
	return n
}

// Socket returns the path of the agent's API socket.
func (n *Node) Socket() string { return n.RunDir + "/minilet.sock" }

// AddImage copies an archive into the image folder.
func (n *Node) AddImage(archive string) {
	n.t.Helper()
	content, err := os.ReadFile(archive)
	n.must(err)
	n.place(filepath.Join(n.ImageDir, filepath.Base(archive)), content)
}

// AgentFlags returns all the flags that `minilet run` and `minilet reset` get.
func (n *Node) AgentFlags() []string {
	containerd := "private"
	if n.Containerd != nil {
		containerd = n.Containerd.Address
	}
	return append([]string{
		"--config=" + n.config,
		"--manifests=" + n.Manifests, "--state-dir=" + n.StateDir, "--run-dir=" + n.RunDir,
		"--log-dir=" + n.LogDir, "--image-dir=" + n.ImageDir, "--containerd=" + containerd,
		"--node-name=" + Name, "--restart-backoff=200ms", "--restart-backoff-max=1s",
		// However full the machine's disk is, that is no pressure. A test may add thresholds for a mount of its own.
		"--eviction-hard=memory.available<100Mi", "--image-gc-high-threshold=100",
		// No query is meant for the machine's own resolvers. A file that is missing counts as empty.
		"--resolv-conf=/run/no-resolv.conf",
	}, n.Flags...)
}

// StartAgent starts the agent and waits until it has recovered.
func (n *Node) StartAgent() {
	n.t.Helper()
	n.StartProgram(testhost.Minilet(n.t))
}

// StartProgram is StartAgent with another build of minilet.
func (n *Node) StartProgram(path string) {
	n.t.Helper()
	first := n.agent == nil
	n.agent = testhost.StartProcess(n.t, n.agentLog(), slices.Concat([]string{path, "run"}, n.AgentFlags())...)
	n.agent.Await(n.t, func(ctx context.Context) error {
		body, err := n.open(ctx, "/readyz?exclude=storage")
		if err != nil {
			return err
		}
		return body.Close()
	})
	if first && !n.startLater {
		n.ownMounts = n.mounts()
	}
}

// StopAgent sends SIGTERM, and expects a clean exit.
func (n *Node) StopAgent() {
	n.t.Helper()
	if code := n.agent.Stop(n.t, syscall.SIGTERM); code != 0 {
		n.t.Fatalf("the agent exited with %d after SIGTERM", code)
	}
}

// KillAgent sends SIGKILL.
func (n *Node) KillAgent() {
	n.t.Helper()
	n.agent.Stop(n.t, syscall.SIGKILL)
}

// AgentPID returns the agent's process ID.
func (n *Node) AgentPID() int { return n.agent.PID() }

// AgentLog returns what all runs of the agent have logged.
func (n *Node) AgentLog() string {
	n.t.Helper()
	return n.ReadFile(n.agentLog())
}

func (n *Node) agentLog() string { return n.Dir + "/agent.log" }

func (n *Node) agentRuns() bool { return n.agent != nil && !n.agent.Exited() }

// Eventually waits until check returns nil. It is for what no watch reports, such as a file or a port.
func (n *Node) Eventually(check func() error) {
	n.t.Helper()
	deadline := time.Now().Add(testhost.Patience)
	pause := 5 * time.Millisecond
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			n.t.Fatalf("after %v: %v", testhost.Patience, err)
		}
		time.Sleep(pause)
		pause = min(2*pause, 200*time.Millisecond)
	}
}

// reset reports on a failed test, and takes the node off the host.
func (n *Node) reset() {
	defer n.reportRaces()
	if n.t.Failed() {
		if n.agentRuns() {
			n.t.Logf("pods:\n%s", n.Try("", "get", "pods", "-A").Stdout)
		}
		timelines, _ := filepath.Glob(n.Dir + "/timelines/*/events")
		for _, file := range timelines {
			n.t.Logf("timeline of %s:\n%v", filepath.Base(filepath.Dir(file)), n.readTimeline(file))
		}
		n.t.Logf("the agent's log ends:\n%s", testhost.Tail(n.agentLog(), 80))
	}
	if n.agentRuns() {
		n.KillAgent()
	}
	if said, _ := os.ReadFile(n.RunDir + "/traffic/output"); len(said) > 0 { // a panic, or a data race
		n.t.Errorf("the traffic process has said:\n%s", said)
	}
	n.reviveContainerd()
	n.Minilet(append([]string{"reset", "--claims"}, n.AgentFlags()...)...)
	if mounts := n.mounts(); len(mounts) > 0 {
		n.t.Fatalf("mounts are left after `minilet reset`: %s", strings.Join(mounts, ", "))
	}
	if keepers, traffic := n.LogKeepers(), n.TrafficProcesses(); len(keepers)+len(traffic) > 0 {
		n.t.Fatalf("the log keepers %v and the traffic processes %v are left after `minilet reset`", keepers, traffic)
	}
}

// reportRaces covers every minilet that has run on this host: agents, killed or not, and the CLI. RACE=1 sets the path.
func (n *Node) reportRaces() {
	reports, _ := filepath.Glob("/var/log/race.*")
	for _, report := range reports {
		n.t.Errorf("the race detector has found:\n%.6000s", n.ReadFile(report))
	}
}

func (n *Node) reviveContainerd() {
	if n.Containerd != nil && !n.Containerd.Running() {
		n.Containerd.Start(n.t)
	}
}

func (n *Node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}
