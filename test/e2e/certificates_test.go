//go:build privileged

package e2e

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/internal/pebble"
	"github.com/minilet/minilet/test/internal/site"
)

// applyTLSIngress names the Ingress' Secret as it is named itself.
func applyTLSIngress(n *node.Node, name string, hosts ...string) {
	var rules []string
	for _, host := range hosts {
		rules = append(rules, fmt.Sprintf(`{host: %q, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}`, host))
	}
	n.Apply(name+".yaml", fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %[1]s},
		spec: {tls: [{secretName: %[1]s, hosts: ["%[2]s"]}], rules: [%[3]s]}}`, name, strings.Join(hosts, `", "`), strings.Join(rules, ", ")))
}

func TestMissingSecretsAreOrderedOnceAndGiveWayToTheUsers(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const secrets = "/api/v1/namespaces/default/secrets"
		authority := pebble.Start(t, n, 90*24*time.Hour)
		authority.Resolve("typo.example.com", false)
		applyTLSIngress(n, "shop", "shop.example.com")
		applyTLSIngress(n, "blog", "blog.example.com", "typo.example.com", "blog.local")
		n.StartAgent()

		first := pebble.AwaitCertificate(n, authority.Roots, "shop.example.com", nil)
		pebble.AwaitCertificate(n, authority.Roots, "blog.example.com", nil)
		n.AwaitEvent("shop", "CertificateIssued", "for shop.example.com")
		n.AwaitEvent("blog", "CertificateFailed", "typo.example.com has failed")
		n.AwaitEvent("blog", "CertificateNotOrdered", "blog.local")
		if secret := node.Get[v1.Secret](n, secrets+"/shop"); secret.Type != v1.SecretTypeTLS {
			t.Errorf("the Secret has the type %s", secret.Type)
		}
		expiry := strconv.FormatFloat(float64(first.NotAfter.Unix()), 'g', -1, 64)
		awaitMetrics(n, "/metrics", regexp.QuoteMeta(`minilet_certificate_expiration_timestamp_seconds{namespace="default",secret="shop"} `+expiry))

		// A reload tries the mended host at once.
		authority.Resolve("typo.example.com", true)
		must(t, syscall.Kill(n.AgentPID(), syscall.SIGHUP))
		pebble.AwaitCertificate(n, authority.Roots, "typo.example.com", nil)

		// Nothing here orders but the new host, which comes last.
		orders := authority.Orders()
		node.Send[v1.Secret](n, http.MethodPatch, secrets+"/blog", `metadata: {labels: {backup: daily}}`, http.StatusOK)
		if exported := n.Minilet("export"); strings.Contains(exported, "Secret") {
			t.Error("the export has a Secret, which a file would keep from being renewed")
		}
		n.KillAgent()
		n.StartAgent()
		n.Remove("shop.yaml")
		n.Minilet("wait", "ingress/shop", "--for=delete", "--timeout=90s")
		applyTLSIngress(n, "shop", "shop.example.com")
		if !pebble.AwaitCertificate(n, authority.Roots, "shop.example.com", nil).Equal(first) {
			t.Error("the Ingress came back to another certificate")
		}
		applyTLSIngress(n, "blog", "blog.example.com", "www.example.com")
		pebble.AwaitCertificate(n, authority.Roots, "www.example.com", nil)
		if more := authority.Orders() - orders; more != 1 {
			t.Errorf("there were %d more orders, want 1", more)
		}

		certificate, key := site.SelfSigned(t, "shop.example.com")
		node.Send[v1.Secret](n, http.MethodPost, secrets,
			fmt.Sprintf(`{metadata: {name: shop}, type: kubernetes.io/tls, stringData: {tls.crt: %q, tls.key: %q}}`, certificate, key), http.StatusCreated)
		own := x509.NewCertPool()
		own.AppendCertsFromPEM(certificate)
		pebble.AwaitCertificate(n, own, "shop.example.com", nil)

		// So does one that is applied, whatever its type.
		applyTLSIngress(n, "wiki", "wiki.example.com")
		pebble.AwaitCertificate(n, authority.Roots, "wiki.example.com", nil)
		certificate, key = site.SelfSigned(t, "wiki.example.com")
		own.AppendCertsFromPEM(certificate)
		applied := n.Try(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: wiki}, type: Opaque, data: {tls.crt: %s, tls.key: %s}}`,
			base64.StdEncoding.EncodeToString(certificate), base64.StdEncoding.EncodeToString(key)), "apply", "-f", "-")
		if applied.Code != 0 {
			t.Fatal(applied.Stderr)
		}
		pebble.AwaitCertificate(n, own, "wiki.example.com", nil)
		if strings.Contains(n.AgentLog(), "PRIVATE KEY") {
			t.Error("a key is in the log")
		}
	}, node.Stopped, node.Flags("--metrics-listen="+metricsAddress))
}

func TestShortLivedCertificateIsRenewed(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const lifetime = 12 * time.Second
		authority := pebble.Start(t, n, lifetime)
		n.StartAgent()
		applyTLSIngress(n, "shop", "shop.example.com")
		first := pebble.AwaitCertificate(n, authority.Roots, "shop.example.com", nil)
		second := pebble.AwaitCertificate(n, authority.Roots, "shop.example.com", first)
		if after := second.NotBefore.Sub(first.NotBefore); after < lifetime/2 {
			t.Errorf("it was renewed after only %v", after)
		}
		if string(first.RawSubjectPublicKeyInfo) == string(second.RawSubjectPublicKeyInfo) {
			t.Error("the key was used again")
		}
	}, node.Stopped)
}
