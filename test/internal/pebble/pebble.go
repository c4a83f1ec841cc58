// Package pebble runs Let's Encrypt's test authority in a throwaway host. It validates for real, on that host's port 80.
package pebble

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/internal/site"
	"github.com/minilet/minilet/test/testhost"
)

const (
	address         = "127.0.0.1:14000"
	directory       = "https://" + address + "/dir"
	admin           = "127.0.0.1:15000"
	nameServer      = "127.0.0.1:8053"
	nameServerAdmin = "127.0.0.1:8055"
)

// Authority is Pebble, and its name server, which has every name at 127.0.0.1.
type Authority struct {
	// Roots vouch for what it issues.
	Roots *x509.CertPool

	t      testing.TB
	node   *node.Node
	client *http.Client
}

// Start has the node's next agents order from an authority whose certificates last so long. It refuses a fifth of all
// nonces, as it may.
func Start(t testing.TB, n *node.Node, lifetime time.Duration) *Authority {
	t.Helper()
	certificate, key := site.SelfSigned(t, "localhost")
	certificateFile, trusted := n.WriteFile("pebble/cert.pem", string(certificate)), x509.NewCertPool()
	trusted.AppendCertsFromPEM(certificate)
	t.Setenv("SSL_CERT_FILE", certificateFile)
	n.Flags = append(n.Flags, "--acme-email=me@example.com", "--acme-directory="+directory)
	a := &Authority{Roots: x509.NewCertPool(), t: t, node: n, client: &http.Client{
		Timeout: testhost.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}},
	}}

	names := a.start("names", "pebble-challtestsrv", "-dns01="+nameServer, "-management="+nameServerAdmin, "-defaultIPv6=", "-http01=", "-https01=", "-tlsalpn01=")
	names.Await(t, func(context.Context) error { return a.tell("clear-servfail", "localhost") })

	config := n.WriteFile("pebble/config.json", fmt.Sprintf(`{"pebble": {
		"listenAddress": %q, "managementListenAddress": %q, "certificate": %q, "privateKey": %q, "httpPort": 80, "tlsPort": 443,
		"certificateValidityPeriod": %.0f}}`, address, admin, certificateFile, n.WriteFile("pebble/key.pem", string(key)), lifetime.Seconds()))
	pebble := a.start("pebble", "env", "PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=20", "pebble", "-strict", "-config="+config, "-dnsserver="+nameServer)
	pebble.Await(t, func(context.Context) error {
		root, err := a.send(http.MethodGet, "https://"+admin+"/roots/0", "")
		if err == nil {
			a.Roots.AppendCertsFromPEM(root)
			_, err = a.send(http.MethodGet, directory, "")
		}
		return err
	})
	return a
}

func (a *Authority) log(name string) string { return a.node.Dir + "/pebble/" + name + ".log" }

func (a *Authority) start(name string, argv ...string) *testhost.Process {
	process := testhost.StartProcess(a.t, a.log(name), argv...)
	a.t.Cleanup(func() {
		if process.Stop(a.t, syscall.SIGKILL); a.t.Failed() {
			a.t.Logf("the log of %s ends:\n%s", name, testhost.Tail(a.log(name), 20))
		}
	})
	return process
}

func (a *Authority) send(method, url, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(a.t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}

func (a *Authority) tell(command, host string) error {
	_, err := a.send(http.MethodPost, "http://"+nameServerAdmin+"/"+command, fmt.Sprintf(`{"host": %q}`, host))
	return err
}

// Resolve says whether the authority's lookups of a host succeed.
func (a *Authority) Resolve(host string, works bool) {
	a.t.Helper()
	if err := a.tell(map[bool]string{true: "clear-servfail", false: "set-servfail"}[works], host); err != nil {
		a.t.Fatal(err)
	}
}

// Orders counts those that it has taken.
func (a *Authority) Orders() int {
	return strings.Count(a.node.ReadFile(a.log("pebble")), "Added order")
}

// AwaitCertificate waits until port 443 proves to be a host, by another certificate than old, if that is given.
func AwaitCertificate(n *node.Node, roots *x509.CertPool, host string, old *x509.Certificate) (leaf *x509.Certificate) {
	n.Eventually(func() error {
		conn, err := tls.DialWithDialer(&net.Dialer{Timeout: testhost.Patience}, "tcp", "127.0.0.1:443", &tls.Config{RootCAs: roots, ServerName: host})
		if err != nil {
			return fmt.Errorf("%s: %w", host, err)
		}
		defer conn.Close()
		if leaf = conn.ConnectionState().PeerCertificates[0]; leaf.Equal(old) {
			return errors.New(host + " still has its old certificate")
		}
		return nil
	})
	return leaf
}
