// Package site is a Deployment behind a Service and an Ingress with TLS, for those who put load on one.
package site

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// Host is the Ingress' host, which every tool can resolve.
const Host = "localhost"

// Site runs on a node, where everything of it is named web. A page begins with a line such as "v1", its pod's version.
type Site struct {
	// Certificate is self-signed, for Host. Both are in PEM.
	Certificate, Key []byte

	node     *node.Node
	replicas int
	version  int
}

// Start returns when the Ingress serves the site.
func Start(t testing.TB, n *node.Node, replicas int) *Site {
	t.Helper()
	s := &Site{node: n, replicas: replicas}
	s.Certificate, s.Key = SelfSigned(t, Host)
	n.Apply("web-front.yaml", fmt.Sprintf(`
		{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}
		---
		{apiVersion: v1, kind: Secret, metadata: {name: web}, type: kubernetes.io/tls, stringData: {tls.crt: %q, tls.key: %q}}
		---
		apiVersion: networking.k8s.io/v1
		kind: Ingress
		metadata: {name: web}
		spec:
		  tls: [{hosts: [%[3]s], secretName: web}]
		  rules:
		  - host: %[3]s
		    http: &all {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
		  - http: *all # any other host has no certificate, and so no redirect`, s.Certificate, s.Key, Host))
	s.RollOut()
	n.AwaitPage("http://127.0.0.1", "v1\n")
	return s
}

// RollOut returns when only ready pods of the next version are left. The old ones serve on for a moment after SIGTERM, as
// any server must that is to lose no request.
func (s *Site) RollOut() {
	s.version++
	version := fmt.Sprint("v", s.version)
	s.node.Apply("web.yaml", fmt.Sprintf(`
		apiVersion: apps/v1
		kind: Deployment
		metadata: {name: web}
		spec:
		  replicas: %d
		  selector: {matchLabels: {app: web}}
		  template:
		    metadata: {labels: {app: web}}
		    spec:
		      containers:
		      - {name: %[2]s, image: %[3]q, command: [/testapp, %[2]s, linger=2s, http=80, wait], readinessProbe: {tcpSocket: {port: 80}}}`,
		s.replicas, version, testhost.Image))
	node.Await(s.node, "/api/v1/pods", "the rollout of "+version, func(pods []*v1.Pod) bool {
		var ready int
		for _, pod := range pods {
			if pod.Labels["app"] != "web" {
				continue
			}
			if pod.Spec.Containers[0].Name != version || !node.Ready.Holds(pod) {
				return false
			}
			ready++
		}
		return ready == s.replicas
	})
}

// SelfSigned returns a certificate for a host and 127.0.0.1, and its key, in PEM.
func SelfSigned(t testing.TB, host string) (certificate, key []byte) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: []string{host}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	if certificate, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private); err == nil {
		key, err = x509.MarshalPKCS8PrivateKey(private)
	}
	if err != nil {
		t.Fatal(err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}
