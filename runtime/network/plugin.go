package network

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
)

// outputWait is how long a plugin's output may stay open after it has ended.
const outputWait = 5 * time.Second

// pluginRunner runs each plugin in a process group of its own. The library's runner kills only the plugin, and leaves
// its children, such as a hung IPAM plugin or iptables, to change the host after the chain has been undone.
type pluginRunner struct{ version.PluginDecoder }

func (*pluginRunner) FindInPath(plugin string, dirs []string) (string, error) {
	return invoke.FindInPath(plugin, dirs)
}

func (*pluginRunner) ExecPlugin(ctx context.Context, path string, config []byte, environ []string) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = environ, bytes.NewReader(config), &stdout, &stderr
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, outputWait
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err := cmd.Run()
	if err == nil {
		_, _ = stderr.WriteTo(os.Stderr) // the plugin's log
		return stdout.Bytes(), nil
	}
	if errors.Is(err, exec.ErrWaitDelay) {
		_ = cmd.Cancel() // whoever holds the output may have left the group
	}
	if reported := new(types.Error); json.Unmarshal(stdout.Bytes(), reported) == nil && reported.Msg != "" {
		return nil, reported
	}
	return nil, fmt.Errorf("%w: %s%s", err, &stdout, &stderr)
}
