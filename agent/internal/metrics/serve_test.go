package metrics

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
)

func TestHealthFailsWhenAStartedWorkerHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recovered := make(chan struct{})
		handler := Healthz(recovered, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		expect := func(want int) {
			t.Helper()
			answer := httptest.NewRecorder()
			handler(answer, httptest.NewRequest(http.MethodGet, "/healthz", nil))
			if answer.Code != want {
				t.Errorf("got %d, want %d", answer.Code, want)
			}
		}
		expect(http.StatusOK)
		close(recovered)
		expect(http.StatusServiceUnavailable)
	})
}
