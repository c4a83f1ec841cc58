package agent

import (
	"context"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"runtime"
	"runtime/debug"
	"time"
)

const (
	// quietAfter is how long the pods must have been unchanged for the node to count as idle.
	quietAfter = 3 * time.Second
	// gcPercent is half of Go's own. Live objects that lie among a burst's garbage keep its pages from being returned,
	// and the heap is so small that collecting it more often costs little.
	gcPercent = 50
)

// returnMemory hands the garbage of a burst of work back to the kernel. An idle agent allocates too little to set off
// a collection, and Go would keep room for twice the live heap even then.
func (p *parts) returnMemory(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	changed := make(chan struct{}, 1)
	go p.store.Pods.Notify(ctx, changed)
	quiet := time.NewTimer(quietAfter)
	for {
		select {
		case <-changed:
			quiet.Reset(quietAfter)
		case <-quiet.C:
			runtime.GC() // pools are emptied by two collections, and idle stacks are halved by each
			debug.FreeOSMemory()
		case <-ctx.Done():
			return
		}
	}
}

// addProfiles serves Go's profiles on the socket, and not over TCP.
func (p *parts) addProfiles() {
	for path, serve := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "trace": pprof.Trace} {
		p.routes.HandleFunc("GET /debug/pprof/"+path, func(w http.ResponseWriter, r *http.Request) {
			if _, onSocket := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); !onSocket {
				http.Error(w, "profiles are served only on the agent's socket", http.StatusForbidden)
				return
			}
			serve(w, r)
		})
	}
}
