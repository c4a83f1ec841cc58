package api

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsv1alpha1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime"
)

const patience = time.Minute

var binDir string

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "minilet-cli"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binDir)
	m.Run()
}

// buildCLI gives the tests the real binary: package main cannot import this package, nor this package it.
var buildCLI = sync.OnceValues(func() (string, error) {
	const source = "../../../cmd/minilet"
	// Looking at the sources makes `go test` forget a cached result when they change.
	if err := filepath.Walk(source, func(_ string, _ fs.FileInfo, err error) error { return err }); err != nil {
		return "", err
	}
	binary := filepath.Join(binDir, "minilet")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, source).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the CLI: %w\n%s", err, output)
	}
	return binary, nil
})

// fakeNode does what a test has told it to.
type fakeNode struct {
	logs        func(context.Context, v1.PodLogOptions, io.Writer) error
	exec        func(context.Context, string, runtime.Process) (int, error)
	dial        func(port int32) (net.Conn, error)
	deletePod   func(name string, graceSeconds *int64) error
	deleteClaim func(name string) error
	evictPod    func(pod *v1.Pod, graceSeconds *int64) (stays bool)
	edit        func(func(*v1.Node) error) error
	usage       statsv1alpha1.Summary
	notReady    error
}

func (n *fakeNode) Logs(ctx context.Context, _, _ string, opts v1.PodLogOptions, w io.Writer) error {
	return n.logs(ctx, opts, w)
}

func (n *fakeNode) Exec(ctx context.Context, _, _, container string, p runtime.Process) (int, error) {
	return n.exec(ctx, container, p)
}

func (n *fakeNode) Dial(_ context.Context, _, _ string, port int32) (net.Conn, error) {
	return n.dial(port)
}
func (n *fakeNode) DeletePod(_, name string, grace *int64) error { return n.deletePod(name, grace) }
func (n *fakeNode) DeleteClaim(_, name string) error             { return n.deleteClaim(name) }
func (n *fakeNode) Ready() error                                 { return n.notReady }

func (n *fakeNode) Edit(change func(*v1.Node) error) error { return n.edit(change) }

func (n *fakeNode) EvictPod(_ context.Context, pod *v1.Pod, grace *int64) (bool, error) {
	return n.evictPod(pod, grace), nil
}

func (n *fakeNode) Usage(context.Context) (*statsv1alpha1.Summary, error) { return &n.usage, nil }

// testAgent is the real server and store, on a real socket.
type testAgent struct {
	*store.Store
	t        *testing.T
	node     *fakeNode
	runDir   string
	watching chan struct{} // gets a value for each watch that arrives
	stop     func()
}

func newAgent(t *testing.T) *testAgent {
	t.Helper()
	t.Parallel()
	return newSerialAgent(t)
}

// newSerialAgent is for a test that measures the whole process, and so must not run beside others.
func newSerialAgent(t *testing.T) *testAgent {
	t.Helper()
	runDir, err := os.MkdirTemp("", "run") // t.TempDir can be too long for a socket
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(runDir)) })
	a := &testAgent{t: t, node: &fakeNode{}, runDir: runDir, watching: make(chan struct{}, 100)}
	a.start()
	return a
}

// start serves a new store, as a restarted agent does.
func (a *testAgent) start(pods ...*v1.Pod) {
	a.Store = store.New(slog.New(slog.DiscardHandler), "box")
	for _, pod := range pods {
		a.Pods.Put(pod)
	}
	listener, err := Listen(a.socket())
	must(a.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	h := a.handler()
	go func() { served <- Serve(ctx, listener, h) }()
	a.stop = sync.OnceFunc(func() {
		cancel()
		must(a.t, <-served)
	})
	a.t.Cleanup(a.stop)
}

func (a *testAgent) handler() http.Handler {
	h := NewHandler(Config{Store: a.Store, Node: a.node, Version: "v9.9.9", Log: slog.New(slog.DiscardHandler)})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			a.watching <- struct{}{}
		}
		h.ServeHTTP(w, r)
	})
}

func (a *testAgent) socket() string { return filepath.Join(a.runDir, "minilet.sock") }

func (a *testAgent) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", a.socket())
}

// open sends a request. Headers come as name, value.
func (a *testAgent) open(method, path, body string, headers ...string) (int, io.Reader) {
	a.t.Helper()
	request, err := http.NewRequestWithContext(a.t.Context(), method, "http://minilet"+path, strings.NewReader(body))
	must(a.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	client := http.Client{Transport: &http.Transport{DialContext: a.dial}, Timeout: patience}
	response, err := client.Do(request)
	must(a.t, err)
	a.t.Cleanup(func() { response.Body.Close() })
	return response.StatusCode, response.Body
}

func (a *testAgent) expectHTTP(method, path, body string, wantCode int, want string, headers ...string) {
	a.t.Helper()
	code, response := a.open(method, path, body, headers...)
	got, err := io.ReadAll(response)
	must(a.t, err)
	if code != wantCode || !strings.Contains(string(got), want) {
		a.t.Errorf("%s %s: got %d %s, want %d with %q", method, path, code, got, wantCode, want)
	}
}

func (a *testAgent) command(line string) *exec.Cmd {
	a.t.Helper()
	binary, err := buildCLI()
	must(a.t, err)
	ctx, cancel := context.WithTimeout(a.t.Context(), patience)
	a.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, strings.Split(line, " ")...)
	cmd.Env = []string{"MINILET_RUN_DIR=" + a.runDir, "MINILET_CONFIG=" + os.DevNull, "TZ=UTC"}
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

// metadata makes an object ten days old, so that its AGE holds still.
func metadata(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name, CreationTimestamp: metav1.NewTime(time.Now().Add(-241 * time.Hour)),
		Labels: map[string]string{"app": name}, Annotations: map[string]string{store.FileAnnotation: name + ".yaml"},
	}
}

func pendingPod(name string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metadata("default", name),
		Spec:       v1.PodSpec{NodeName: "box", Containers: []v1.Container{{Name: "app", Image: "app:1"}}},
		Status:     v1.PodStatus{Phase: v1.PodPending},
	}
}

func readyPod(name string) *v1.Pod {
	pod := pendingPod(name)
	pod.Status = v1.PodStatus{
		Phase: v1.PodRunning, PodIP: "10.88.0.2",
		Conditions:        []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}},
		ContainerStatuses: []v1.ContainerStatus{{Name: "app", Ready: true, State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}},
	}
	return pod
}
