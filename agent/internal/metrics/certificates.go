package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/acme"
	"github.com/minilet/minilet/agent/internal/store"
)

var certificateExpiry = gauge("minilet_certificate_expiration_timestamp_seconds",
	"When the certificate expires in a Secret that an Ingress names.", "namespace", "secret")

// certificateCollector reads the Ingresses' Secrets, whoever has filled them.
type certificateCollector struct{ store *store.Store }

func (certificateCollector) Describe(out chan<- *prometheus.Desc) { out <- certificateExpiry.desc }

func (c certificateCollector) Collect(out chan<- prometheus.Metric) {
	named := map[types.UID]*v1.Secret{}
	for _, ingress := range store.TableOf[*networkingv1.Ingress](c.store).List("") {
		for _, tls := range ingress.Spec.TLS {
			if secret, ok := c.store.Secret(ingress.Namespace, tls.SecretName); ok {
				named[secret.UID] = secret
			}
		}
	}
	for _, secret := range named {
		if leaf, err := acme.Leaf(secret.Data[v1.TLSCertKey]); err == nil {
			out <- certificateExpiry.sample(float64(leaf.NotAfter.Unix()), secret.Namespace, secret.Name)
		}
	}
}
