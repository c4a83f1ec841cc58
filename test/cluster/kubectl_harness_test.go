//go:build cluster

package cluster

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/minilet/minilet/test/internal/chart"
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
		u := &kubectlUser{n, t, n.WriteFile("kubeconfig", n.Minilet("kubeconfig"))}
		u.must(os.Chmod(u.kubeconfig, 0o600))
		story(u)
	}, node.Flags("--api-listen=:6443", "--restart-backoff=5m", "--restart-backoff-max=5m")) // nothing here may wait for a back-off
}

func (u *kubectlUser) must(err error) {
	u.t.Helper()
	if err != nil {
		u.t.Fatal(err)
	}
}

// client prepares a program that has the node's kubeconfig, and keeps all its files with the node's.
func (u *kubectlUser) client(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(u.t.Context(), testhost.Patience)
	u.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(cmd.Environ(), "KUBECONFIG="+u.kubeconfig, "KUBE_EDITOR=sed -i /replicas:/s/2/3/", "HOME="+u.Dir,
		"XDG_CONFIG_HOME="+u.Dir+"/config", "XDG_CACHE_HOME="+u.Dir+"/cache", "XDG_DATA_HOME="+u.Dir+"/data", "XDG_STATE_HOME="+u.Dir+"/data")
	return cmd
}

func (u *kubectlUser) command(line string) *exec.Cmd {
	return u.client("kubectl", strings.Fields(line)...)
}

// succeeds runs a command that must succeed, and print something that matches each pattern.
func (u *kubectlUser) succeeds(cmd *exec.Cmd, patterns ...string) string {
	u.t.Helper()
	output, err := cmd.CombinedOutput()
	if line := strings.Join(cmd.Args, " "); err != nil {
		u.t.Errorf("%s: %v\n%s", line, err, output)
	} else {
		u.match(line, string(output), patterns)
	}
	return string(output)
}

// fails runs a command that must fail, and say something that matches the pattern.
func (u *kubectlUser) fails(cmd *exec.Cmd, pattern string) {
	u.t.Helper()
	line := strings.Join(cmd.Args, " ")
	output, err := cmd.CombinedOutput()
	if err == nil {
		u.t.Errorf("%s succeeded:\n%s", line, output)
	}
	u.match(line, string(output), []string{pattern})
}

// kubectl runs a command that must succeed, and print something that matches each pattern.
func (u *kubectlUser) kubectl(line string, patterns ...string) string {
	u.t.Helper()
	return u.succeeds(u.command(line), patterns...)
}

// helm is the same for Helm.
func (u *kubectlUser) helm(line string, patterns ...string) string {
	u.t.Helper()
	return u.succeeds(u.client("helm", strings.Fields(line)...), patterns...)
}

// writeChart makes a chart of these files, such as "values.yaml" and "templates/app.yaml", and returns its folder.
func (u *kubectlUser) writeChart(name string, files map[string]string) string {
	u.t.Helper()
	for file, content := range files {
		u.WriteFile(filepath.Join("charts", name, file), content)
	}
	return filepath.Dir(u.WriteFile(filepath.Join("charts", name, "Chart.yaml"), "{apiVersion: v2, version: 1.0.0, name: "+name+"}"))
}

// starterChart returns the folder of a new chart as `helm create` makes it, with the test image.
func (u *kubectlUser) starterChart(name string) string {
	u.t.Helper()
	dir := filepath.Join(u.Dir, "charts", name)
	u.must(chart.Starter(u.t.Context(), dir))
	return dir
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
	u.fails(u.command(line), pattern)
}

func (u *kubectlUser) helmFails(line, pattern string) {
	u.t.Helper()
	u.fails(u.client("helm", strings.Fields(line)...), pattern)
}

// expectNames asserts that `kubectl get` lists just these objects.
func (u *kubectlUser) expectNames(what string, want ...string) {
	u.t.Helper()
	if got := strings.Fields(u.kubectl("get -o name " + what)); !slices.Equal(got, want) {
		u.t.Errorf("kubectl get %s lists %v, want %v", what, got, want)
	}
}

// awaitKubectl repeats a command until it prints something that matches the pattern.
func (u *kubectlUser) awaitKubectl(line, pattern string) {
	u.t.Helper()
	u.Eventually(func() error {
		if output, err := u.command(line).CombinedOutput(); err != nil || !regexp.MustCompile("(?m)"+pattern).Match(output) {
			return errors.Join(fmt.Errorf("kubectl %s printed nothing like %q:\n%s", line, pattern, output), err)
		}
		return nil
	})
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
