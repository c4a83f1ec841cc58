package ingress

import (
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestEachAnnotationIsAGuardOrIgnoredAloudOrFine(t *testing.T) {
	for want, listed := range map[string]string{
		"guard": `nginx.ingress.kubernetes.io/auth-url nginx.ingress.kubernetes.io/auth-type nginx.ingress.kubernetes.io/auth-tls-secret
			nginx.ingress.kubernetes.io/whitelist-source-range nginx.ingress.kubernetes.io/denylist-source-range nginx.ingress.kubernetes.io/server-snippet
			nginx.ingress.kubernetes.io/enable-modsecurity ingress.kubernetes.io/auth-secret nginx.org/basic-auth-secret nginx.com/jwt-key nginx.org/policies
			traefik.ingress.kubernetes.io/router.middlewares traefik.ingress.kubernetes.io/router.tls.options haproxy.org/allow-list haproxy.org/client-ca
			haproxy-ingress.github.io/oauth haproxy-ingress.github.io/config-backend haproxy.router.openshift.io/ip_whitelist konghq.com/plugins
			projectcontour.io/auth-policy alb.ingress.kubernetes.io/inbound-cidrs k8s.apisix.apache.org/allowlist-source-range
			ingress.pomerium.io/allowed_users zalando.org/skipper-filter k8s.ngrok.com/traffic-policy k8s.ngrok.com/modules nginx.ingress.kubernetes.io/Auth-URL
			traefik.http.routers.app.middlewares`,
		"ignored": `nginx.ingress.kubernetes.io/proxy-body-size=8m nginx.ingress.kubernetes.io/proxy-read-timeout nginx.ingress.kubernetes.io/cors-allow-origin
			nginx.ingress.kubernetes.io/enable-global-auth=false nginx.ingress.kubernetes.io/auth-url= nginx.ingress.kubernetes.io/limit-whitelist
			nginx.ingress.kubernetes.io/backend-protocol=FCGI nginx.ingress.kubernetes.io/ssl-redirect=maybe traefik.ingress.kubernetes.io/router.entrypoints
			konghq.com/strip-path cert-manager.io/cluster-issuer cert-manager.io/private-key-rotation-policy kubernetes.io/tls-acme alb.ingress.kubernetes.io/ssl-policy`,
		"fine": `nginx.ingress.kubernetes.io/proxy-body-size=0 ingress.kubernetes.io/ssl-redirect=true nginx.ingress.kubernetes.io/backend-protocol=grpc
			nginx.ingress.kubernetes.io/proxy-buffering=off kubernetes.io/ingress.class meta.helm.sh/release-name helm.sh/resource-policy example.org/author
			gethomepage.dev/name author ingress-notes argocd.argoproj.io/sync-wave minilet.dev/file`,
	} {
		for annotation := range strings.FieldsSeq(listed) {
			key, value, given := strings.Cut(annotation, "=")
			if !given {
				value = "something"
			}
			read, got := readAnnotations(map[string]string{key: value}), "fine"
			if len(read.guards) > 0 {
				got = "guard"
			} else if len(read.ignored) > 0 {
				got = "ignored"
			}
			if got != want {
				t.Errorf("%s is %s, want %s", annotation, got, want)
			}
		}
	}
}

func TestWhichIngressesAreServed(t *testing.T) {
	ours := Classes{"minilet", "nginx"}
	for name, c := range map[string]struct {
		classes     Classes
		class       *string
		annotations map[string]string
		want        bool
	}{
		"no class":               {ours, nil, nil, true},
		"a listed class":         {ours, new("nginx"), nil, true},
		"another class":          {ours, new("traefik"), nil, false},
		"another, by annotation": {ours, nil, map[string]string{classAnnotation: "traefik"}, false},
		"the field counts":       {ours, new("minilet"), map[string]string{classAnnotation: "traefik"}, true},
		"guarded":                {ours, nil, map[string]string{nginx + "auth-url": "http://a"}, false},
		"turned off":             {nil, nil, nil, false},
	} {
		ingress := &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Annotations: c.annotations}, Spec: networkingv1.IngressSpec{IngressClassName: c.class}}
		if served := makePlan(inputs{classes: c.classes, ingresses: []*networkingv1.Ingress{ingress}}).served; (len(served) == 1) != c.want {
			t.Errorf("%s: served is %t", name, !c.want)
		}
	}
	if err := (Classes{"minilet", "No Name"}).Validate(); err == nil || !strings.HasPrefix(err.Error(), "ingress-classes: ") || ours.Validate() != nil {
		t.Errorf("the error is %v", err)
	}
}
