package api

import (
	"crypto/tls"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/types"
)

func TestRequestsPastALimitAreRefused(t *testing.T) {
	a := newAgentWithNode(t)
	patch := func(operations, code int, want string) {
		t.Helper()
		const operation = `{"op":"test","path":"/metadata/name","value":"box"}`
		body := "[" + strings.Repeat(operation+",", operations-1) + operation + "]"
		a.expectHTTP(http.MethodPatch, nodePath, body, code, want, "Content-Type", string(types.JSONPatchType))
	}
	patch(maxPatchOperations, http.StatusOK, "box")
	patch(maxPatchOperations+1, http.StatusRequestEntityTooLarge, "may have 10000 operations")
	a.expectHTTP(http.MethodGet, nodePath, "", http.StatusRequestHeaderFieldsTooLarge, "", "Padding", strings.Repeat("x", maxHeaderBytes+8<<10))
}

func TestSocketPathThatLinuxWouldCutIsRefused(t *testing.T) {
	if _, err := Listen(t.TempDir() + "/" + strings.Repeat("x", maxSocketPath)); err == nil || !strings.Contains(err.Error(), "shorter --run-dir") {
		t.Errorf("got %v", err)
	}
}

// crowdedListener always has one more caller.
type crowdedListener struct{ net.Listener }

func (crowdedListener) Accept() (net.Conn, error) {
	conn, caller := net.Pipe()
	return conn, caller.Close()
}

func (crowdedListener) Close() error { return nil }

func TestConnectionPastTheLimitWaitsForAnotherToClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, accepted := Secure(crowdedListener{}, new(tls.Config)), make(chan net.Conn, maxConnections+1)
		go func() {
			for range cap(accepted) {
				conn, _ := listener.Accept()
				accepted <- conn
			}
		}()
		if synctest.Wait(); len(accepted) != maxConnections {
			t.Errorf("%d connections are open", len(accepted))
		}
		must(t, (<-accepted).Close())
		if synctest.Wait(); len(accepted) != maxConnections {
			t.Errorf("after one has closed, %d are", len(accepted))
		}
	})
}
