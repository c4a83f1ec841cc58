//go:build privileged

package runtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

// writerFunc lets a test act on output as it arrives.
type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func sleepingRun(t *testing.T) (*testNode, Run) {
	n := newTestNode(t)
	run := firstRun(n.unconnectedPod(v1.PodSpec{}), 0)
	launch := n.script("sleep 600")
	launch.Env = []string{"COLOUR=red"}
	n.start(run, launch)
	return n, run
}

func TestExecCarriesStreamsAndExitCode(t *testing.T) {
	n, run := sleepingRun(t)
	for _, input := range []string{"", "short", strings.Repeat("0123456789", 200_000)} {
		var stdout, stderr strings.Builder
		code, err := n.Exec(n.ctx, run, Process{
			Argv: []string{"sh", "-c", "cat; echo $COLOUR >&2; exit 4"}, Stdin: strings.NewReader(input), Stdout: &stdout, Stderr: &stderr,
		})
		if err != nil || code != 4 || stdout.String() != input || stderr.String() != "red\n" {
			t.Errorf("code %d, error %v, %d of %d bytes, stderr %q", code, err, stdout.Len(), len(input), stderr.String())
		}
	}
	wantText(t, "with a child left in the background", n.shell(run, "sleep 600 & echo done"), "done")
	wantText(t, "with one that keeps writing", strings.Trim(n.shell(run, "while printf .; do sleep 0.05; done & printf done"), "."), "done")

	if _, err := n.Exec(n.ctx, run, Process{Argv: []string{"no-such"}}); !errors.Is(err, ErrStart) {
		t.Errorf("a missing program: %v", err)
	}
	n.must(n.Kill(n.ctx, run))
	_, err := n.Wait(n.ctx, run)
	n.must(err)
	if _, err := n.Exec(n.ctx, run, Process{Argv: []string{"true"}}); !errors.Is(err, ErrLost) {
		t.Errorf("in an ended container: %v", err)
	}
}

func TestExecThatAnAgentAbandonedAtItsStartDoesNotHoldUpTheShim(t *testing.T) {
	n, run := sleepingRun(t)
	process := Process{Argv: []string{"sleep", "601"}}
	e := &execution{runtime: n.Runtime, tasks: n.client.TaskService(), container: run.ID(), id: execPrefix + "abandoned"}
	spec, err := e.processSpec(n.ctx, process)
	n.must(err)
	streams, err := openExecStreams(n.runDir(run).path(e.id), process)
	n.must(err)
	for _, output := range streams.outputs {
		n.must(output.from.Close())
	}
	outcome := make(chan error, 1)
	go func() {
		_, err := e.start(n.ctx, spec, streams)
		outcome <- err
	}()
	n.eventually("the process runs", func() error {
		if len(processesWith("sleep\x00601")) == 0 {
			return errors.New("there is none")
		}
		return nil
	})

	n.endOrphanedExecs() // as the next agent does
	if err := <-outcome; err != nil && mentions(err, "deadline exceeded") {
		t.Errorf("the shim has waited until it gave up: %v", err)
	}
	n.eventually("the process is gone", func() error { return noneOf(processesWith("sleep\x00601")) })
	wantText(t, "the next exec", n.shell(run, "echo done"), "done")
}

func TestExecOutputIsCompleteForASlowReader(t *testing.T) {
	n, run := sleepingRun(t)
	total := 0
	_, err := n.Exec(n.ctx, run, Process{Argv: []string{"head", "-c", "100000", "/dev/zero"}, Stdout: writerFunc(func(p []byte) (int, error) {
		if total == 0 {
			time.Sleep(2 * outputLinger)
		}
		total += len(p)
		return len(p), nil
	})})
	if err != nil || total != 100000 {
		t.Errorf("%d bytes, %v", total, err)
	}
}

func TestExecOutputOutlivesItsContainer(t *testing.T) {
	n, run := sleepingRun(t)
	const size = 120_000 // more than the FIFO holds, and little enough for the process to end unread
	total := 0
	code, err := n.Exec(n.ctx, run, Process{Argv: []string{"sh", "-c", fmt.Sprintf("head -c %d /dev/zero; exit 7 # 4343", size)}, Stdout: writerFunc(func(p []byte) (int, error) {
		if total == 0 {
			n.eventually("the process has ended", func() error { return noneOf(processesWith("exit 7 # 4343")) })
			n.shell(run, "true") // by then Exec has heard of it
			n.must(n.Kill(n.ctx, run))
			exit, err := n.Wait(n.ctx, run)
			n.must(err)
			_, err = n.Release(n.ctx, run, exit)
			n.must(err)
		}
		total += len(p)
		return len(p), nil
	})})
	if err != nil || code != 7 || total != size {
		t.Errorf("%d bytes, code %d, error %v", total, code, err)
	}
}

