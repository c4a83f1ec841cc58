package node

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/minilet/minilet/test/testhost"
)

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Command prepares minilet's CLI for this node, for a test that needs a pipe or a terminal.
// It is killed when ctx ends.
func (n *Node) Command(ctx context.Context, args ...string) *exec.Cmd {
	n.t.Helper()
	cmd := exec.CommandContext(ctx, testhost.Minilet(n.t), args...)
	cmd.Env = append(os.Environ(), "MINILET_RUN_DIR="+n.RunDir, "MINILET_CONFIG="+n.config)
	return cmd
}

// Try runs minilet's CLI, which may fail.
func (n *Node) Try(stdin string, args ...string) Result {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testhost.Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := n.Command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		n.t.Fatalf("minilet %s did not finish: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Minilet runs minilet's CLI, expects success and returns what it printed.
func (n *Node) Minilet(args ...string) string {
	n.t.Helper()
	result := n.Try("", args...)
	if result.Code != 0 {
		n.t.Fatalf("minilet %s exited with %d:\n%s%s", strings.Join(args, " "), result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Ctr runs containerd's own client in minilet's namespace, and returns what it printed.
func (n *Node) Ctr(args ...string) string {
	n.t.Helper()
	daemon := n.Containerd
	if daemon == nil {
		sockets, _ := filepath.Glob(n.RunDir + "/*/containerd.sock")
		if len(sockets) != 1 {
			n.t.Fatalf("the private containerd has the sockets %q", sockets)
		}
		daemon = &testhost.Daemon{Address: sockets[0]}
	}
	return daemon.Ctr(n.t, "minilet", args...)
}

// rows splits a table that ctr has printed, less its header.
func rows(table string) (rows [][]string) {
	_, body, _ := strings.Cut(table, "\n")
	for line := range strings.Lines(body) {
		rows = append(rows, strings.Fields(line))
	}
	return rows
}
