package footprint

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestProfilesAreServedOnlyOnTheSocket(t *testing.T) {
	routes := http.NewServeMux()
	AddProfiles(routes)
	for want, address := range map[int]net.Addr{http.StatusOK: &net.UnixAddr{}, http.StatusForbidden: &net.TCPAddr{}} {
		ctx, response := context.WithValue(t.Context(), http.LocalAddrContextKey, address), httptest.NewRecorder()
		routes.ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodGet, "/debug/pprof/heap", nil))
		if response.Code != want {
			t.Errorf("over %T: status %d, want %d", address, response.Code, want)
		}
	}
}
