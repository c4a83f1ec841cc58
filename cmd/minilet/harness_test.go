package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/minilet/minilet/agent/agenttest"
)

const (
	patience = time.Minute
	// asCLI is the variable that makes the test binary run as minilet.
	asCLI = "RUN_AS_MINILET"
)

func TestMain(m *testing.M) {
	if os.Getenv(asCLI) != "" {
		main()
	}
	m.Run()
}

// testAgent is an agent, and the means to run the CLI against it.
type testAgent struct {
	*agenttest.Agent
	t *testing.T
}

func newAgent(t *testing.T) *testAgent {
	t.Helper()
	t.Parallel()
	return &testAgent{agenttest.New(t), t}
}

func (a *testAgent) command(line string) *exec.Cmd {
	a.t.Helper()
	binary, err := os.Executable()
	must(a.t, err)
	ctx, cancel := context.WithTimeout(a.t.Context(), patience)
	a.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, strings.Split(line, " ")...)
	cmd.Env = []string{asCLI + "=1", "MINILET_RUN_DIR=" + a.RunDir, "MINILET_CONFIG=" + os.DevNull, "TZ=UTC"}
	return cmd
}

// process is a run of the CLI.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdout *bufio.Reader
	stderr bytes.Buffer
}

// outcome is how a run of the CLI ends.
type outcome struct {
	stdout, stderr string
	code           int
}

func (a *testAgent) launch(line, stdin string) *process {
	a.t.Helper()
	p := &process{t: a.t, cmd: a.command(line)}
	stdout, err := p.cmd.StdoutPipe()
	must(a.t, err)
	p.stdout, p.cmd.Stderr, p.cmd.Stdin = bufio.NewReader(stdout), &p.stderr, strings.NewReader(stdin)
	must(a.t, p.cmd.Start())
	return p
}

func (p *process) finish() outcome {
	p.t.Helper()
	stdout, err := io.ReadAll(p.stdout)
	must(p.t, err)
	if err := p.cmd.Wait(); !errors.As(err, new(*exec.ExitError)) {
		must(p.t, err)
	}
	return outcome{string(stdout), p.stderr.String(), p.cmd.ProcessState.ExitCode()}
}

func (p *process) expect(want outcome) {
	p.t.Helper()
	if got := p.finish(); got != want {
		p.t.Errorf("minilet %q: exit %d, want %d\nstdout:\n%.4000s\nwant:\n%.4000s\nstderr: %q\nwant:   %q",
			p.cmd.Args[1:], got.code, want.code, got.stdout, want.stdout, got.stderr, want.stderr)
	}
}

func (p *process) expectLine(want string) {
	p.t.Helper()
	if got, err := p.stdout.ReadString('\n'); got != want+"\n" {
		p.t.Fatalf("minilet %q printed %q (%v), want %q", p.cmd.Args[1:], got, err, want)
	}
}

// prints runs a command that must succeed with exactly these lines.
func (a *testAgent) prints(line string, stdout ...string) {
	a.t.Helper()
	a.launch(line, "").expect(outcome{stdout: lines(stdout...)})
}

// fails runs a command that must exit with 1, and say why.
func (a *testAgent) fails(line, why string) {
	a.t.Helper()
	if got := a.launch(line, "").finish(); got.code != 1 || got.stdout != "" || !strings.Contains(got.stderr, why) {
		a.t.Errorf("minilet %s: got %+v, want exit 1 with %q", line, got, why)
	}
}

func lines(all ...string) string { return strings.Join(append(all, ""), "\n") }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(patience):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}
