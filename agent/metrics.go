package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/net/netutil"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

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
	p.routes.Handle("GET /stats/summary", serveSummary(p.usage.Summary))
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

// withUsageAs is the routes, with the usage that they serve passed through view.
func (p *parts) withUsageAs(view func(*stats.Summary) *stats.Summary) http.Handler {
	viewed := func(summary *stats.Summary, err error) (*stats.Summary, error) {
		if err != nil {
			return nil, err
		}
		return view(summary), nil
	}
	routes := http.NewServeMux()
	routes.Handle("/", p.routes)
	routes.Handle("GET /metrics/resource", metrics.Resource(p.log, func() (*stats.Summary, error) { return viewed(p.usage.Totals()) }))
	routes.Handle("GET /stats/summary", serveSummary(func(ctx context.Context) (*stats.Summary, error) { return viewed(p.usage.Summary(ctx)) }))
	return routes
}

func serveSummary(measure func(context.Context) (*stats.Summary, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		summary, err := measure(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(summary) // the client has gone
	}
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
