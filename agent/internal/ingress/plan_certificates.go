package ingress

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

const standInNote = "Clients get a self-signed certificate meanwhile."

// tlsOwner is the Ingress that says which Secret a host shows.
type tlsOwner struct {
	*networkingv1.Ingress
	secret string
}

type namespacedHost struct{ namespace, host string }

// TLSEntry is one of a served Ingress' spec.tls.
type TLSEntry struct {
	Ingress *networkingv1.Ingress
	Index   int
	// Hosts are those that show its Secret, with "" for any host. One that an older Ingress has is not among them.
	Hosts []string
}

// TLSEntries lists those of all served Ingresses, as they are in the store now.
func (c Classes) TLSEntries(s *store.Store) []TLSEntry {
	unread := func(string, string) (*v1.Secret, bool) { return nil, false }
	return makePlan(inputs{classes: c, ingresses: oldestFirst(s), service: s.Services.Declared.Get, secret: unread}).tls
}

func (p *planner) addCertificates(m member) {
	if m.guarded() {
		return
	}
	for i, entry := range m.Spec.TLS {
		var hosts []string
		for _, host := range tlsHosts(m.Ingress, entry) {
			p.tlsAsked[namespacedHost{m.Namespace, host}] = true
			switch owner, taken := p.tlsOwners[host]; {
			case entry.SecretName == "":
				p.warn(m.Ingress, reasonCertificate, "The tls entry for %s has no secretName. "+
					"Clients get a self-signed certificate, unless another entry covers that host.", describeHost(host))
			case !taken:
				p.tlsOwners[host], hosts = tlsOwner{m.Ingress, entry.SecretName}, append(hosts, host)
			case owner.Namespace != m.Namespace || owner.secret != entry.SecretName:
				p.warn(m.Ingress, reasonConflict, "Secret %s is not used for %s, since Ingress %s/%s has asked for another first.",
					entry.SecretName, describeHost(host), owner.Namespace, owner.Name)
			}
		}
		owned := slices.DeleteFunc(slices.Clone(tlsHosts(m.Ingress, entry)), func(host string) bool {
			owner, ok := p.tlsOwners[host]
			return !ok || owner.Namespace != m.Namespace || owner.secret != entry.SecretName
		})
		p.tls = append(p.tls, TLSEntry{m.Ingress, i, owned})
		if len(hosts) > 0 {
			p.proxy.Certificates = append(p.proxy.Certificates, p.certificate(m.Ingress, entry.SecretName, hosts))
		}
	}
}

// tlsHosts are those that an entry lists. Without any, it is for those of the rules that no other entry lists.
func tlsHosts(ingress *networkingv1.Ingress, entry networkingv1.IngressTLS) []string {
	switch {
	case len(entry.Hosts) > 0:
		return entry.Hosts
	case len(ingress.Spec.Rules) == 0:
		return []string{""}
	}
	return slices.DeleteFunc(hostsOf(ingress), func(host string) bool {
		return slices.ContainsFunc(ingress.Spec.TLS, func(other networkingv1.IngressTLS) bool { return slices.Contains(other.Hosts, host) })
	})
}

// certificate is the stand-in unless the Secret can be used. One that has expired, or is for other names, is still the owner's choice.
func (p *planner) certificate(ingress *networkingv1.Ingress, name string, hosts []string) snapshot.Certificate {
	chosen := snapshot.Certificate{Hosts: hosts}
	warn := func(format string, args ...any) { p.warn(ingress, reasonCertificate, format, args...) }
	secret, exists := p.secret(ingress.Namespace, name)
	if !exists || !holdsCertificate(secret) {
		warn("Secret %s is missing, or has no tls.crt. %s", name, standInNote)
		return chosen
	}
	pair, err := tls.X509KeyPair(secret.Data[v1.TLSCertKey], secret.Data[v1.TLSPrivateKeyKey])
	if err != nil { // it may quote the Secret
		warn("Secret %s does not hold a certificate in tls.crt and its unencrypted key in tls.key, both as PEM. %s", name, standInNote)
		return chosen
	}
	if flaw := flawOf(pair.Leaf, hosts, p.now); flaw != "" {
		warn("Clients will refuse the certificate in Secret %s: %s.", name, flaw)
	}
	chosen.Chain, chosen.Key = secret.Data[v1.TLSCertKey], secret.Data[v1.TLSPrivateKeyKey]
	return chosen
}

func holdsCertificate(secret *v1.Secret) bool { return len(secret.Data[v1.TLSCertKey]) > 0 }

func flawOf(leaf *x509.Certificate, hosts []string, now time.Time) string {
	if now.After(leaf.NotAfter) {
		return "it expired on " + leaf.NotAfter.UTC().Format(time.DateOnly)
	}
	for _, host := range hosts {
		if host != "" && leaf.VerifyHostname(strings.Replace(host, "*", "any-name", 1)) != nil {
			return "it is not for " + host
		}
	}
	return ""
}

// hasTLS says whether a namespace has asked for TLS on a host, by its name or a wildcard.
func (p *planner) hasTLS(namespace, host string) bool {
	names := snapshot.HostsCovering(host)
	return p.tlsAsked[namespacedHost{namespace, names[0]}] || p.tlsAsked[namespacedHost{namespace, names[1]}]
}

// tlsHostsWithin lists an Ingress' TLS hosts that a route for a wildcard, or for any host, would serve.
func tlsHostsWithin(ingress *networkingv1.Ingress, routeHost string) (within []string) {
	for _, entry := range ingress.Spec.TLS {
		for _, host := range entry.Hosts {
			if names := snapshot.HostsCovering(host); slices.Contains(names[:], routeHost) {
				within = append(within, host)
			}
		}
	}
	return within
}

// withholdCertificates gives the stand-in to each host that would otherwise show the wildcard certificate of a namespace which has no route there.
func (p *planner) withholdCertificates() {
	var hosts []string
	namespaces := map[string][]string{}
	for _, route := range p.proxy.Routes {
		hosts, namespaces[route.Host] = append(hosts, route.Host), append(namespaces[route.Host], route.Namespace)
	}
	slices.Sort(hosts)
	hosts = slices.DeleteFunc(slices.Compact(hosts), func(host string) bool {
		for _, name := range snapshot.HostsCovering(host) {
			if owner, ok := p.tlsOwners[name]; ok {
				return name == host || slices.Contains(namespaces[host], owner.Namespace)
			}
		}
		return true
	})
	if len(hosts) > 0 {
		p.proxy.Certificates = append(p.proxy.Certificates, snapshot.Certificate{Hosts: hosts})
	}
}
