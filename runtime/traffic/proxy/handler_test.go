package proxy

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

func TestClientCannotForgeWhereItCameFrom(t *testing.T) {
	f := start(t, backend(t, echo))
	got := exchangeOn(t, dial(t, f.plain, "127.0.0.7"), "GET /a%2Fb?x=1;y=%zz HTTP/1.1", "Host: App.test:81",
		"X-Forwarded-For: forged", "X_Forwarded_For: forged", "x.forwarded.proto: https", "X-Forwarded-Prefix: /forged", "X-Forwarded: forged",
		"Forwarded: for=forged", "X-Real-IP: forged", "X_Real_IP: forged", "True-Client-IP: forged", "Proxy: forged", "X-Original-URL: /forged",
		"Connection: X-Forwarded-For, X-Real-Ip, Forwarded, X-Forwarded-Proto, X-Hop, Upgrade", "X-Hop: 1", "Upgrade: websocket, h2c", "X_Own: kept", "X-Real-Id: kept").seen(t)
	_, port, _ := strings.Cut(f.plain, ":")
	want := seen{Proto: "HTTP/1.1", Host: "App.test:81", URI: "/a%2Fb?x=1;y=%zz", Header: http.Header{
		"X-Forwarded-For": {"127.0.0.7"}, "X-Real-Ip": {"127.0.0.7"}, "X-Forwarded-Host": {"App.test:81"}, "X-Forwarded-Port": {port}, "X-Forwarded-Proto": {"http"},
		"Forwarded": {`for=127.0.0.7;host="App.test:81";proto=http`}, "X_own": {"kept"}, "X-Real-Id": {"kept"},
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if scheme := f.get("https://" + f.secure).seen(t).Header.Get("X-Forwarded-Proto"); scheme != "https" {
		t.Errorf("over TLS, the scheme is %q", scheme)
	}
	header := http.Header{}
	(&connection{remoteIP: "2001:db8::1"}).describe(header, &http.Request{Host: "a"})
	if got := header.Get("Forwarded"); got != `for="[2001:db8::1]";host="a";proto=http` {
		t.Errorf("for IPv6, Forwarded is %s", got)
	}
}

func TestTheProxysOwnAnswers(t *testing.T) {
	f := start(t, backend(t, echo))
	on := func(host string, edit func(*snapshot.Route)) snapshot.Route {
		route := appRoute()
		route.Host = host
		edit(&route)
		return route
	}
	f.SetIngress(snapshot.Ingress{Challenges: map[string]string{"token": "token.thumbprint"}, Routes: []snapshot.Route{
		on("tls", func(r *snapshot.Route) { r.Redirect = true }),
		on("open", func(*snapshot.Route) {}),
		on("*.some", func(r *snapshot.Route) { r.RedirectHosts = []string{"tls.some"} }),
		on("closed", func(r *snapshot.Route) { r.Closed = true }),
		on("missing", func(r *snapshot.Route) { r.Backend = snapshot.Backend{} }),
		on("other-namespace", func(r *snapshot.Route) { r.Namespace = "other" }),
		on("rewritten", func(r *snapshot.Route) { r.Match, r.Path, r.Rewrite = snapshot.Pattern, "/api/(.*)", "/v2/${1}" }),
	}})
	for _, c := range []struct {
		request, host string
		status        int
		text          string
	}{
		{"GET /", "unknown", 404, "No Ingress"}, {"GET /", "closed", 403, "not served"}, {"GET /", "missing", 503, "no ready endpoint"},
		{"GET /", "other-namespace", 503, "no ready endpoint"}, {"GET /a/../b", "tls", 400, "Refused"}, {"GET /", "tls:x", 400, "host"},
		{"CONNECT tls:443", "tls", 405, ""}, {"GET http://closed/", "rewritten", 403, ""}, {"GET /api/a%2Fb?c", "rewritten", 200, `"/v2/a%2Fb?c"`},
		{"GET x:http://closed/", "open", 400, "Refused"}, {"GET x:.example.org", "tls", 400, "Refused"}, {"GET /a%2Fb|é%3B", "open", 200, `"/a%2Fb%7C%C3%A9%3B"`},
		{"GET /", "tls.some", 308, ""}, {"GET /", "plain.some", 200, ""},
		{"GET " + challengePath + "token", "tls", 200, "token.thumbprint"}, {"GET " + challengePath + "other", "tls", 308, ""},
	} {
		f.raw(c.request+" HTTP/1.1", "Host: "+c.host).expect(t, c.status, c.text)
	}
	if to := f.raw("POST //a%2Fb?c=d HTTP/1.1", "Host: TLS:80").Header.Get("Location"); to != "https://tls//a%2Fb?c=d" {
		t.Errorf("the redirect is to %q", to)
	}
	f.raw("GET / HTTP/1.1", "Host: tls", "Cookie: "+strings.Repeat("x", maxHeaderBytes+8<<10)).expect(t, 431, "")

	var byClass [][5]uint64
	for _, counted := range f.Counters().Requests {
		byClass = append(byClass, counted.ByClass)
	}
	if diff := cmp.Diff([][5]uint64{{0, 1, 0, 6, 0}, {0, 3, 3, 2, 1}, {0, 0, 0, 0, 1}}, byClass); diff != "" {
		t.Errorf("of no Ingress, default/app and other/app: %s", diff)
	}
	if f.SetIngress(snapshot.Ingress{}); len(f.Counters().Requests) != 1 {
		t.Errorf("without Ingresses, there are the counters %v", f.Counters().Requests)
	}
}

func TestAnswerGetsNoTypeThatTheBackendHasNotGiven(t *testing.T) {
	f := start(t, backend(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil
		says("<html>")(w, r)
	}))
	for _, url := range f.bothSchemes() {
		if got := f.get(url); got.text != "<html>" || got.Header["Content-Type"] != nil {
			t.Errorf("%s gives %q as %v", url, got.text, got.Header)
		}
	}
}

func certificate(t *testing.T, name string, hosts ...string) snapshot.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return snapshot.Certificate{
		Hosts: hosts, Chain: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), Key: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	}
}

func TestCertificateIsChosenByNameAndReplacedOnChange(t *testing.T) {
	f := start(t)
	expect := func(want map[string]string) {
		t.Helper()
		for serverName, name := range want {
			conn := tls.Client(dial(t, f.secure, "127.0.0.1"), &tls.Config{ServerName: serverName, InsecureSkipVerify: true})
			must(t, conn.Handshake())
			if got := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; !strings.Contains(got, name) {
				t.Errorf("%q shows %q, want %q", serverName, got, name)
			}
		}
	}
	mismatched := certificate(t, "bad", "bad.test")
	mismatched.Key = certificate(t, "other").Key
	f.SetIngress(snapshot.Ingress{Certificates: []snapshot.Certificate{
		certificate(t, "first", "a.test"), certificate(t, "wildcard", "*.test"), {Hosts: []string{"missing.test"}}, mismatched,
	}})
	expect(map[string]string{"A.test": "first", "b.test": "wildcard", "c.b.test": "stand-in", "missing.test": "stand-in", "bad.test": "stand-in", "": "stand-in"})
	f.SetIngress(snapshot.Ingress{Certificates: []snapshot.Certificate{certificate(t, "second", "a.test"), certificate(t, "any", "")}})
	expect(map[string]string{"a.test": "second", "b.test": "any", "": "any"})
}
