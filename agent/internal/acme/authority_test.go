package acme

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Pebble, in the end-to-end tests, has no rate limits and words its refusals otherwise. These are in Let's Encrypt's form.
func TestRefusedOrderIsNotRepeatedAndBlamesTheRightHosts(t *testing.T) {
	const kind = `"type": "urn:ietf:params:acme:error:`
	for name, test := range map[string]struct {
		status           int
		retryAfter, body string
		wait             time.Duration
		reasons          map[string]string
	}{
		"a rate limit": {
			429, "3600", `{` + kind + `rateLimited", "detail": "too many for \"a.example\""}`,
			time.Hour, map[string]string{"a.example": `too many for "a.example" (rateLimited)`, "b.example": `too many for "a.example" (rateLimited)`},
		},
		"maintenance until a date": {
			503, "Sat, 01 Jan 2000 00:10:00 GMT", `{` + kind + `serverInternal", "detail": "down"}`,
			10 * time.Minute, map[string]string{"a.example": "down (serverInternal)", "b.example": "down (serverInternal)"},
		},
		"a quoted host": {
			400, "", `{` + kind + `rejectedIdentifier", "detail": "not \"b.example\""}`,
			0, map[string]string{"b.example": `not "b.example" (rejectedIdentifier)`},
		},
		"a subproblem": {
			400, "", `{` + kind + `malformed", "subproblems": [{` + kind + `caa", "detail": "no", "identifier": {"type": "dns", "value": "a.example"}}]}`,
			0, map[string]string{"a.example": "no (caa)"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var orders atomic.Int32
			server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Replay-Nonce", "nonce")
				w.Header().Set("Location", "https://"+r.Host+"/account/1")
				switch r.URL.Path {
				case "/":
					fmt.Fprintf(w, `{"newAccount": "https://%[1]s/account", "newOrder": "https://%[1]s/order", "newNonce": "https://%[1]s/"}`, r.Host)
				case "/order":
					orders.Add(1)
					w.Header().Set("Date", "Sat, 01 Jan 2000 00:00:00 GMT")
					w.Header().Set("Retry-After", test.retryAfter)
					http.Error(w, test.body, test.status)
				default:
					fmt.Fprint(w, "{}")
				}
			}))
			defer server.Close()
			a := newAuthority(Config{Settings: Settings{"me@example.com", server.URL}, StateDir: t.TempDir()})
			a.transport = server.Client().Transport.(*http.Transport)
			hosts := []string{"a.example", "b.example"}
			_, err := a.issue(t.Context(), hosts)
			if wait := retryAfter(err, time.Now()); err == nil || wait != test.wait || orders.Load() != 1 {
				t.Fatalf("%d orders gave %v, with a wait of %v", orders.Load(), err, wait)
			}
			for _, host := range hosts {
				if reason, _ := blame(err, host); reason != test.reasons[host] {
					t.Errorf("%s is blamed with %q, want %q", host, reason, test.reasons[host])
				}
			}
		})
	}
}

// unsteadyAuthority has validated every host before. It spoils its first answer at one path, after it has done the work.
type unsteadyAuthority struct {
	path       string
	status     int
	retryAfter string

	mu          sync.Mutex
	certificate []byte
}

func (u *unsteadyAuthority) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	u.mu.Lock()
	defer u.mu.Unlock()
	w.Header().Set("Replay-Nonce", "nonce")
	w.Header().Set("Location", "https://"+r.Host+"/order")
	status := http.StatusOK
	switch {
	case r.URL.Path == "/new":
		status = http.StatusCreated
	case r.URL.Path == "/finalize" && u.certificate != nil:
		status = http.StatusForbidden // orderNotReady
	case r.URL.Path == "/finalize":
		u.certificate = signRequestIn(r)
	}
	if r.URL.Path == u.path {
		w.Header().Set("Retry-After", u.retryAfter)
		status, u.path = u.status, ""
	}
	state := "ready"
	if u.certificate != nil || r.URL.Path == "/authorization" {
		state = "valid"
	}
	if w.WriteHeader(status); r.URL.Path == "/certificate" {
		_ = pem.Encode(w, &pem.Block{Type: "CERTIFICATE", Bytes: u.certificate})
		return
	}
	fmt.Fprintf(w, `{"newAccount": "%[1]s/new", "newOrder": "%[1]s/new", "newNonce": "%[1]s/", "status": %[2]q,
		"authorizations": ["%[1]s/authorization"], "finalize": "%[1]s/finalize", "certificate": "%[1]s/certificate"}`, "https://"+r.Host, state)
}

