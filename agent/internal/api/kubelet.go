package api

import (
	"log/slog"
	"net/http"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

// kubeletParameters are the kubelet's names for parameters of the API's.
var kubeletParameters = map[string]string{
	v1.ExecStdinParam: "stdin", v1.ExecStdoutParam: "stdout", v1.ExecStderrParam: "stderr", v1.PortHeader: "ports",
}

// RouteKubelet serves logs, exec and port forwarding where an API server expects them of a kubelet. It does not
// authenticate.
func RouteKubelet(mux *http.ServeMux, pods *store.Table[*v1.Pod], containers Containers, log *slog.Logger) {
	streams := podStreams{containers, log}
	k := &kind[*v1.Pod]{table: pods, plural: "pods"}
	route := func(pattern string, serve func(http.ResponseWriter, *http.Request, *v1.Pod) error) {
		mux.Handle(pattern, k.withObject(func(w http.ResponseWriter, r *http.Request, pod *v1.Pod) error {
			query := r.URL.Query()
			query.Set("container", r.PathValue("container"))
			for theirs, ours := range kubeletParameters {
				query[ours] = query[theirs]
			}
			r = r.Clone(r.Context())
			r.URL.RawQuery = query.Encode()
			return serve(w, r, pod)
		}))
	}
	route("GET /containerLogs/{namespace}/{name}/{container}", streams.serveLog)
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		route(method+" /exec/{namespace}/{name}/{container}", streams.serveExec)
		route(method+" /portForward/{namespace}/{name}", streams.servePortForward)
	}
}
