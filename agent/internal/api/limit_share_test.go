package api

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type accountKey struct{}

// busyServer is behind a limiter. It answers /quick at once, keeps a watch open, and works on the rest until the test ends.
type busyServer struct {
	t       *testing.T
	limited http.Handler
	working atomic.Int32
}

func withBusyServer(t *testing.T, story func(*busyServer)) {
	synctest.Test(t, func(t *testing.T) {
		s := &busyServer{t: t}
		s.limited = limit(s, func(ctx context.Context) string { account, _ := ctx.Value(accountKey{}).(string); return account })
		story(s)
	})
}

func (s *busyServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/quick" {
		return
	}
	if r.URL.Query().Has("watch") {
		must(s.t, http.NewResponseController(w).Flush())
	}
	s.working.Add(1)
	<-r.Context().Done()
}

func (s *busyServer) send(ctx context.Context, account, path string, body io.Reader) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.limited.ServeHTTP(w, httptest.NewRequestWithContext(context.WithValue(ctx, accountKey{}, account), http.MethodGet, path, body))
	return w
}

// hold keeps requests open until leave is called.
func (s *busyServer) hold(count int, account, path string) (leave func()) {
	ctx, leave := context.WithCancel(s.t.Context())
	for range count {
		go func() {
			if code := s.send(ctx, account, path, nil).Code; code == http.StatusTooManyRequests {
				s.t.Errorf("%q was refused within its share", account)
			}
		}()
	}
	synctest.Wait()
	return leave
}

// expect wants an answer in no time: a refusal that names a limit or, for "", success.
func (s *busyServer) expect(account, path, body, limit string) {
	s.t.Helper()
	start := time.Now()
	w := s.send(s.t.Context(), account, path, strings.NewReader(body))
	refused := w.Code == http.StatusTooManyRequests && w.Header().Get("Retry-After") == "1" && strings.Contains(w.Body.String(), limit)
	if limit == "" && w.Code != http.StatusOK || limit != "" && !refused || time.Since(start) > 0 {
		s.t.Errorf("%s as %q: got %d %s after %v, want %q", path, account, w.Code, w.Body, time.Since(start), limit)
	}
}

func TestAccountPastItsShareLeavesOthersTheirs(t *testing.T) {
	withBusyServer(t, func(s *busyServer) {
		leave := s.hold(accountShare.requests, "a", "/slow")
		s.hold(accountShare.streams, "b", podsPath+"?watch=1")
		s.expect("a", "/quick", "", "one account may have 128 requests in flight")
		s.expect("b", podsPath+"?watch=1", "", "one account may have 128 watches")
		s.expect("b", podsPath+"/web/log", "", "one account may have 128 watches")
		s.expect("b", "/quick", "", "")
		s.expect("", "/quick", "", "")
		time.Sleep(time.Hour)
		if got := int(s.working.Load()) - accountShare.streams; got != accountShare.turns {
			s.t.Errorf("%d of one account's requests are worked on at once", got)
		}
		leave()
		synctest.Wait()
		s.expect("a", "/quick", "", "")
	})
}

func TestAccountsTogetherLeaveRootItsShare(t *testing.T) {
	withBusyServer(t, func(s *busyServer) {
		for i := range 4 {
			s.hold(accountShare.streams, fmt.Sprint(i), podsPath+"?watch=1")
		}
		for i := range 4 {
			s.hold(accountShare.requests, fmt.Sprint(i), "/slow")
		}
		s.expect("new", "/quick", "", "all accounts together may have 512 requests")
		s.expect("new", podsPath+"?watch=1", "", "all accounts together may have 512 watches")
		s.expect("", "/quick", "", "")
		s.hold(rootShare.streams, "", podsPath+"?watch=1")
		s.expect("", podsPath+"?watch=1", "", "root may have 512 watches")
		s.hold(rootShare.requests, "", "/slow")
		s.expect("", "/quick", "", "root may have 2048 requests")
	})
}

func TestHungRequestsMakeWay(t *testing.T) {
	withBusyServer(t, func(s *busyServer) {
		s.hold(rootShare.turns, "", "/slow")
		time.Sleep(longestTurn)
		s.expect("", "/quick", "", "")
	})
}

func TestSlowBodiesTakeOnlyTheirSendersRoomAndNotForLong(t *testing.T) {
	withBusyServer(t, func(s *busyServer) {
		asAccount := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.limited.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), accountKey{}, "a")))
		})
		listener := pipeListener{conns: make(chan net.Conn), ctx: s.t.Context()}
		go func() { _ = Serve(s.t.Context(), listener, asAccount) }() // it ends with the listener's error
		answers := make(chan string)
		for range 4 {
			client, server := net.Pipe()
			listener.conns <- server
			fmt.Fprintf(client, "POST /quick HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n{", 2<<20)
			go func() {
				answer, _ := io.ReadAll(client) // until it is hung up on
				answers <- string(answer)
			}()
		}
		synctest.Wait()
		s.expect("a", "/quick", "{}", "one account may have 8 MiB")
		s.expect("a", "/quick", "", "")
		s.expect("b", "/quick", "{}", "")
		s.expect("", "/quick", "{}", "")
		for range 4 {
			if answer := <-answers; !strings.Contains(answer, "408 Request Timeout") {
				s.t.Errorf("got %q", answer)
			}
		}
		s.expect("a", "/quick", "{}", "")
	})
}

type pipeListener struct {
	conns chan net.Conn
	ctx   context.Context
}

func (l pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (pipeListener) Close() error   { return nil }
func (pipeListener) Addr() net.Addr { return &net.UnixAddr{} }
