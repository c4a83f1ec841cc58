//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/minilet/minilet/test/internal/node"
)

// numbers is what `seq 600000` prints: more than kubectl takes in for a slow reader, and less than the sockets hold.
var numbers = sync.OnceValue(func() string {
	var all []byte
	for n := range int64(600_000) {
		all = append(strconv.AppendInt(all, n+1, 10), '\n')
	}
	return string(all)
})

// readSlowly takes 8 s over numbers, so kubectl's first ping, at 5 s, comes when the agent has nothing left to write.
func readSlowly(from io.Reader) string {
	var all strings.Builder
	for {
		if _, err := io.CopyN(&all, from, 25_000); err != nil {
			return all.String()
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// expectNumbers runs a command that must print numbers on the stream that pipe gives, and exit with code.
func expectNumbers(t *testing.T, cmd *exec.Cmd, pipe func(*exec.Cmd) (io.ReadCloser, error), code int) {
	output, err := pipe(cmd)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Error(err)
		return
	}
	defer output.Close()
	got := readSlowly(output)
	got = strings.TrimSuffix(got, fmt.Sprintf("command terminated with exit code %d\n", code))
	if err := cmd.Wait(); got != numbers() || cmd.ProcessState.ExitCode() != code {
		t.Errorf("%q gave %d of %d bytes and %v, not exit code %d", cmd.Args, len(got), len(numbers()), err, code)
	}
}

func withScript(cmd *exec.Cmd, script string) *exec.Cmd {
	cmd.Args = append(cmd.Args, "--", "sh", "-c", script)
	return cmd
}

func withInput(cmd *exec.Cmd, input string) *exec.Cmd {
	cmd.Stdin = strings.NewReader(input)
	return cmd
}

func TestKubectlStreamsAreWholeForASlowReader(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		pod := u.ApplyPod("web", `containers: [{name: main, command: [sh, -c, "seq 600000 | tee /timeline/numbers; exec nc -ll -p 80 -e cat /timeline/numbers"]}]`)
		pod.Await(node.Ready)
		u.Eventually(func() error {
			if last := pod.Logs("main", "--tail=1"); !strings.Contains(last, "600000") {
				return fmt.Errorf("the log ends in %q", last)
			}
			return nil
		})
		pod.Exec("main", "until netstat -ltn | grep -q ':80 '; do sleep 0.1; done")
		u.follow("port-forward web 18080:80")("Forwarding from 127.0.0.1:18080")

		stdout, stderr := (*exec.Cmd).StdoutPipe, (*exec.Cmd).StderrPipe
		var readers sync.WaitGroup
		for _, check := range []func(){
			func() { expectNumbers(t, withScript(u.command("exec web"), "seq 600000; exit 7"), stdout, 7) },
			func() { expectNumbers(t, withScript(u.command("exec web"), "seq 600000 >&2; exit 7"), stderr, 7) },
			func() { expectNumbers(t, withInput(u.command("exec -i web -- cat"), numbers()), stdout, 0) },
			func() { expectNumbers(t, withInput(u.command("exec -i web -- seq 600000"), numbers()), stdout, 0) },
			func() { expectNumbers(t, u.command("logs web"), stdout, 0) },
			func() {
				expectNumbers(t, u.command(fmt.Sprint("logs web -f --limit-bytes=", len(numbers()))), stdout, 0)
			},
			func() {
				expectNumbersOnTerminal(t, withScript(u.command("exec -it web"), "stty -opost; cat /timeline/numbers; exit 7"))
			},
			func() { expectNumbersFrom(t, "127.0.0.1:18080") },
		} {
			readers.Go(check)
		}
		readers.Wait()
	})
}

func expectNumbersOnTerminal(t *testing.T, cmd *exec.Cmd) {
	terminal, keyboard, err := pty.Open()
	if err != nil {
		t.Error(err)
		return
	}
	defer terminal.Close()
	defer keyboard.Close()
	cmd.Stdin = keyboard
	expectNumbers(t, cmd, (*exec.Cmd).StdoutPipe, 7)
}

func expectNumbersFrom(t *testing.T, address string) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Error(err)
		return
	}
	defer conn.Close()
	if got := readSlowly(conn); got != numbers() {
		t.Errorf("port-forward gave %d of %d bytes", len(got), len(numbers()))
	}
}

func TestKubectlExecThatBreaksFailsAndLeavesNoCommand(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		pod := u.ApplyPod("web", `containers: [{name: main, args: [wait]}]`)
		pod.Await(node.Ready)
		gone := func(name string) error {
			for _, file := range must(filepath.Glob("/proc/*/cmdline")) {
				if line, _ := os.ReadFile(file); string(line) == "/testapp\x00"+name+"\x00wait\x00" {
					return errors.New(name + ": the command runs on")
				}
			}
			return nil
		}
		// The command reads none of its input, behind which kubectl's hang-up is stuck.
		interrupt := func(name string, how func(kubectl *exec.Cmd)) {
			cmd := withInput(u.command("exec -i web -- /testapp "+name+" wait"), strings.Repeat(numbers(), 4))
			u.must(cmd.Start())
			pod.AwaitMarks(name + " start")
			if gone(name) == nil {
				t.Fatalf("%s: the command is not to be seen", name)
			}
			how(cmd)
			if cmd.Wait() == nil {
				t.Errorf("%s: kubectl exited with 0", name)
			}
		}

		interrupt("client-killed", func(kubectl *exec.Cmd) { u.must(kubectl.Process.Kill()) })
		u.Eventually(func() error { return gone("client-killed") })
		interrupt("agent-stopped", func(*exec.Cmd) { u.StopAgent() })
		u.Eventually(func() error { return gone("agent-stopped") })
		u.StartAgent()
		interrupt("agent-killed", func(*exec.Cmd) { u.KillAgent() })
		u.StartAgent()
		u.Eventually(func() error { return gone("agent-killed") })
	})
}

// streamsSlowlyThroughAPIServer has the API server pass SPDY on. What it translates to a WebSocket, it ends by itself.
func streamsSlowlyThroughAPIServer(_ cluster, u user) {
	u.create(podYAML("app", idle))
	u.awaitPod("app", serving)
	cmd := withScript(u.command("exec", "app"), "seq 600000; exit 7")
	cmd.Env = append(cmd.Environ(), "KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false")
	expectNumbers(u.T, cmd, (*exec.Cmd).StdoutPipe, 7)
}
