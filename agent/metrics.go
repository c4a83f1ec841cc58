package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/net/netutil"

	"github.com/minilet/minilet/agent/internal/api"
	"github.com/minilet/minilet/agent/internal/metrics"
	"github.com/minilet/minilet/agent/internal/usage"
)

const (
	// healthTimeout is how long the pods' workers get to answer /healthz.
	healthTimeout = 5 * time.Second

	// Limits on the metrics address, whose clients are strangers.
	maxMetricsConnections = 64
	metricsTimeout        = 30 * time.Second
)

func (p *parts) openMetrics(context.Context) (err error) {
	p.usage, err = usage.New(usage.Config{NodeName: p.config.NodeName, StateDir: p.config.StateDir, Pods: p.store.Pods, Cgroups: p.cgroups})
	if err != nil {
		return err
	}
	p.metrics = metrics.New(metrics.Config{Version: Version(), Store: p.store, Usage: p.usage.Totals, Log: p.log})
	return nil
}

// addMetrics serves metrics, usage and health. The pods' workers start when recovered is closed.
func (p *parts) addMetrics(recovered <-chan struct{}) error {
	p.always(p.metrics.Run)
	p.routes.Handle("GET /metrics", p.metrics.All)
	p.routes.Handle("GET /metrics/resource", p.metrics.Resource)
	p.routes.HandleFunc("GET /stats/summary", p.serveSummary)
	p.routes.Handle("GET /healthz", healthz(recovered, p.responsive))
	if p.config.MetricsListen == "" {
		return nil
	}
	listener, err := p.listen(p.config.MetricsListen)
	if err != nil {
		return fmt.Errorf("metrics-listen: %w", err)
	}
	p.tasks = append(p.tasks, func(ctx context.Context) error {
		return api.Serve(ctx, netutil.LimitListener(listener, maxMetricsConnections), public(p.routes))
	})
	return nil
}

// public is the part of routes that needs no authentication.
func public(routes http.Handler) http.Handler {
	allowed := http.NewServeMux()
	for _, path := range []string{"/metrics", "/metrics/resource", "/healthz", "/readyz"} {
		allowed.Handle("GET "+path, routes)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, deadline := http.NewResponseController(w), time.Now().Add(metricsTimeout)
		if conn.SetReadDeadline(deadline) == nil && conn.SetWriteDeadline(deadline) == nil {
			allowed.ServeHTTP(w, r)
		}
	})
}

func (p *parts) serveSummary(w http.ResponseWriter, r *http.Request) {
	summary, err := p.usage.Summary(r.Context())
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(summary) // the client has gone
}

func healthz(recovered <-chan struct{}, responsive func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), healthTimeout)
		defer cancel()
		select {
		case <-recovered:
			if err := responsive(ctx); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
		default: // a slow start is for /readyz to tell
		}
		fmt.Fprint(w, "ok")
	}
}
