package proxy

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// routesOf takes lines of "HOST MATCH PATH SERVICE [REWRITE]". "-" is empty, and the Service "closed" closes the route.
func routesOf(lines ...string) routes {
	var given []snapshot.Route
	for _, line := range lines {
		words := append(strings.Fields(line), "-")
		for i := range words {
			words[i] = strings.TrimPrefix(words[i], "-")
		}
		given = append(given, snapshot.Route{
			Host: words[0], Match: snapshot.Match(words[1]), Path: words[2], Backend: snapshot.Backend{Service: words[3]}, Closed: words[3] == "closed", Rewrite: words[4],
		})
	}
	p := New(slog.New(slog.DiscardHandler))
	p.SetIngress(snapshot.Ingress{Routes: given})
	return p.config.Load().routes
}

func (all routes) outcome(host, path string) string {
	switch found, rewritten, err := all.resolve(host, path); {
	case err != nil:
		return "refused"
	case found == nil:
		return "none"
	case rewritten != nil:
		return found.Backend.Service + " " + rewritten.EscapedPath()
	default:
		return found.Backend.Service
	}
}

func TestRouting(t *testing.T) {
	for name, c := range map[string]struct {
		routes []string
		want   map[string]string // by host and path
	}{
		"exact":        {[]string{"- exact /a x", "- exact /b/ y"}, map[string]string{"/a": "x", "/a/": "none", "/A": "none", "/ab": "none", "/b/": "y", "/b": "none"}},
		"prefix":       {[]string{"- prefix /a/b x", "- prefix /c/ y"}, map[string]string{"/a/b": "x", "/a/b/": "x", "/a/b/c": "x", "/a/bc": "none", "/a": "none", "/c": "y"}},
		"longest":      {[]string{"- prefix / x", "- prefix /a/b z", "- prefix /a y"}, map[string]string{"": "x", "/b": "x", "/a/c": "y", "/a/b": "z"}},
		"exact on tie": {[]string{"- prefix /a/ x", "- exact /a y"}, map[string]string{"/a": "y", "/a/": "x"}},
		"hosts": {
			[]string{"a.b.test prefix /a exact", "*.b.test prefix / wildcard", "- prefix /a/long any"},
			map[string]string{"a.b.test/a/long": "exact", "a.b.test/": "wildcard", "c.b.test/": "wildcard", "b.test/": "none", "d.c.b.test/": "none", ".b.test/": "none", "b.test/a/long": "any"},
		},
		"defaults": {
			[]string{"a.test default - own", "- default - last", "- prefix /p any"},
			map[string]string{"a.test/": "own", "a.test/p": "any", "b.test/": "last"},
		},
		"spellings": {
			[]string{"- prefix / x", "- prefix /a y", "- prefix /é z"},
			map[string]string{"/%61": "y", "//a": "y", "/%C3%A9/1": "z", "/a/b%2Fc": "y", "/a/b;c": "y", "/b/a%2f": "x", "/a/..b": "y", "/%2561": "x", "/.a": "x"},
		},
		"crossings": {
			[]string{"- prefix / x", "- prefix /a y"},
			map[string]string{
				"/b/../a": "refused", "/a/%2e%2E/b": "refused", "/a/..%2fb": "refused", "/a/..;/b": "refused", "/a/..%5Cb": "refused", "/a/..": "refused", "*": "refused",
				"/a%2Fb": "refused", "/./a": "refused", "/a;b": "refused", "/%2Fa": "refused", "/;x%2Fy/a": "refused", "/a%5Cb": "refused",
			},
		},
		"closed path": {
			[]string{"- prefix / x", "- prefix /admin closed", "- prefix /admin/open y", "- exact /key closed", "- pattern /admin(.*) z"},
			map[string]string{"/admin": "closed", "/ADMIN/x": "closed", "/Admin;x": "refused", "/admin/open": "y", "/key/": "closed", "/key/x": "x"},
		},
		"closed pattern": {
			[]string{"- prefix /api/v1 x", "- pattern /api/v[0-9]+/admin closed", "- prefix /api/v1/admin/health/live y"},
			map[string]string{"/api/v1/users": "x", "/api/v1/admin": "closed", "/api/v1/admin/health/live": "y"},
		},
		"closed host": {
			[]string{"a.test default - closed", "a.test prefix /open y", "*.test prefix / x", "- prefix / x", "- default - x"},
			map[string]string{"a.test/": "closed", "a.test/open": "y", "b.test/": "x"},
		},
		"patterns": {
			[]string{"- prefix / x", "- pattern /api(/|$)(.*) y /${2}", "- pattern /s(.*) z /static/${1}", "- pattern /v[0-9]+ v"},
			map[string]string{"/api": "y /", "/API/a%2Fb%20%3F;c": "y /a%2Fb%20%3F;c", "/apis": "x", "/s/a": "z /static/a", "/s../key": "refused", "/v12/a": "v", "/a/v1": "x"},
		},
	} {
		all := routesOf(c.routes...)
		for target, want := range c.want {
			at := max(strings.Index(target, "/"), 0)
			if got := all.outcome(target[:at], target[at:]); got != want {
				t.Errorf("%s: %q leads to %s, want %s", name, target, got, want)
			}
		}
	}
}

