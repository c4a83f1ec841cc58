package api

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/agenttest/fake"
	"github.com/minilet/minilet/agent/internal/store"
)

const patience = time.Minute

// testAgent is the real server and store, on a real socket.
type testAgent struct {
	*store.Store
	t      *testing.T
	node   *fake.Node
	runDir string
	stop   func()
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
	a := &testAgent{t: t, node: &fake.Node{}, runDir: runDir}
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
	return NewHandler(Config{Store: a.Store, Node: a.node, Version: "v9.9.9", Log: slog.New(slog.DiscardHandler)})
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
