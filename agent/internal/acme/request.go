package acme

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

// maxHosts is the most that Let's Encrypt puts in one certificate.
const maxHosts = 100

// The reasons of the events, all of which are about Ingresses.
const (
	reasonIssued     = "CertificateIssued"
	reasonFailed     = "CertificateFailed"
	reasonNotOrdered = "CertificateNotOrdered"
)

// request is what the Ingresses ask of one Secret that is missing, or minilet's.
type request struct {
	current certificate
	askedBy map[string][]v1.ObjectReference // for each host
}

func (r *request) hosts() []string { return slices.Sorted(maps.Keys(r.askedBy)) }

// ingresses are those that ask for any of some hosts.
func (r *request) ingresses(hosts ...string) (all []v1.ObjectReference) {
	for _, host := range hosts {
		for _, ingress := range r.askedBy[host] {
			if !slices.Contains(all, ingress) {
				all = append(all, ingress)
			}
		}
	}
	return all
}

// warning is an event that is recorded when it begins to hold.
type warning struct {
	about           v1.ObjectReference
	reason, message string
}

// demand is all that the Ingresses ask for.
type demand struct {
	requests map[store.Key]*request
	warnings []warning
	complete bool // or else a missing Secret may be in an unread file
}

func (c *Controller) demand() demand {
	d := demand{requests: map[store.Key]*request{}, complete: c.config.Store.IsComplete()}
	for _, tls := range c.config.Classes.TLSEntries(c.config.Store) {
		about, key := store.Reference(tls.Ingress), secretKey(tls.Ingress.Namespace, tls.Ingress.Spec.TLS[tls.Index].SecretName)
		if !c.takesSecrets(key.Namespace) {
			continue
		}
		entry, _ := c.config.Store.Entry(key)
		for _, refusal := range d.add(about, tls.Hosts, key, entry) {
			d.warnings = append(d.warnings, warning{about, reasonNotOrdered, fmt.Sprintf("spec.tls[%d]: %s", tls.Index, refusal)})
		}
	}
	return d
}

// add takes one tls entry, and says what it cannot do for it. A user's own Secret needs no word.
func (d demand) add(ingress v1.ObjectReference, hosts []string, key store.Key, entry store.Entry) (refusals []string) {
	switch {
	case key.Name == "":
		return []string{"no certificate is ordered without a secretName to keep it under"}
	case entry.Object == nil && !d.complete:
		return []string{fmt.Sprintf("no certificate is ordered until the manifest directory has been read, since Secret %s may be there", key.Name)}
	case !mayWrite(entry) && IsIssued(entry.Object.(*v1.Secret)):
		return []string{fmt.Sprintf("the certificate in Secret %s is not renewed while that comes from a file, is immutable or is being deleted", key.Name)}
	case !mayWrite(entry):
		return nil
	}
	if d.requests[key] == nil {
		d.requests[key] = &request{certificateIn(entry), map[string][]v1.ObjectReference{}}
	}
	askedBy := d.requests[key].askedBy
	for _, host := range hosts {
		if host == "" {
			refusals = append(refusals, "no certificate is ordered without hosts to put in it")
		} else if obstacle := obstacleTo(host); obstacle != "" {
			refusals = append(refusals, fmt.Sprintf("no certificate is ordered for %s, since %s; bring a Secret of your own for it", host, obstacle))
		} else if askedBy[host] == nil && len(askedBy) == maxHosts {
			return append(refusals, fmt.Sprintf("no certificate is ordered from %s on, since one holds %d hosts; name another Secret for the rest", host, maxHosts))
		} else {
			askedBy[host] = append(askedBy[host], ingress)
		}
	}
	return refusals
}

// obstacleTo says why a host cannot be validated over HTTP. Names such as .internal are left to the authority, since a
// private one issues them.
func obstacleTo(host string) string {
	_, notAddress := netip.ParseAddr(host)
	dot := strings.LastIndex(host, ".")
	switch {
	case strings.HasPrefix(host, "*."):
		return "a wildcard can only be validated through DNS"
	case notAddress == nil:
		return "it is an address, and clients choose a certificate by name"
	case dot < 0:
		return "it has no domain"
	case slices.Contains([]string{".local", ".localhost", ".invalid"}, host[dot:]):
		return "names in " + host[dot:] + " are not in DNS"
	}
	return ""
}