// signRequestIn returns nil if there is none, which fails the order.
func signRequestIn(r *http.Request) []byte {
	var message struct{ Payload, CSR string }
	_ = json.NewDecoder(r.Body).Decode(&message)
	payload, _ := base64.RawURLEncoding.DecodeString(message.Payload)
	_ = json.Unmarshal(payload, &message)
	encoded, _ := base64.RawURLEncoding.DecodeString(message.CSR)
	request, err := x509.ParseCertificateRequest(encoded)
	if err != nil {
		return nil
	}
	key, _, _ := newKey()
	signed, _ := x509.CreateCertificate(rand.Reader, &x509.Certificate{DNSNames: request.DNSNames}, &x509.Certificate{}, request.PublicKey, key)
	return signed
}

// Let's Encrypt does all this now and then, and Pebble never. A certificate that is given up still counts against five a week.
func TestOrderOutlastsTheAuthoritysHiccups(t *testing.T) {
	for name, unsteady := range map[string]*unsteadyAuthority{
		"a replica lacks the authorization": {path: "/authorization", status: http.StatusNotFound},
		"a replica lacks the certificate":   {path: "/certificate", status: http.StatusNotFound},
		"it is busy":                        {path: "/order", status: http.StatusServiceUnavailable, retryAfter: "1"},
		"a gateway loses the answer":        {path: "/finalize", status: http.StatusBadGateway},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewTLSServer(unsteady)
			defer server.Close()
			a := newAuthority(Config{Settings: Settings{"me@example.com", server.URL}, StateDir: t.TempDir()})
			a.transport = server.Client().Transport.(*http.Transport)
			if _, err := a.issue(t.Context(), []string{"a.example"}); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestEachDirectoryKeepsAnAccountKeyOfItsOwn(t *testing.T) {
	one := files{t.TempDir(), "https://one.test/dir"}
	first, err := one.accountKey()
	if err != nil {
		t.Fatal(err)
	}
	other, _ := files{one.stateDir, "https://two.test/dir"}.accountKey()
	if again, _ := one.accountKey(); !first.Equal(again) || first.Equal(other) {
		t.Error("the key is not the directory's")
	}
	if info, err := os.Stat(one.path("account")); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file is %v (%v)", info, err)
	}
	for content, replaced := range map[string]bool{`{"version": 1, "key": "AAAA"}`: true, "\x00": true, `{"version": 2}`: false} {
		if err := os.WriteFile(one.path("account"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := one.accountKey(); (err == nil) != replaced {
			t.Errorf("%q gives %v", content, err)
		}
	}
}

func TestSettingsThatCannotWorkAreRefused(t *testing.T) {
	const directory = "https://ca.test/dir"
	for settings, valid := range map[Settings]bool{
		{}: true, {"", LetsEncrypt}: true, {"me@example.com", directory}: true,
		{"", directory}: false, {"me", directory}: false, {"Me <me@example.com>", directory}: false, {"me@example.com", ""}: false,
		{"me@example.com", "http://ca.test"}: false, {"me@example.com", "https://me:secret@ca.test"}: false,
	} {
		if err := settings.Validate(); (err == nil) != valid {
			t.Errorf("%+v gives %v", settings, err)
		}
	}
}
