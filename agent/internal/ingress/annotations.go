package ingress

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// annotations is what an Ingress asks of other controllers.
type annotations struct {
	// guards are the keys that restrict who gets in, or may do so. To ignore one would publish what its author has protected.
	guards []string
	// ignored are the other keys that have no effect.
	ignored []string

	canary                    bool // it is for a share of another Ingress' requests, and has that one's guards
	noRedirect, forceRedirect bool
	protocol                  *snapshot.BackendProtocol
	patterns                  bool // paths are regular expressions
	rewriteTarget             string
}

var (
	// controllerKey matches the keys that are addressed to an Ingress controller, or to cert-manager.
	controllerKey = lazyRegexp(`^traefik\.|^[^/]*(ingress|nginx|traefik|haproxy|konghq|contour|apisix|higress|pomerium|ambassador|bunkerweb|ngrok|` +
		`tailscale|citrix|cilium|f5\.com|gke\.io|cloud\.google|cert-manager\.io)[^/]*/|^zalando\.org/skipper|^kubernetes\.io/(ingress\.|tls-acme)`)
	// guardKey matches those among them that are about access, and those that bring in configuration which cannot be seen from here.
	guardKey = lazyRegexp(`auth|jwt|oidc|saml|mtls|client-(ca|cert|crl)|verify-client|tls\.options|pomerium|` +
		`(white|black|allow|deny|block)[-_]?list|source-range|cidrs|security-groups|access-control|allow-ip|[/.-](waf|acl)|modsecurity|appprotect|` +
		`snippet|middleware|plugin|/modules$|polic(y|ies)$|/config$|config-(backend|frontend)|skipper-(filter|predicate|routes)|/conditions\.`)
	// harmlessKey matches what only sounds like a guard.
	harmlessKey = lazyRegexp(`cert-manager\.io/|(ssl|lb|balancing|retry|referrer|hash|content-security)-policy$|/limit-(white|allow)list$`)
)

// lazyRegexp spares a node without Ingresses the memory.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

func readAnnotations(all map[string]string) (a annotations) {
	for _, key := range slices.Sorted(maps.Keys(all)) {
		lower, value := strings.ToLower(key), strings.TrimSpace(all[key])
		switch {
		case key == classAnnotation || !controllerKey().MatchString(lower) || a.honour(key, value):
		case guardKey().MatchString(lower) && !harmlessKey().MatchString(lower) && value != "" && value != "false":
			a.guards = append(a.guards, key)
		default:
			a.ignored = append(a.ignored, key)
		}
	}
	return a
}

var backendProtocols = map[string]snapshot.BackendProtocol{
	"HTTP": snapshot.HTTP, "AUTO_HTTP": snapshot.HTTP, "GRPC": snapshot.H2C, "HTTPS": snapshot.HTTPS, "GRPCS": snapshot.HTTPS,
}

// honour takes one of ingress-nginx's annotations, and says whether minilet does what it asks.
func (a *annotations) honour(key, value string) bool {
	name, ok := strings.CutPrefix(strings.TrimPrefix(key, "nginx."), "ingress.kubernetes.io/")
	if !ok {
		return false
	}
	on, notBool := strconv.ParseBool(value)
	switch name {
	case "ssl-redirect":
		a.noRedirect = notBool == nil && !on
	case "force-ssl-redirect":
		a.forceRedirect = on
	case "canary":
		a.canary = on
	case "use-regex":
		a.patterns = a.patterns || on
	case "rewrite-target":
		a.rewriteTarget, a.patterns = value, a.patterns || value != ""
		return true
	case "backend-protocol":
		protocol, known := backendProtocols[strings.ToUpper(value)]
		if known {
			a.protocol = &protocol
		}
		return known
	case "proxy-body-size":
		return value == "0"
	case "proxy-buffering", "proxy-request-buffering":
		return value == "off"
	default:
		return false
	}
	return notBool == nil
}

// serviceGuards lists the guards on a Service. Kong and HAProxy apply them to each Ingress that leads there.
func serviceGuards(all map[string]string) []string {
	return slices.DeleteFunc(readAnnotations(all).guards, func(key string) bool { return !strings.Contains(key, "konghq") && !strings.Contains(key, "haproxy") })
}
