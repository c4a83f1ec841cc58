//go:build cluster

package cluster

import (
	"bufio"
	"bytes"
	"context"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// kubectlUser has the real kubectl, and the kubeconfig of a node with no control plane.
type kubectlUser struct {
	*node.Node
	t          *testing.T
	kubeconfig string
}

func kubectlRun(t *testing.T, story func(*kubectlUser)) {
	t.Helper()
	node.Run(t, func(n *node.Node) {
		story(&kubectlUser{n, t, n.WriteFile("kubeconfig", n.Minilet("kubeconfig"))})
	}, node.Flags("--api-listen=:6443", "--restart-backoff=5m", "--restart-backoff-max=5m")) // nothing here may wait for a back-off
}

func (u *kubectlUser) must(err error) {
	u.t.Helper()
	if err != nil {
		u.t.Fatal(err)
	}
}

func (u *kubectlUser) command(line string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(u.t.Context(), testhost.Patience)
	u.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "kubectl", strings.Fields(line)...)
	cmd.Env = append(cmd.Environ(), "KUBECONFIG="+u.kubeconfig, "HOME="+u.Dir, "KUBE_EDITOR=sed -i /replicas:/s/2/3/")
	return cmd
}

// kubectl runs a command that must succeed, and print something that matches each pattern.
func (u *kubectlUser) kubectl(line string, patterns ...string) string {
	u.t.Helper()
	output, err := u.command(line).CombinedOutput()
	if err != nil {
		u.t.Errorf("kubectl %s: %v\n%s", line, err, output)
	} else {
		u.match("kubectl "+line, string(output), patterns)
	}
	return string(output)
}

// minilet is the same for minilet's own CLI.
func (u *kubectlUser) minilet(line string, patterns ...string) {
	u.t.Helper()
	u.match("minilet "+line, u.Minilet(strings.Fields(line)...), patterns)
}

// both runs a command that the two spell and answer alike.
func (u *kubectlUser) both(line string, patterns ...string) {
	u.t.Helper()
	u.kubectl(line, patterns...)
	u.minilet(line, patterns...)
}

func (u *kubectlUser) refused(line, pattern string) {
	u.t.Helper()
	output, err := u.command(line).CombinedOutput()
	if err == nil {
		u.t.Errorf("kubectl %s succeeded:\n%s", line, output)
	}
	u.match("kubectl "+line, string(output), []string{pattern})
}

func (u *kubectlUser) match(command, output string, patterns []string) {
	u.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			u.t.Errorf("%s printed nothing like %q:\n%s", command, pattern, output)
		}
	}
}

// follow starts a command that goes on, and returns a function that waits for its next line with some text.
func (u *kubectlUser) follow(line string) (await func(text string)) {
	u.t.Helper()
	cmd := u.command(line)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	u.must(err)
	u.must(cmd.Start())
	lines := bufio.NewScanner(stdout)
	return func(text string) {
		u.t.Helper()
		for lines.Scan() {
			if strings.Contains(lines.Text(), text) {
				return
			}
		}
		err := cmd.Wait()
		u.t.Fatalf("kubectl %s ended (%v) before it printed %q: %s", line, err, text, &stderr)
	}
}
