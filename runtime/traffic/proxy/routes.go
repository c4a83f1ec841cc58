package proxy

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

var errAmbiguousPath = errors.New("servers differ on what this path means")

type route struct {
	snapshot.Route
	path    string // canonical
	stem    string // what every matching path begins with, less a final slash
	pattern *regexp.Regexp
	length  int // by which it ranks

	pool     *pool
	counters *requestCounters
}

func newRoute(given snapshot.Route) (*route, error) {
	r := &route{Route: given, path: canonical(given.Path)}
	stem, literal := r.path, true
	if given.Match == snapshot.Pattern {
		plain, err := regexp.Compile(given.Path)
		if err != nil {
			return nil, err
		}
		stem, literal = plain.LiteralPrefix()
		if r.pattern, err = regexp.Compile(`(?is)^(?:` + given.Path + `)`); err != nil {
			return nil, err
		}
	}
	r.stem = strings.TrimSuffix(stem, "/")
	if r.length = len(r.stem); r.Closed && !literal {
		r.length = len(given.Path) // as in ingress-nginx, where "/v[0-9]/admin" guards a part of "/v1"
	}
	return r, nil
}

// matches takes a canonical path. A closed route also takes the spellings that a lenient backend treats as the same.
func (r *route) matches(path string) bool {
	if r.pattern != nil {
		return r.pattern.MatchString(path)
	}
	if len(path) < len(r.stem) {
		return false
	}
	head, rest := path[:len(r.stem)], path[len(r.stem):]
	switch {
	case head != r.stem && (!r.Closed || !strings.EqualFold(head, r.stem)):
		return false
	case r.Match == snapshot.Prefix:
		return rest == "" || rest[0] == '/'
	default:
		return path == r.path || r.Closed && (rest == "" || rest == "/")
	}
}

func (r *route) redirects(host string) bool {
	return r.Redirect || slices.ContainsFunc(r.RedirectHosts, func(listed string) bool {
		names := snapshot.HostsCovering(host)
		return slices.Contains(names[:], listed)
	})
}

// byPrecedence has the longest path first, as the Ingress specification asks.
func byPrecedence(a, b *route) int {
	rank := func(r *route) int {
		return slices.Index([]bool{r.Match == snapshot.Exact, r.Closed, r.Match == snapshot.Pattern, true}, true)
	}
	return cmp.Or(b.length-a.length, rank(a)-rank(b), len(b.Path)-len(a.Path), strings.Compare(a.Path, b.Path))
}

// routes are indexed by host, as in snapshot.Route.
type routes map[string]hostRoutes

type hostRoutes struct {
	paths    []*route // by precedence
	fallback *route
}

func (all routes) add(r *route) {
	host := all[r.Host]
	if r.Match == snapshot.Default {
		host.fallback = r
	} else {
		at, _ := slices.BinarySearchFunc(host.paths, r, byPrecedence)
		host.paths = slices.Insert(host.paths, at, r)
	}
	all[r.Host] = host
}

// find tries the paths of each name that covers a host, and then their default backends. A closed default ends the search early.
func (all routes) find(host, path string) (fallback *route) {
	for _, name := range snapshot.HostsCovering(host) {
		candidates := all[name]
		for _, r := range candidates.paths {
			if r.matches(path) {
				return r
			}
		}
		if fallback = cmp.Or(fallback, candidates.fallback); candidates.fallback != nil && candidates.fallback.Closed {
			break
		}
	}
	return fallback
}

// resolve finds the route of a request, if it has one, and the path that the route rewrites it to, if it does.
//
// The backend gets the path as the client spelled it. So it is refused if a backend could take it for one that belongs elsewhere.
func (all routes) resolve(host, escapedPath string) (found *route, rewritten *url.URL, err error) {
	path := canonical(escapedPath)
	readings := lenientReadings(path)
	if path[0] != '/' || slices.ContainsFunc(readings, climbs) {
		return nil, nil, errAmbiguousPath
	}
	if found = all.find(host, path); found == nil || found.Closed {
		return found, nil, nil
	}
	for _, reading := range readings {
		if other := all.find(host, reading); other != nil && (other.Closed || other.pool != found.pool) {
			return found, nil, errAmbiguousPath
		}
	}
	if found.pattern == nil || found.Rewrite == "" {
		return found, nil, nil
	}
	path = canonical("/" + string(found.pattern.ExpandString(nil, found.Rewrite, path, found.pattern.FindStringSubmatchIndex(path))))
	if slices.ContainsFunc(lenientReadings(path), climbs) { // as "/a../b" does, once "/a" is cut off
		return found, nil, errAmbiguousPath
	}
	return found, urlOf(path), nil
}