// randomPaths has distinct routes for any host, each with a Service of its own.
func randomPaths(random *rand.Rand) (lines []string) {
	for i, p := range []string{"/", "/a", "/b", "/ab", "/a/a", "/a/b", "/b/a", "/a/b/a"} {
		for _, match := range []string{"exact", "prefix"} {
			if random.IntN(3) == 0 {
				lines = append(lines, fmt.Sprintf("- %s %s %s%d", match, p, match, i))
			}
		}
	}
	random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	return lines
}

func randomRequest(random *rand.Rand, pieces ...string) string {
	request := "/"
	for range random.IntN(7) {
		request += pieces[random.IntN(len(pieces))]
	}
	return request
}

// specified is the Ingress specification, in its own terms: the matching path with the most elements, and Exact on a tie.
func specified(lines []string, request string) string {
	elements := func(p string) []string { return strings.FieldsFunc(p, func(r rune) bool { return r == '/' }) }
	best, bestScore := "none", -1
	for _, line := range lines {
		words := strings.Fields(line)
		own, asked := elements(words[2]), elements(request)
		score, matches := 2*len(own), len(own) <= len(asked) && slices.Equal(own, asked[:len(own)])
		if words[1] == "exact" {
			score, matches = score+1, words[2] == request
		}
		if matches && score > bestScore {
			best, bestScore = words[3], score
		}
	}
	return best
}

func TestRandomRoutesFollowTheSpecification(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		lines := randomPaths(random)
		all := routesOf(lines...)
		for range 50 {
			request := randomRequest(random, "a", "b", "a/", "b/")
			if got, want := all.outcome("h", request), specified(lines, request); got != want {
				t.Fatalf("seed %d: with %q, %s leads to %s, want %s", seed, lines, request, got, want)
			}
		}
	}
}

func TestNoServerTakesAForwardedPathForAnotherBackends(t *testing.T) {
	decode := func(p string) string { plain, _ := url.PathUnescape(p); return plain }
	clean := func(p string) string {
		if resolved := path.Clean(p); resolved == "/" || !strings.HasSuffix(p, "/") && !strings.HasSuffix(p, "/.") {
			return resolved
		}
		return path.Clean(p) + "/"
	}
	parameters := regexp.MustCompile(`;[^/]*`)
	servers := map[string]func(string) string{
		"one that decodes":          func(p string) string { return clean(decode(p)) },
		"one that drops parameters": func(p string) string { return clean(decode(parameters.ReplaceAllString(p, ""))) },
		"one on Windows":            func(p string) string { return clean(strings.ReplaceAll(decode(p), `\`, "/")) },
	}
	forwarded := 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 1))
		lines := randomPaths(random)
		all := routesOf(lines...)
		for range 100 {
			request := randomRequest(random, "a", "b", "a/", "/", "/", ".", "..", "%2e", "%2F", "%5C", "%61", ";")
			got := all.outcome("h", request)
			if got == "refused" || got == "none" {
				continue
			}
			forwarded++
			for server, understand := range servers {
				if meant := specified(lines, understand(request)); meant != got && meant != "none" {
					t.Fatalf("seed %d: with %q, %s goes to %s, but to %s it is %s, of %s", seed, lines, request, got, server, understand(request), meant)
				}
			}
		}
	}
	if forwarded < 5000 {
		t.Errorf("only %d requests were forwarded", forwarded)
	}
}

func TestHostHeaders(t *testing.T) {
	for header, want := range map[string]string{
		"A.Test": "a.test", "a.test.:8080": "a.test", "[2001:DB8::1]:80": "[2001:db8::1]", "[::1]": "[::1]", "192.0.2.1": "192.0.2.1", "": "",
		"a.test:x": "invalid", "a.test:80@b.test": "invalid", `a"; for=1`: "invalid", "a.test..": "invalid", "*.test": "invalid", "[::1": "invalid", "a.test:1:2": "invalid",
	} {
		got, valid := hostOf(header)
		if !valid {
			got = "invalid"
		}
		if got != want {
			t.Errorf("%q is %q, want %q", header, got, want)
		}
	}
}
