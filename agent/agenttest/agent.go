// Package agenttest serves the real API from a real store, over a fake node, for the tests of the CLI.
package agenttest

import (
	"context"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/agenttest/fake"
	"github.com/minilet/minilet/agent/internal/api"
	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// Version is what the agent says that it is.
const Version = "v9.9.9"

// The kind that only minilet has, which a test outside the agent cannot import.
type (
	// Manifest is a file of the manifest directory.
	Manifest = kinds.Manifest
	// ManifestStatus is what has become of the file.
	ManifestStatus = kinds.ManifestStatus
)

// Stale is the state of a Manifest whose last good version is in force.
const Stale = kinds.Stale

// Agent listens on the socket in its RunDir.
type Agent struct {
	*store.Store
	Node     *fake.Node
	RunDir   string
	Watching chan struct{} // gets a value for each watch that arrives
	Stop     func()

	t *testing.T
}

// New starts an agent that lasts as long as the test.
func New(t *testing.T) *Agent {
	t.Helper()
	runDir, err := os.MkdirTemp("", "run") // t.TempDir can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(runDir) })
	a := &Agent{t: t, Node: &fake.Node{}, RunDir: runDir, Watching: make(chan struct{}, 100)}
	a.Start()
	return a
}

// Socket is where the agent listens.
func (a *Agent) Socket() string { return filepath.Join(a.RunDir, "minilet.sock") }

// Start serves a new store, as a restarted agent does.
func (a *Agent) Start(pods ...*v1.Pod) {
	a.t.Helper()
	log := slog.New(slog.DiscardHandler)
	a.Store = store.New(log, "box")
	for _, pod := range pods {
		a.Pods.Put(pod)
	}
	listener, err := api.Listen(a.Socket())
	if err != nil {
		a.t.Fatal(err)
	}
	handler := a.noteWatches(api.NewHandler(api.Config{Store: a.Store, Node: a.Node, Version: Version, Log: log}))
	ctx, cancel := context.WithCancel(context.Background())
	go a.Collect(ctx)
	served := make(chan error)
	go func() { served <- api.Serve(ctx, listener, handler) }()
	a.Stop = sync.OnceFunc(func() {
		cancel()
		if err := <-served; err != nil {
			a.t.Error(err)
		}
	})
	a.t.Cleanup(a.Stop)
}

func (a *Agent) noteWatches(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			a.Watching <- struct{}{}
		}
		next.ServeHTTP(w, r)
	}
}
