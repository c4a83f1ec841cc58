package kinds

import (
	"math"
	"net/netip"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func init() {
	register(Kind{
		GroupVersionKind: networkingv1.SchemeGroupVersion.WithKind("Ingress"),
		Plural:           "ingresses", ShortNames: []string{"ing"},
		Namespaced: true, History: shortHistory, // not Optional: to skip a mistyped one would leave its paths to another, also the guarded ones
	}, rules[*networkingv1.Ingress]{
		support: supportTable{
			"IngressSpec":           {honoured("ingressClassName defaultBackend rules tls")},
			"IngressTLS":            {honoured("hosts secretName")},
			"IngressRule":           {honoured("host http")},
			"HTTPIngressRuleValue":  {honoured("paths")},
			"HTTPIngressPath":       {honoured("path pathType backend")},
			"IngressBackend":        {honoured("service"), warned("resource", "only a Service can be a backend, so its requests get the status 503")},
			"IngressServiceBackend": {honoured("name port")},
			"ServiceBackendPort":    {honoured("name number")},
		},
		validate: (*Validator).ingress,
		listing:  ingressListing(),
	})
}

func (v *Validator) ingress(ingress *networkingv1.Ingress) {
	spec := &ingress.Spec
	if spec.IngressClassName != nil {
		v.matches(specPath.Child("ingressClassName"), *spec.IngressClassName, validation.IsDNS1123Subdomain)
	}
	if spec.DefaultBackend != nil {
		v.ingressBackend(spec.DefaultBackend, specPath.Child("defaultBackend"))
	} else if len(spec.Rules) == 0 {
		v.Fail(specPath, "needs defaultBackend or rules")
	}
	for i, rule := range spec.Rules {
		path := specPath.Child("rules").Index(i)
		v.optional(path.Child("host"), rule.Host, isIngressHost)
		if path = path.Child("http", "paths"); rule.HTTP != nil && v.require(path, len(rule.HTTP.Paths) > 0) {
			for j := range rule.HTTP.Paths {
				v.ingressPath(&rule.HTTP.Paths[j], path.Index(j))
			}
		}
	}
	for i, tls := range spec.TLS {
		path := specPath.Child("tls").Index(i)
		for j, host := range tls.Hosts {
			v.matches(path.Child("hosts").Index(j), host, isHostOrWildcard)
		}
		v.optional(path.Child("secretName"), tls.SecretName, validation.IsDNS1123Subdomain)
	}
}

func isIngressHost(host string) []string {
	if _, err := netip.ParseAddr(host); err == nil {
		return []string{"must be a DNS name, not an IP address"}
	}
	return isHostOrWildcard(host)
}

func isHostOrWildcard(host string) []string {
	if strings.Contains(host, "*") {
		return validation.IsWildcardDNS1123Subdomain(host)
	}
	return validation.IsDNS1123Subdomain(host)
}

func (v *Validator) ingressPath(route *networkingv1.HTTPIngressPath, path *field.Path) {
	if !v.require(path.Child("pathType"), route.PathType != nil) {
		return
	}
	oneOf(v, path.Child("pathType"), *route.PathType, networkingv1.PathTypeExact, networkingv1.PathTypeImplementationSpecific, networkingv1.PathTypePrefix)
	literal := *route.PathType != networkingv1.PathTypeImplementationSpecific
	holds := func(part string) bool { return strings.Contains(route.Path, part) }
	switch {
	case !strings.HasPrefix(route.Path, "/") && (literal || route.Path != ""):
		v.Fail(path.Child("path"), "must be an absolute path")
	case literal && (slices.ContainsFunc([]string{"//", "/./", "/../", "%2f", "%2F"}, holds) || strings.HasSuffix(route.Path, "/.") || strings.HasSuffix(route.Path, "/..")):
		v.Fail(path.Child("path"), "must not hold an encoded slash, or a segment that is empty, . or ..")
	}
	v.ingressBackend(&route.Backend, path.Child("backend"))
}

func (v *Validator) ingressBackend(backend *networkingv1.IngressBackend, path *field.Path) {
	v.exactlyOne(path, "service and resource", backend.Service != nil, backend.Resource != nil)
	if resource := backend.Resource; resource != nil {
		v.require(path.Child("resource", "kind"), resource.Kind != "")
		v.require(path.Child("resource", "name"), resource.Name != "")
	}
	if service := backend.Service; service != nil {
		v.matches(path.Child("service", "name"), service.Name, validation.IsDNS1035Label)
		v.exactlyOne(path, "service.port.name and service.port.number", service.Port.Name != "", service.Port.Number != 0)
		v.optional(path.Child("service", "port", "name"), service.Port.Name, validation.IsValidPortName)
		if service.Port.Number != 0 {
			within(v, path.Child("service", "port", "number"), &service.Port.Number, 1, math.MaxUint16)
		}
	}
}

func ingressListing() listing[*networkingv1.Ingress] {
	type ingress = *networkingv1.Ingress
	return listing[ingress]{
		columns: []column[ingress]{
			nameColumn[ingress](),
			{"Class", always, func(i ingress) string { return valueOr(i.Spec.IngressClassName, none) }},
			{"Hosts", always, func(i ingress) string {
				var hosts []string
				for _, rule := range i.Spec.Rules {
					if rule.Host != "" {
						hosts = append(hosts, rule.Host)
					}
				}
				return abridge(hosts, ",", "*")
			}},
			{"Address", always, func(i ingress) string {
				var addresses []string
				for _, at := range i.Status.LoadBalancer.Ingress {
					addresses = append(addresses, at.IP)
				}
				return strings.Join(addresses, ",")
			}},
			{"Ports", always, func(i ingress) string {
				if len(i.Spec.TLS) > 0 {
					return "80, 443"
				}
				return "80"
			}},
			ageColumn[ingress](),
		},
	}
}
