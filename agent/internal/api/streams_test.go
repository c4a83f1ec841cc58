package api

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/minilet/minilet/runtime"
)

func TestLogsPassesOnItsOptions(t *testing.T) {
	a := agentWithPods(t)
	pair := readyPod("pair")
	pair.Spec.InitContainers = []v1.Container{{Name: "setup"}}
	pair.Spec.Containers = append(pair.Spec.Containers, v1.Container{Name: "proxy"})
	a.Pods.Put(pair)
	a.node.logs = func(_ context.Context, options v1.PodLogOptions, w io.Writer) error {
		return json.NewEncoder(w).Encode(options)
	}
	a.prints("logs pod/web", `{"container":"app"}`)
	a.prints("logs pair -c setup -p --tail=0 --since=1500ms --timestamps --limit-bytes=9",
		`{"container":"setup","previous":true,"sinceSeconds":2,"timestamps":true,"tailLines":0,"limitBytes":9}`)
	a.prints("logs pair proxy --since-time=2026-01-02T04:04:05+01:00", `{"container":"proxy","sinceTime":"2026-01-02T03:04:05Z"}`)
	a.launch("logs pair", "").expect(outcome{
		stdout: lines(`{"container":"app"}`), stderr: lines(`Defaulted container "app" out of: app, proxy, setup (init)`),
	})
	a.expectHTTP("GET", podsPath+"/pair/log", "", 400, "a container name must be specified")
	a.fails("logs pair -c db", "container db is not valid for pod pair out of: app, proxy, setup")
	a.fails("logs gone", `pods "gone" not found`)
	a.fails("logs web --tail=-2", "--tail must be")
}

func TestFollowedLogArrivesLineByLineAndNeverFailsSilently(t *testing.T) {
	a := agentWithPods(t)
	seen := make(chan struct{})
	a.node.logs = func(_ context.Context, options v1.PodLogOptions, w io.Writer) error {
		if options.Previous {
			return apierrors.NewBadRequest("no previous run")
		}
		fmt.Fprintln(w, "first")
		<-seen
		return errors.New("disk failure")
	}
	a.fails("logs web -p", "Error from server (BadRequest): no previous run")
	logs := a.launch("logs web -f", "")
	logs.expectLine("first")
	close(seen)
	logs.expect(outcome{stderr: "error: the log of web/app broke off: unexpected EOF\n", code: 1})
}

func TestSilentLogStillAnswers(t *testing.T) {
	a := agentWithPods(t)
	a.node.logs = func(ctx context.Context, _ v1.PodLogOptions, _ io.Writer) error { <-ctx.Done(); return ctx.Err() }
	if code, _ := a.open("GET", podsPath+"/web/log?follow=true", ""); code != http.StatusOK {
		t.Errorf("got %d", code)
	}
}

// echoCommand copies stdin to stdout, names itself on stderr, and exits with 3.
func echoCommand(_ context.Context, container string, p runtime.Process) (int, error) {
	if p.Stdin != nil {
		if _, err := io.Copy(p.Stdout, p.Stdin); err != nil {
			return 0, err
		}
	}
	fmt.Fprintf(p.Stderr, "%s %q\n", container, p.Argv)
	return 3, nil
}

func TestExecCarriesStreamsAndTheExitCode(t *testing.T) {
	a := agentWithPods(t)
	a.node.exec = echoCommand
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
	a.node.exec = func(_ context.Context, _ string, p runtime.Process) (int, error) {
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
	a.node.exec = func(_ context.Context, _ string, p runtime.Process) (int, error) {
		_, err := io.WriteString(p.Stdout, output)
		return 0, err
	}
	a.launch("exec -i web -- head", strings.Repeat("y\n", 4<<20)).expect(outcome{stdout: output})
}

func TestExecFailsWhenItsOutputCannotBeWritten(t *testing.T) {
	a := agentWithPods(t)
	a.node.exec = func(_ context.Context, _ string, p runtime.Process) (int, error) {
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
	a.node.exec = func(ctx context.Context, _ string, p runtime.Process) (int, error) {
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
	a.stop()
	receive(t, ended)
	if got := abandoned.finish(); got.code != 1 {
		t.Errorf("a command cut off by the agent's stop: %+v", got)
	}
}

func TestExecTerminalIsRawFollowsResizesAndIsRestored(t *testing.T) {
	a := agentWithPods(t)
	sizes := make(chan runtime.WindowSize, 2)
	a.node.exec = func(_ context.Context, _ string, p runtime.Process) (int, error) {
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

// overTCP serves the API on loopback, for the clients that cannot dial a unix socket.
func (a *testAgent) overTCP() *rest.Config {
	server := httptest.NewServer(a.handler())
	a.t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL}
}

func TestExecOverWebSocket(t *testing.T) {
	a := agentWithPods(t)
	a.node.exec = echoCommand
	config := a.overTCP()
	run := func(protocols ...string) (string, error) {
		executor, err := remotecommand.NewWebSocketExecutorForProtocols(config, "GET", config.Host+podsPath+"/web/exec?command=ls&stderr=true", protocols...)
		must(t, err)
		var stderr bytes.Buffer
		err = executor.StreamWithContext(t.Context(), remotecommand.StreamOptions{Stderr: &stderr})
		return stderr.String(), err
	}
	if stderr, err := run("v5.channel.k8s.io", "v4.channel.k8s.io"); stderr != "app [\"ls\"]\n" || fmt.Sprint(err) != "command terminated with exit code 3" {
		t.Errorf("got %q, %v", stderr, err)
	}
	if _, err := run("v5.channel.k8s.io"); !httpstream.IsUpgradeFailure(err) {
		t.Errorf("kubectl would not fall back to SPDY on %v", err)
	}
}

func TestPortForwardReachesThePodsPort(t *testing.T) {
	a := agentWithPods(t)
	a.node.dial = func(port int32) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			request, _ := bufio.NewReader(far).ReadString('\n')
			fmt.Fprint(far, port, " got ", request)
		}()
		return near, nil
	}
	config := a.overTCP()
	transport, upgrader, err := spdy.RoundTripperFor(config)
	must(t, err)
	target, err := url.Parse(config.Host + podsPath + "/web/portforward")
	must(t, err)
	ready := make(chan struct{})
	forwarder, err := portforward.NewOnAddresses(spdy.NewDialer(upgrader, &http.Client{Transport: transport}, "POST", target),
		[]string{"127.0.0.1"}, []string{":8080"}, t.Context().Done(), ready, io.Discard, io.Discard)
	must(t, err)
	go func() { _ = forwarder.ForwardPorts() }()
	receive(t, ready)
	ports, err := forwarder.GetPorts()
	must(t, err)

	for range 2 {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", ports[0].Local))
		must(t, err)
		fmt.Fprintln(conn, "hello")
		if answer, err := bufio.NewReader(conn).ReadString('\n'); answer != "8080 got hello\n" {
			t.Errorf("got %q, %v", answer, err)
		}
		must(t, conn.Close())
	}
}
