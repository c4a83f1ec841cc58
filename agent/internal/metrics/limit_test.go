package metrics

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
)

func TestScrapePastTheLimitIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release, codes := make(chan struct{}), make(chan int, maxScrapes+1)
		slow := prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "slow"}, func() float64 { <-release; return 1 })
		h := handler(slog.New(slog.DiscardHandler), slow)
		for range cap(codes) {
			go func() {
				response := httptest.NewRecorder()
				h.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
				codes <- response.Code
			}()
		}
		if synctest.Wait(); len(codes) != 1 || <-codes != http.StatusServiceUnavailable {
			t.Error("not just the last scrape was refused")
		}
		close(release)
	})
}
