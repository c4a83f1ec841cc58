package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/agent/agenttest/fake"
	"github.com/minilet/minilet/runtime"
)

func TestExecCarriesStreamsAndTheExitCode(t *testing.T) {
	a := agentWithPods(t)
	a.Node.OnExec = fake.EchoCommand
	const ending = "command terminated with exit code 3\n"
	input := strings.Repeat("0123456789\x00\n", 200_000)
	a.launch("exec -i web -- cat -n a&b ", input).expect(outcome{stdout: input, stderr: `app ["cat" "-n" "a&b" ""]` + "\n" + ending, code: 3})
	a.launch("exec web -- cat", "unread").expect(outcome{stderr: "app [\"cat\"]\n" + ending, code: 3})
	a.launch("exec -it web -- cat", "x").expect(outcome{stdout: "x", code: 3,
		stderr: "Unable to use a TTY - input is not a terminal or the right kind of file\napp [\"cat\"]\n" + ending})
	a.fails("exec web ls", "expected 'exec POD -- COMMAND")
}

func TestExecTellsSuccessFromACommandThatCannotRun(t *testing.T) {
	a := agentWithPods(t)
	a.Node.OnExec = func(_ context.Context, _ string, p runtime.Process) (int, error) {
		if p.Argv[0] == "true" {
			return 0, nil
		}
		return 0, errors.New("not running")
	}
	a.prints("exec web -- true")
	a.fails("exec web -- ls", "not running")
}

func TestExecEndsWithACommandThatLeavesItsInputUnread(t *testing.T) {
	a := agentWithPods(t)
	output := strings.Repeat("answer", 100_000)
	a.Node.OnExec = func(_ context.Context, _ string, p runtime.Process) (int, error) {
		_, err := io.WriteString(p.Stdout, output)
		return 0, err
	}
	a.launch("exec -i web -- head", strings.Repeat("y\n", 4<<20)).expect(outcome{stdout: output})
}

func TestExecFailsWhenItsOutputCannotBeWritten(t *testing.T) {
	a := agentWithPods(t)
	a.Node.OnExec = func(_ context.Context, _ string, p runtime.Process) (int, error) {
		_, err := fmt.Fprintln(p.Stdout, "backup")
		return 0, err
	}
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	must(t, err)
	defer full.Close()
	cmd := a.command("exec web -- dump")
	var stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = full, &stderr
	if err := cmd.Run(); err == nil || !strings.Contains(stderr.String(), "no space left") {
		t.Errorf("got %v, %q", err, &stderr)
	}
}

func TestExecEndsWithEitherSide(t *testing.T) {
	a := agentWithPods(t)
	ended := make(chan struct{}, 2)
	a.Node.OnExec = func(ctx context.Context, _ string, p runtime.Process) (int, error) {
		fmt.Fprintln(p.Stdout, "running")
		<-ctx.Done()
		ended <- struct{}{}
		return 0, ctx.Err()
	}
	killed := a.launch("exec web -- sleep", "")
	killed.expectLine("running")
	must(t, killed.cmd.Process.Kill())
	killed.finish()
	receive(t, ended)

	abandoned := a.launch("exec web -- sleep", "")
	abandoned.expectLine("running")
	a.Stop()
	receive(t, ended)
	if got := abandoned.finish(); got.code != 1 {
		t.Errorf("a command cut off by the agent's stop: %+v", got)
	}
}

func TestExecTerminalIsRawFollowsResizesAndIsRestored(t *testing.T) {
	a := agentWithPods(t)
	sizes := make(chan runtime.WindowSize, 2)
	a.Node.OnExec = func(_ context.Context, _ string, p runtime.Process) (int, error) {
		sizes <- <-p.Resize
		sizes <- <-p.Resize
		key, err := bufio.NewReader(p.Stdin).ReadByte()
		return int(key), err
	}
	cmd := a.command("exec -it web -- sh")
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Cols: 80, Rows: 24})
	must(t, err)
	defer terminal.Close()

	first := receive(t, sizes)
	must(t, pty.Setsize(terminal, &pty.Winsize{Cols: 100, Rows: 30}))
	if got := fmt.Sprint(first, receive(t, sizes)); got != "{80 24} {100 30}" {
		t.Errorf("sizes: %s", got)
	}
	const controlC = 3 // a cooked terminal would make it a signal
	_, err = terminal.Write([]byte{controlC})
	must(t, err)
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != controlC {
		t.Errorf("Ctrl-C did not reach the command: %v", err)
	}
	mode, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	must(t, err)
	if mode.Lflag&unix.ECHO == 0 {
		t.Error("the terminal was left raw")
	}
}