func TestExecInputEndsThoughContainerdIsDown(t *testing.T) {
	n, run := sleepingRun(t)
	input, feed := io.Pipe()
	echoed, ended := make(chan struct{}, 1), make(chan error, 1)
	go func() {
		code, err := n.Exec(n.ctx, run, Process{Argv: []string{"sh", "-c", "cat; exit 7"}, Stdin: input, Stdout: writerFunc(func(p []byte) (int, error) {
			echoed <- struct{}{}
			return len(p), nil
		})})
		if err == nil && code != 7 {
			err = fmt.Errorf("exit code %d", code)
		}
		ended <- err
	}()
	_, err := feed.Write([]byte{'x'})
	n.must(err)
	<-echoed
	n.daemon.Kill(t)
	n.must(feed.Close())
	n.daemon.Start(t)
	n.must(<-ended)
}

func TestExecTerminalFollowsItsWindow(t *testing.T) {
	n, run := sleepingRun(t)
	sizes := make(chan WindowSize, 8)
	sizes <- WindowSize{Width: 100, Height: 30}
	var screen strings.Builder
	code, err := n.Exec(n.ctx, run, Process{
		Argv: []string{"sh", "-c", `stty size; until [ "$(stty size)" = "40 120" ]; do sleep 0.02; done; read name; cat; echo "hello $name"`},
		TTY:  true, Resize: sizes, Stdin: strings.NewReader("you\n"),
		Stdout: writerFunc(func(p []byte) (int, error) {
			if screen.Write(p); strings.Contains(screen.String(), "30 100") {
				sizes <- WindowSize{Width: 120, Height: 40}
			}
			return len(p), nil
		}),
	})
	if err != nil || code != 0 || !strings.Contains(screen.String(), "hello you") {
		t.Errorf("code %d, error %v, screen %q", code, err, screen.String())
	}
}

func TestAbandonedExecLeavesNoProcess(t *testing.T) {
	n, run := sleepingRun(t)
	family := []string{"sh", "-c", "(sleep 4242 &); setsid sleep 4242 & echo up; sleep 4242"}
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	for want, output := range map[error]writerFunc{
		context.Canceled: func(p []byte) (int, error) { cancel(); return len(p), nil },
		io.ErrClosedPipe: func([]byte) (int, error) { return 0, io.ErrClosedPipe },
	} {
		within := n.ctx
		if errors.Is(want, context.Canceled) {
			within = ctx
		}
		if _, err := n.Exec(within, run, Process{Argv: family, Stdout: output}); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		n.eventually("the family is gone", func() error {
			return noneOf(append(processesWith("sleep 4242"), processesWith("sleep\x004242")...)) // the shells, and their children
		})
	}
	wantText(t, "the container", n.shell(run, "echo runs on"), "runs on")
}

func TestExecThatHangsInTheOCIRuntimeBlocksNothing(t *testing.T) {
	n, run := sleepingRun(t)
	n.shell(run, "rm /etc/passwd && mkfifo /etc/passwd") // runc opens it for every exec
	ctx, cancel := context.WithTimeout(n.ctx, time.Second)
	defer cancel()
	if _, err := n.Exec(ctx, run, Process{Argv: []string{"sleep", "600"}}); err == nil {
		t.Error("the exec succeeded")
	}
	ctx, cancel = context.WithTimeout(n.ctx, time.Minute)
	defer cancel()
	_, err := n.Release(ctx, run, Exit{})
	n.must(err)
}

func TestExecOfADeadAgentDoesNotBlockRelease(t *testing.T) {
	n, run := sleepingRun(t)
	e := &execution{runtime: n.Runtime, tasks: n.client.TaskService(), container: run.ID(), id: "orphan"}
	process := Process{Argv: []string{"yes"}}
	spec, err := e.processSpec(n.ctx, process)
	n.must(err)
	streams, err := openExecStreams(n.runDir(run).path(e.id), process)
	n.must(err)
	_, err = e.start(n.ctx, spec, streams)
	n.must(err)
	streams.close()
	_, err = n.Release(n.ctx, run, Exit{})
	n.must(err)
}
