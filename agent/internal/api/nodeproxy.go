package api

import (
	"net/http"
	"net/url"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// RouteNodeProxy serves the node's figures at nodes/NAME/proxy too, where scrapers look for a kubelet's. No other route
// is served there: the right to that subresource would be the right to them all.
func RouteNodeProxy(routes *http.ServeMux, nodeName string) {
	for _, path := range []string{"/metrics", "/metrics/cadvisor", "/metrics/resource", "/stats/summary", "/healthz"} {
		routes.Handle("GET /api/v1/nodes/{name}/proxy"+path, handler(func(w http.ResponseWriter, r *http.Request) error {
			if name := r.PathValue("name"); name != nodeName {
				return apierrors.NewNotFound(v1.Resource("nodes"), name)
			}
			r = r.Clone(r.Context())
			r.URL = &url.URL{Path: path, RawQuery: r.URL.RawQuery}
			routes.ServeHTTP(w, r)
			return nil
		}))
	}
}
