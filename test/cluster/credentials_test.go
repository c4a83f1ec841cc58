//go:build cluster

package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"net/http"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/minilet/minilet/test/testhost"
)

type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

func newAuthority(name string) authority {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	return authority{must(cert.NewSelfSignedCACert(cert.Config{CommonName: name, NotBefore: time.Now().Add(-time.Hour)}, key)), key}
}

func (a authority) pem() []byte { return must(cert.EncodeCertificates(a.certificate)) }

// issue makes a certificate, followed by its key, for a client and for a server on the control plane's address.
func (a authority) issue(name, group string, left time.Duration) []byte {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	issued := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: []string{group}}, NotBefore: a.certificate.NotBefore, NotAfter: time.Now().Add(left),
		IPAddresses: []net.IP{net.ParseIP(testhost.NodeIP)}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, a.certificate, key.Public(), a.key))))
	return append(must(cert.EncodeCertificates(issued)), must(keyutil.MarshalPrivateKeyToPEM(key))...)
}

// usesGivenCertificates is about b, which serves under the outsider's certificate and takes its word for callers.
func usesGivenCertificates(c cluster, u user) {
	for _, test := range []struct {
		node     *member
		caller   string
		left     time.Duration
		want     error
		rejected bool // in the handshake
	}{
		{node: c.b, caller: "scraper", left: time.Hour},
		{node: c.b, caller: "nobody", left: time.Hour, want: statusError(http.StatusForbidden)},
		{node: c.b, caller: "scraper", left: -time.Minute, rejected: true},
		{node: c.a, caller: "scraper", left: time.Hour, want: statusError(http.StatusUnauthorized)},
	} {
		pem := c.outsider.issue(test.caller, "outsiders", test.left)
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{
			RootCAs: must(cert.NewPoolFromBytes(c.outsider.pem())), ServerName: testhost.NodeIP, InsecureSkipVerify: test.node == c.a,
			Certificates: []tls.Certificate{must(tls.X509KeyPair(pem, pem))},
		}}}
		_, err := fetch(u.Context(), client, "https://"+test.node.ip+":10250/pods", "")
		if test.rejected && err == nil || !test.rejected && !errors.Is(err, test.want) {
			u.Errorf("%s, with %v left, calls %s: %v", test.caller, test.left, test.node.name, err)
		}
	}
}

func replacesAnExpiredCertificate(c cluster, u user) {
	c.a.killAgent(u.T)
	c.a.write(u.T, "/var/lib/minilet/cluster/client.pem", string(c.authority.issue("system:node:a", "system:nodes", -time.Minute)))
	c.a.startAgent(u.T)
	u.create(podYAML("after", "nodeName: a, "+idle))
	u.awaitPod("after", serving)
}
