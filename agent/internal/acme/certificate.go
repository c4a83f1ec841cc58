package acme

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"
	"time"
)

// certificate is what the decisions need to know of one that has been issued.
type certificate struct {
	directory           string
	hosts               []string
	notBefore, notAfter time.Time
}

// Leaf returns the first certificate of a PEM chain.
func Leaf(chain []byte) (*x509.Certificate, error) {
	for block, rest := pem.Decode(chain); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			return x509.ParseCertificate(block.Bytes)
		}
	}
	return nil, errors.New("there is no certificate in PEM")
}

// parseCertificate returns the zero value, which covers nothing and is long due, if the chain cannot be read.
func parseCertificate(chain []byte, directory string) certificate {
	leaf, err := Leaf(chain)
	if err != nil {
		return certificate{}
	}
	return certificate{directory, leaf.DNSNames, leaf.NotBefore, leaf.NotAfter}
}

func (c certificate) covers(hosts ...string) bool {
	return !slices.ContainsFunc(hosts, func(host string) bool { return !slices.Contains(c.hosts, host) })
}

func (c certificate) lifetime() time.Duration { return c.notAfter.Sub(c.notBefore) }

// renewAt leaves a third of the lifetime for mending whatever makes the renewal fail.
func (c certificate) renewAt() time.Time { return c.notAfter.Add(-c.lifetime() / 3) }

// lastCall is when hosts that can be renewed stop waiting for those that cannot.
func (c certificate) lastCall() time.Time { return c.notAfter.Add(-c.lifetime() / 10) }
