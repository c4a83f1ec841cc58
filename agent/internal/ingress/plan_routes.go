package ingress

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// patternSigns give a regular expression away. A dot does not.
const patternSigns = `*+?()[]{}|^$\`

// routeKey is the same for two routes that would take the same requests.
type routeKey struct {
	host  string
	match snapshot.Match
	path  string
}

func keyOf(r snapshot.Route) routeKey {
	if r.Match == snapshot.Prefix || r.Match == snapshot.Pattern {
		return routeKey{r.Host, snapshot.Prefix, strings.TrimRight(r.Path, "/")}
	}
	return routeKey{r.Host, r.Match, r.Path}
}

func (p *planner) addPaths(m member) {
	for _, rule := range m.Spec.Rules {
		if rule.HTTP == nil {
			continue
		}
		for _, path := range rule.HTTP.Paths {
			route, err := m.routeFor(path)
			route.Host = rule.Host
			if err != nil && !m.guarded() {
				p.warn(m.Ingress, reasonNotServed, "The path %s of %s is closed: %v.", path.Path, describeHost(rule.Host), err)
			}
			switch owner := p.add(m, route, path.Backend); {
			case owner == nil || m.guarded():
			case owner == m.Ingress:
				p.warn(m.Ingress, reasonConflict, "The path %s of %s is listed twice. The first counts.", path.Path, describeHost(rule.Host))
			default:
				p.warn(m.Ingress, reasonConflict, "The path %s of %s belongs to the older Ingress %s/%s.", path.Path, describeHost(rule.Host), owner.Namespace, owner.Name)
			}
		}
	}
}

// addDefaults says what becomes of the requests that match no path.
func (p *planner) addDefaults(members []member) {
	// First, so that nothing for a guarded host reaches its backend by a wildcard or a default backend.
	for _, m := range members {
		for _, host := range hostsOf(m.Ingress) {
			if m.guarded() && host != "" {
				p.add(m, snapshot.Route{Host: host, Match: snapshot.Default}, networkingv1.IngressBackend{})
			}
		}
	}
	members = slices.DeleteFunc(slices.Clone(members), func(m member) bool { return m.Spec.DefaultBackend == nil })
	for _, m := range members {
		hosts := hostsOf(m.Ingress)
		if len(hosts) == 0 {
			hosts = []string{""}
		}
		for _, host := range hosts {
			if owner := p.add(m, snapshot.Route{Host: host, Match: snapshot.Default}, *m.Spec.DefaultBackend); owner != nil && !m.guarded() {
				p.warn(m.Ingress, reasonConflict, "What no path of %s matches is left to Ingress %s/%s.", describeHost(host), owner.Namespace, owner.Name)
			}
		}
	}
	// An Ingress that names its hosts gets all others only if none has asked for just that.
	for _, m := range members {
		p.add(m, snapshot.Route{Match: snapshot.Default}, *m.Spec.DefaultBackend)
	}
}

// add completes a route and takes it into the plan, or returns the Ingress that has it already.
func (p *planner) add(m member, route snapshot.Route, backend networkingv1.IngressBackend) (owner *networkingv1.Ingress) {
	if owner := p.routeOwners[keyOf(route)]; owner != nil {
		return owner
	}
	p.routeOwners[keyOf(route)] = m.Ingress
	route.Namespace, route.Ingress = m.Namespace, m.Name
	if route.Closed = route.Closed || m.guarded(); !route.Closed {
		route.Backend, route.Closed = p.backend(m, backend)
		route.Redirect = m.asks.forceRedirect || !m.asks.noRedirect && p.hasTLS(m.Namespace, route.Host)
		if !route.Redirect && !m.asks.noRedirect {
			route.RedirectHosts = tlsHostsWithin(m.Ingress, route.Host)
		}
	}
	p.proxy.Routes = append(p.proxy.Routes, route)
	return nil
}

// routeFor reads a path. With an error, the route is closed and covers all that the path may have meant.
func (m member) routeFor(path networkingv1.HTTPIngressPath) (snapshot.Route, error) {
	route := snapshot.Route{Match: snapshot.Prefix, Path: path.Path}
	kind := *path.PathType
	switch {
	case kind == networkingv1.PathTypeExact:
		route.Match = snapshot.Exact
	case m.asks.patterns:
		route.Match = snapshot.Pattern
	case kind == networkingv1.PathTypeImplementationSpecific:
		route.Path = strings.TrimSuffix(path.Path, "/*") // as charts have it for Google's and Amazon's controllers
		if strings.ContainsAny(route.Path, patternSigns) {
			return closedRoute(path.Path), errors.New("it looks like a regular expression, which needs the annotation nginx.ingress.kubernetes.io/use-regex")
		}
		if m.guarded() {
			return closedRoute(route.Path), nil // most controllers would not stop at a segment's end
		}
	}
	if _, err := regexp.Compile(route.Path); err != nil && route.Match == snapshot.Pattern {
		return closedRoute(path.Path), fmt.Errorf("it is no regular expression in Go's syntax: %w", err)
	}
	target := m.asks.rewriteTarget
	if target == "" || target == path.Path || m.guarded() {
		return route, nil
	}
	if !plainTarget().MatchString(target) {
		route.Closed = true
		return route, errors.New("rewrite-target must be a path, in which $1 to $9 are the only variables")
	}
	if route.Match == snapshot.Exact {
		route.Match, route.Path = snapshot.Pattern, regexp.QuoteMeta(path.Path)+"$"
	}
	route.Rewrite = groupReference().ReplaceAllString(target, "$${$1}")
	return route, nil
}

var (
	plainTarget    = lazyRegexp(`^(/|\$[1-9])([^$?#]|\$[1-9])*$`)
	groupReference = lazyRegexp(`\$([1-9])`)
)

// closedRoute covers all that begins with the part of a path that is surely literal.
func closedRoute(path string) snapshot.Route {
	if i := strings.IndexAny(path, patternSigns); i >= 0 {
		if strings.IndexByte("*+?{", path[i]) >= 0 { // it applies to the character before
			i = max(i-1, 0)
		}
		path = path[:i]
	}
	return snapshot.Route{Match: snapshot.Pattern, Path: regexp.QuoteMeta(strings.ToValidUTF8(path, "")), Closed: true}
}
