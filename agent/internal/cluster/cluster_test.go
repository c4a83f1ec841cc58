package cluster

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/minilet/minilet/agent/internal/store"
)

// clientOf is for what a real API server cannot be brought to do in a test's time.
func clientOf(t *testing.T, answer http.HandlerFunc) (*client, *httptest.Server) {
	server := httptest.NewServer(answer)
	t.Cleanup(server.Close)
	config := &rest.Config{Host: server.URL}
	link := newLink(config)
	api, err := link.client()
	if err := errors.Join(err, link.use(config)); err != nil {
		t.Fatal(err)
	}
	return api, server
}

func TestDeletionIsFinishedThoughTheLastStatusIsRefused(t *testing.T) {
	for _, test := range []struct {
		phase   v1.PodPhase
		answer  int
		removed bool
	}{
		{v1.PodSucceeded, http.StatusUnprocessableEntity, true},
		{v1.PodSucceeded, http.StatusInternalServerError, false},
		{v1.PodRunning, http.StatusUnprocessableEntity, false},
	} {
		var removed atomic.Bool
		api, _ := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodDelete {
				removed.Store(true)
			} else {
				w.WriteHeader(test.answer)
			}
			fmt.Fprint(w, "{}")
		})
		s := newPodSync(&Member{Config: Config{Store: store.New(slog.Default(), "node")}, api: api})
		t.Cleanup(s.stale.ShutDown)
		remote := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "pod", UID: "uid", DeletionTimestamp: new(metav1.Now())}}
		s.remote[nameOf(remote)] = remote
		s.Store.Pods.Put(&v1.Pod{ObjectMeta: remote.ObjectMeta, Status: v1.PodStatus{Phase: test.phase}})
		if err := s.reconcile(t.Context(), nameOf(remote)); removed.Load() != test.removed || (err == nil) != test.removed {
			t.Errorf("%+v: removed is %t, and the error %v", test, removed.Load(), err)
		}
	}
}

func TestRangeOfAnEarlierClusterIsPassedOver(t *testing.T) {
	m := &Member{Config: Config{Credentials: Credentials{StateDir: t.TempDir()}}}
	record := []byte(`{"version": 1, "podCIDR": "10.244.1.0/24"}`)
	if err := errors.Join(os.Mkdir(folder(m.StateDir), 0o700), writePrivate(m.networkFile(), record)); err != nil {
		t.Fatal(err)
	}
	for _, verdict := range []error{errors.New("it is outside --cluster-cidr"), nil} {
		m.SetPodCIDR = func(netip.Prefix) error { return verdict }
		if m.restorePodCIDR(); (m.NetworkReady() == nil) != (verdict == nil) {
			t.Errorf("the bridge says %v, and the network %v", verdict, m.NetworkReady())
		}
	}
}

func TestRefusalAfterACutIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	tried := outages(slog.New(slog.NewTextHandler(&log, nil)), "ask")
	cut, expired := errors.New("no route"), apierrors.NewUnauthorized("expired")
	for _, err := range []error{cut, cut, expired, cut, expired, nil, net.ErrClosed} {
		tried(err)
	}
	if got := log.String(); strings.Count(got, "\n") != 3 || !strings.Contains(got, "expired") {
		t.Errorf("the log is:\n%s", got)
	}
}
