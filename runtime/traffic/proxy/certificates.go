package proxy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// certificates are indexed by host, as in snapshot.Route. nil asks for the stand-in.
type certificates map[string]*tls.Certificate

func newCertificates(given []snapshot.Certificate, log *slog.Logger) certificates {
	all := certificates{}
	for _, c := range given {
		var parsed *tls.Certificate
		if pair, err := tls.X509KeyPair(c.Chain, c.Key); err == nil {
			parsed = &pair
		} else if len(c.Chain) > 0 {
			log.Error("A certificate cannot be used", "hosts", c.Hosts) // the error may quote the key's file
		}
		for _, host := range c.Hosts {
			all[host] = parsed
		}
	}
	return all
}

func (all certificates) choose(serverName string) (*tls.Certificate, error) {
	for _, host := range snapshot.HostsCovering(strings.ToLower(serverName)) {
		if certificate, listed := all[host]; certificate != nil {
			return certificate, nil
		} else if listed {
			break
		}
	}
	return standIn()
}

// standIn is valid for no name. It lets a client that chooses to go on do so, and tells the others what is wrong.
var standIn = sync.OnceValues(func() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "minilet stand-in certificate"}, DNSNames: []string{"stand-in.minilet.invalid"},
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
})
