package agent

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/minilet/minilet/agent/internal/pod"
)

func TestHealthFailsWhenAStartedWorkerHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recovered := make(chan struct{})
		handler := healthz(recovered, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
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

func TestAgentIsNotResponsiveWhileOneLoopHangs(t *testing.T) {
	var hang error
	p := &parts{pods: new(pod.Manager), loops: []func() error{func() error { return hang }, func() error { return nil }}}
	for _, hang = range []error{nil, errors.New("hung")} {
		if err := p.responsive(t.Context()); !errors.Is(err, hang) {
			t.Errorf("got %v, want %v", err, hang)
		}
	}
}
