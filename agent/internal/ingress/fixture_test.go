package ingress

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/admit"
	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

const nginx = "nginx.ingress.kubernetes.io/"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// object is defaulted and valid. Its name may have a namespace before it.
func object(t *testing.T, kind, name, annotations, spec string) store.Object {
	t.Helper()
	namespace, own, qualified := strings.Cut(name, "/")
	if !qualified {
		namespace, own = "default", name
	}
	decoded := kinds.Named(kind).New()
	must(t, yaml.UnmarshalStrict(fmt.Appendf(nil, "{metadata: {namespace: %s, name: %s, annotations: {%s}}, spec: {%s}}", namespace, own, annotations, spec), decoded))
	if faults, _ := admit.Admit(nil, decoded, admit.Policy{}); len(faults) > 0 {
		t.Fatal(faults)
	}
	return decoded
}

// rules takes "HOST TYPE PATH" for each, which all lead to the Service web. The host "-" is any.
func rules(lines ...string) string {
	var all []string
	for _, line := range lines {
		words := strings.Fields(line)
		all = append(all, fmt.Sprintf(`{host: %q, http: {paths: [{pathType: %s, path: %q, backend: %s}]}}`, strings.TrimPrefix(words[0], "-"), words[1], words[2], toWeb))
	}
	return "rules: [" + strings.Join(all, ", ") + "]"
}

const toWeb = "{service: {name: web, port: {number: 80}}}"

func tlsSecret(t *testing.T, namespace, name string, notAfter time.Time, hosts ...string) *v1.Secret {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{DNSNames: hosts, NotAfter: notAfter}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return &v1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string][]byte{
		v1.TLSCertKey: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), v1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	}}
}
