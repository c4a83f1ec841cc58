package proxy

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

func TestFailedDialIsRetriedWithTheWholeBody(t *testing.T) {
	live := backend(t, says("got "))
	for _, body := range []string{"", "payment"} {
		f := start(t, refusing(t), live)
		for _, url := range slices.Repeat(f.bothSchemes(), 2) {
			f.do(f.client(), http.MethodPost, url, body).expect(t, 200, "got "+body)
		}
		if f.Counters().Retries == 0 {
			t.Error("no retry was counted")
		}
	}
	f := start(t, refusing(t), refusing(t))
	f.get("http://"+f.plain).expect(t, 502, "did not answer")
}

func TestOnlyHarmlessRequestIsRepeatedOnceABackendHasHadIt(t *testing.T) {
	var arrivals atomic.Int32
	crash := func(w http.ResponseWriter, r *http.Request) {
		says("")(w, r)
		arrivals.Add(1)
		panic(http.ErrAbortHandler)
	}
	f := start(t, backend(t, crash), backend(t, crash), backend(t, crash), backend(t, crash))
	for _, c := range []struct {
		method, body string
		want         int32
	}{{"GET", "", maxAttempts}, {"POST", "", 1}, {"POST", "payment", 1}, {"DELETE", "", 1}} {
		f.do(f.client(), c.method, "http://"+f.plain, c.body).expect(t, 502, "")
		if got := arrivals.Swap(0); got != c.want {
			t.Errorf("%s %q arrived %d times, want %d", c.method, c.body, got, c.want)
		}
	}
}

func TestEndpointThatLeavesGetsNoRequestAndLosesItsIdleConnections(t *testing.T) {
	listener, closed := listen(t), make(chan struct{}, 1)
	old := &http.Server{Handler: says("old"), ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			closed <- struct{}{}
		}
	}}
	go func() { _ = old.Serve(listener) }()
	f := start(t, listener.Addr())
	f.config.Load().pools[servicePort{"default", "app", ""}].endpoints()[0].transport(dialect{}).IdleConnTimeout = 0
	client := f.client()
	f.do(client, http.MethodPost, "http://"+f.plain, "").expect(t, 200, "old")
	f.leadTo(backend(t, says("new")))
	f.do(client, http.MethodPost, "http://"+f.plain, "").expect(t, 200, "new")
	await(t, "the old pod's connection to close", closed)
}

func TestChangeWaitsBrieflyForTheAnswersOfAnEndpointThatLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for answerAfter, want := range map[time.Duration]time.Duration{time.Millisecond: time.Millisecond, time.Hour: lastAnswersTimeout} {
			var p pool
			p.update([]netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:80")})
			time.AfterFunc(answerAfter, p.acquire("", nil).release)
			began := time.Now()
			if awaitAnswers(p.update(nil)); time.Since(began) != want || p.acquire("", nil) != nil {
				t.Errorf("with an answer after %s, the change took %s", answerAfter, time.Since(began))
			}
		}
	})
}

func TestRolloutLosesNoRequest(t *testing.T) {
	pod := func() (*http.Server, net.Addr) {
		server, listener := &http.Server{Handler: says("ok")}, listen(t)
		go func() { _ = server.Serve(listener) }()
		return server, listener.Addr()
	}
	running, address := pod()
	f := start(t, address)
	ctx, stop := context.WithCancel(t.Context())
	answered := make(chan error)
	var clients sync.WaitGroup
	for _, url := range slices.Repeat(f.bothSchemes(), 2) {
		client := f.client()
		clients.Go(func() {
			for ctx.Err() == nil {
				response, err := client.Post(url, "", nil)
				if err == nil {
					if response.Body.Close(); response.StatusCode != http.StatusOK {
						err = fmt.Errorf("%s: %s", url, response.Status)
					}
				}
				select {
				case answered <- err:
				case <-ctx.Done():
				}
			}
		})
	}
	defer clients.Wait()
	defer stop()
	for range 20 {
		for range 10 {
			must(t, await(t, "an answer", answered))
		}
		leaving := f.config.Load().pools[servicePort{"default", "app", ""}].endpoints()[0]
		successor, address := pod()
		f.leadTo(address)
		await(t, "the last answers", leaving.answered) // as leadTo has, unless the machine is very slow
		must(t, running.Close())
		running = successor
	}
}

func TestEndpointsTakeTurnsUnlessClientsStick(t *testing.T) {
	var addresses []netip.AddrPort
	for i := range 4 {
		addresses = append(addresses, netip.MustParseAddrPort(fmt.Sprintf("192.0.2.%d:80", i)))
	}
	var p pool
	p.update(addresses)
	byTurn, byClient, chosen := map[*endpoint]int{}, map[*endpoint]int{}, map[string]*endpoint{}
	for i := range 400 {
		client := fmt.Sprintf("10.0.%d.%d", i/200, i%200)
		chosen[client] = p.pick(client, nil)
		byTurn[p.pick("", nil)]++
		byClient[chosen[client]]++
	}
	for _, e := range p.endpoints() {
		if byTurn[e] != 100 || byClient[e] < 60 {
			t.Errorf("%s has %d turns and %d clients of 400", e.host, byTurn[e], byClient[e])
		}
	}
	left := p.update(addresses[1:])[0]
	for client, before := range chosen {
		if now := p.pick(client, nil); before != left && now != before {
			t.Errorf("%s has moved from %s to %s", client, before.host, now.host)
		}
	}
	p.endpoints()[0].failedAt.Store(new(time.Now().Add(time.Hour)))
	for range 3 {
		if p.pick("", nil) == p.endpoints()[0] || p.pick("", p.endpoints()[1:]) != p.endpoints()[0] {
			t.Error("an endpoint that has refused a connection is not the last resort")
		}
	}
}

func TestReadyAddressesAreOfOnePortAndFamily(t *testing.T) {
	at := func(address string, stopping bool) snapshot.Endpoint {
		ports := []snapshot.Port{{Name: "dns", Protocol: "UDP", Number: 53}, {Name: "web", Protocol: "TCP", Number: 8080}}
		return snapshot.Endpoint{Address: netip.MustParseAddr(address), Ports: ports, Stopping: stopping}
	}
	both := []snapshot.Endpoint{at("2001:db8::1", false), at("192.0.2.1", false), at("192.0.2.2", true)}
	for want, got := range map[string][]netip.AddrPort{
		"[192.0.2.1:8080]":     readyAddresses(snapshot.Service{Endpoints: both}, "web"),
		"[[2001:db8::1]:8080]": readyAddresses(snapshot.Service{Endpoints: both, ClusterIPs: []netip.Addr{netip.MustParseAddr("fd00::1")}}, "web"),
		"[[2001:db8::2]:8080]": readyAddresses(snapshot.Service{Endpoints: []snapshot.Endpoint{at("2001:db8::2", false)}}, "web"),
		"[]":                   readyAddresses(snapshot.Service{Endpoints: both}, "dns"),
	} {
		if fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestServiceThatLeadsBackIsNotFollowed(t *testing.T) {
	f := start(t)
	f.leadTo(f.listeners[0].Addr())
	f.get("https://"+f.secure).expect(t, 508, "leads back")
}
