package proxy

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
)

// from is a connection that only has addresses.
type from struct {
	net.Conn
	ip string
}

func (f from) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(f.ip)} }
func (f from) LocalAddr() net.Addr  { return &net.TCPAddr{IP: net.IPv6loopback} }

func TestWhoMakesWayAtTheLimit(t *testing.T) {
	const a, b, c = "192.0.2.1", "192.0.2.2", "192.0.2.3"
	for name, test := range map[string]struct {
		arrivals []string
		busy     []int
		victim   int
	}{
		"the one with the most":              {[]string{a, b, b, b, c}, nil, 1},
		"its idle connection first":          {[]string{a, b, b, b, c}, []int{1, 2}, 3},
		"else a busy one":                    {[]string{a, b, b, b, c}, []int{1, 2, 3}, 1},
		"itself, if it wants more":           {[]string{a, b, b, b, b}, []int{1, 2, 3}, 4},
		"no busy one for an equal":           {[]string{a, a, b, c, b}, []int{0, 1, 2, 3}, 4},
		"a network of IPv6 counts as one":    {[]string{a, "2001:db8::1", "2001:db8::2", "2001:db8:1::1", c}, nil, 1},
		"of equals, the one idle for longer": {[]string{a, b, c, "192.0.2.4", "192.0.2.5"}, []int{0}, 1},
	} {
		all := newClients(4)
		var accepted []*connection
		for _, ip := range test.arrivals[:4] {
			conn, victim := all.add(from{ip: ip})
			if accepted = append(accepted, conn); victim != nil {
				t.Errorf("%s: one is closed while there is room", name)
			}
		}
		for _, i := range test.busy {
			accepted[i].beginRequest()
		}
		if last, victim := all.add(from{ip: test.arrivals[4]}); victim != append(accepted, last)[test.victim] {
			t.Errorf("%s: a connection from %s is closed, want number %d", name, victim.remoteIP, test.victim)
		}
	}
}

func TestRequestsThatNeverEndKeepNobodyOut(t *testing.T) {
	arrived, ended := make(chan struct{}), make(chan struct{}, 16)
	f := start(t, backend(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/endless" {
			arrived <- struct{}{}
			<-r.Context().Done()
			ended <- struct{}{}
		}
	}))
	const capacity = 4
	f.clients.mu.Lock()
	f.clients.capacity = capacity
	f.clients.mu.Unlock()
	for _, ip := range []string{"127.0.0.2", "127.0.0.3"} {
		client := f.client()
		client.Transport.(*http.Transport).DialContext = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}}).DialContext
		for range capacity {
			go func() {
				if response, err := client.Post("https://"+f.secure+"/endless", "", nil); err == nil {
					response.Body.Close()
				}
			}()
			await(t, "a request", arrived)
		}
		f.do(client, http.MethodGet, "https://"+f.secure, "").expect(t, 503, "Too many")
	}
	f.raw("GET / HTTP/1.1", "Host: a").expect(t, 200, "")
	for range capacity {
		await(t, "a greedy client's requests to end", ended)
	}
	if shed := f.Counters().ShedConnections; shed != 1 {
		t.Errorf("%d connections were shed, want one", shed)
	}
}

func TestSilentConnectionsKeepNobodyOut(t *testing.T) {
	f := start(t, backend(t, says("ok")))
	f.clients.mu.Lock()
	f.clients.capacity = 8
	f.clients.mu.Unlock()
	visitor := dial(t, f.plain, "127.0.0.2")
	first := dial(t, f.plain, "127.0.0.3")
	for range 20 {
		dial(t, f.plain, "127.0.0.3")
	}
	for _, conn := range []net.Conn{dial(t, f.plain, "127.0.0.4"), visitor} {
		exchangeOn(t, conn, "GET / HTTP/1.1", "Host: a").expect(t, 200, "ok")
	}
	if _, err := io.ReadAll(first); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the oldest silent connection is still open")
	}
	if got := f.Counters(); got.Connections != 8 || got.ShedConnections != 15 {
		t.Errorf("%d connections are open and %d shed, want 8 and 15", got.Connections, got.ShedConnections)
	}
}

func TestDrainAnswersOnceMoreAndLetsClientsLeave(t *testing.T) {
	f := start(t, backend(t, says("ok")))
	client, drained := f.client(), make(chan struct{})
	ask := func() {
		for _, url := range f.bothSchemes() {
			f.do(client, http.MethodPost, url, "").expect(t, 200, "ok")
		}
	}
	ask()
	for _, listener := range f.listeners {
		must(t, listener.Close()) // so only the open connections can be answered
	}
	f.draining.Store(true) // as Drain is about to
	go func() { f.Drain(t.Context()); close(drained) }()
	select {
	case <-f.clients.gone():
		t.Fatal("the connections have gone already")
	default:
	}
	ask()
	await(t, "the drain", drained)
}
