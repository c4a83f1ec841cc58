package probes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
)

func TestSleepHookEndsOnTimeOrWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, test := range []struct {
			seconds int64
			takes   time.Duration
			err     error
		}{{0, 0, nil}, {5, 5 * time.Second, nil}, {math.MaxInt64, 30 * time.Second, context.DeadlineExceeded}} {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			began := time.Now()
			err := RunHook(ctx, &v1.LifecycleHandler{Sleep: &v1.SleepAction{Seconds: test.seconds}}, Target{})
			cancel()
			if took := time.Since(began); took != test.takes || !errors.Is(err, test.err) {
				t.Errorf("sleep %d took %v and gave %v", test.seconds, took, err)
			}
		}
	})
}

func TestExecHookFailsWithItsOutput(t *testing.T) {
	for code, want := range map[int]string{0: "<nil>", 3: "command exited with 3: [drain now]"} {
		target := Target{Exec: func(_ context.Context, argv []string, output io.Writer) (int, error) {
			_, err := fmt.Fprintln(output, argv)
			return code, err
		}}
		err := RunHook(t.Context(), &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{"drain", "now"}}}, target)
		if fmt.Sprint(err) != want {
			t.Errorf("exit code %d gave %v, want %s", code, err, want)
		}
	}
}

func TestHTTPHookTakesAnyStatusAndSendsNoCredentialsAfterFallingBack(t *testing.T) {
	seen := make(chan string, 1)
	action := serve(t, "HTTP", func(w http.ResponseWriter, r *http.Request) {
		seen <- r.UserAgent() + " " + r.Header.Get("Authorization")
		w.WriteHeader(http.StatusInternalServerError)
	})
	action.HTTPHeaders = []v1.HTTPHeader{{Name: "Authorization", Value: "token"}}
	for scheme, want := range map[v1.URIScheme]string{"HTTP": "kube-lifecycle/1.37 token", "HTTPS": "kube-lifecycle/1.37 "} {
		action.Scheme = scheme
		if err := RunHook(t.Context(), &v1.LifecycleHandler{HTTPGet: action}, loopback); err != nil {
			t.Fatalf("%s: %v", scheme, err)
		}
		if got := <-seen; got != want {
			t.Errorf("%s: the server saw %q, want %q", scheme, got, want)
		}
	}
}

func TestHooksThatCannotBeDeliveredFail(t *testing.T) {
	for name, hook := range map[string]v1.LifecycleHandler{
		"refused":   {HTTPGet: &v1.HTTPGetAction{Port: refusingPort(t)}},
		"tcpSocket": {TCPSocket: &v1.TCPSocketAction{Port: portOf(listen(t))}},
	} {
		if RunHook(t.Context(), &hook, loopback) == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
