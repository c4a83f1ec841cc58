package ingress

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

type given struct{ name, annotations, spec string }

type planCase struct {
	ingresses []given  // the oldest first
	want      []string // routes, and then certificates
	problems  []string // how each begins
}

// expectPlans has the Service web in two namespaces, and some Secrets in the first.
func expectPlans(t *testing.T, cases map[string]planCase) {
	s, tomorrow := store.New(slog.New(slog.DiscardHandler), "node"), time.Now().AddDate(0, 0, 1)
	garbled := tlsSecret(t, "default", "garbled", tomorrow)
	garbled.Data[v1.TLSPrivateKeyKey] = []byte("-----BEGIN hunter2-----\n-----END hunter2-----\n")
	storetest.Declare(t, s, garbled,
		tlsSecret(t, "default", "cert-a", tomorrow, "a.test"), tlsSecret(t, "default", "wildcard", tomorrow, "*.w.test"), tlsSecret(t, "default", "expired", time.Unix(0, 0), "a.test"),
		object(t, "Service", "web", "", "ports: [{port: 80}]"), object(t, "Service", "other/web", "", "ports: [{port: 80}]"),
		object(t, "Service", "rpc", "", "sessionAffinity: ClientIP, ports: [{name: u, port: 53, protocol: UDP}, {name: h2, port: 81, appProtocol: kubernetes.io/h2c}]"),
		object(t, "Service", "guarded", "konghq.com/plugins: key-auth", "ports: [{port: 80}]"),
		&v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "alias"}, Spec: v1.ServiceSpec{Type: v1.ServiceTypeExternalName}})
	for name, c := range cases {
		in := inputs{classes: Classes{"minilet"}, service: s.Services.Declared.Get, secret: s.Secret, now: time.Now()}
		for _, g := range c.ingresses {
			in.ingresses = append(in.ingresses, object(t, "Ingress", g.name, g.annotations, g.spec).(*networkingv1.Ingress))
		}
		made := makePlan(in)
		if diff := cmp.Diff(c.want, describe(s, made.proxy)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		var problems []string
		for _, p := range made.problems {
			problems = append(problems, fmt.Sprintf("%s %s: %s", p.ingress.Name, p.reason, p.message))
		}
		if problems = slices.Compact(problems); !slices.EqualFunc(problems, c.problems, strings.HasPrefix) || strings.Contains(fmt.Sprint(problems), "hunter2") {
			t.Errorf("%s: the problems are %q, want %q", name, problems, c.problems)
		}
	}
}

func describe(s *store.Store, proxy snapshot.Ingress) (lines []string) {
	for _, r := range proxy.Routes {
		line := fmt.Sprintln(r.Ingress+":", r.Host, r.Match, r.Path, r.Rewrite, r.Backend.Service, r.Backend.Port, r.Backend.Protocol)
		for i, set := range []bool{r.Closed, r.Redirect, r.Backend.ClientAffinity} {
			if set {
				line += []string{" closed", " redirect", " sticky"}[i]
			}
		}
		if len(r.RedirectHosts) > 0 {
			line += fmt.Sprint(" redirect ", r.RedirectHosts)
		}
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	for _, c := range proxy.Certificates {
		name := "stand-in"
		for _, secret := range s.Secrets.List("") {
			if bytes.Equal(secret.Data[v1.TLSCertKey], c.Chain) && bytes.Equal(secret.Data[v1.TLSPrivateKeyKey], c.Key) {
				name = secret.Name
			}
		}
		lines = append(lines, fmt.Sprint(c.Hosts, " ", name))
	}
	return lines
}

func TestPathsAndTheirConflicts(t *testing.T) {
	expectPlans(t, map[string]planCase{
		"types": {
			[]given{{"a", "", rules("a.test Exact /x", "a.test Prefix /x", "- ImplementationSpecific /z/*", "- ImplementationSpecific /v1.0", "- ImplementationSpecific /api/.*")}},
			[]string{"a: a.test exact /x web", "a: a.test prefix /x web", "a: prefix /z web", "a: prefix /v1.0 web", "a: pattern /api/ closed"},
			[]string{"a NotServed: The path /api/.* of any host is closed: it looks like a regular expression"},
		},
		"the oldest has a path": {
			[]given{{"z", "", rules("a.test Prefix /x", "a.test Prefix /x")}, {"other/b", "", rules("a.test Prefix /x/", "a.test Prefix /y")}},
			[]string{"z: a.test prefix /x web", "b: a.test prefix /y web"},
			[]string{"z Conflict: The path /x of a.test is listed twice", "b Conflict: The path /x/ of a.test belongs to the older Ingress default/z."},
		},
		"a default backend is for its own hosts, and then for all": {
			[]given{{"a", "", "rules: [{host: a.test}], defaultBackend: " + toWeb}, {"b", "", "rules: [{host: b.test}], defaultBackend: " + toWeb}},
			[]string{"a: a.test default web", "b: b.test default web", "a: default web"}, nil,
		},
		"unless another is only for that": {
			[]given{{"a", "", "rules: [{host: a.test}], defaultBackend: " + toWeb}, {"b", "", "defaultBackend: " + toWeb}, {"c", "", "defaultBackend: " + toWeb}},
			[]string{"a: a.test default web", "b: default web"}, []string{"c Conflict: What no path of any host matches is left to Ingress default/b."},
		},
		"rewrites": {
			[]given{
				{"a", nginx + "rewrite-target: /$2x", rules("- ImplementationSpecific /api(/|$)(.*)", "- Exact /a.b", "- ImplementationSpecific /look(?!ahead)")},
				{"b", nginx + "rewrite-target: /", rules("- Prefix /")}, {"c", nginx + "rewrite-target: /$host", rules("- Prefix /c")},
			},
			[]string{"a: pattern /api(/|$)(.*) /${2}x web", `a: pattern /a\.b$ /${2}x web`, "a: pattern /look closed", "b: pattern / web", "c: pattern /c closed"},
			[]string{"a NotServed: The path /look(?!ahead) of any host is closed: it is no regular", "c NotServed: The path /c of any host is closed: rewrite-target"},
		},
	})
}

func TestIngressesThatAreNotServed(t *testing.T) {
	const auth = nginx + "auth-url: x"
	expectPlans(t, map[string]planCase{
		"another class has no say": {
			[]given{{"a", auth, "ingressClassName: nginx, " + rules("- Prefix /")}, {"b", nginx + "enable-cors: 'true'", rules("- Prefix /")}},
			[]string{"b: prefix / web"},
			[]string{`a NotServed: Its class "nginx" is left to another controller. To have minilet serve it, set ingressClassName: minilet`, "b AnnotationIgnored: "},
		},
		"a guarded one closes its paths and hosts": {
			[]given{
				{"open", "", rules("a.test Prefix /", "*.test Prefix /") + ", defaultBackend: " + toWeb},
				{"admin", auth, rules("a.test Prefix /admin", "b.test ImplementationSpecific /x.y") + ", tls: [{secretName: cert-a}]"},
			},
			[]string{
				"open: a.test prefix / web", "open: *.test prefix / web", "admin: a.test prefix /admin closed", `admin: b.test pattern /x\.y closed`,
				"admin: a.test default closed", "admin: b.test default closed", "open: *.test default web", "open: default web",
			},
			[]string{"admin NotServed: Not served", "open Conflict: What no path of a.test matches is left to Ingress default/admin."},
		},
		"and keeps them from a newer one": {
			[]given{{"admin", auth, rules("- Prefix /")}, {"open", "", rules("- Prefix /")}},
			[]string{"admin: prefix / closed"}, []string{"admin NotServed: ", "open Conflict: "},
		},
		"a canary takes nothing from its main Ingress": {
			[]given{{"canary", nginx + "canary: 'true'", rules("- Prefix /")}, {"main", auth, rules("- Prefix /")}, {"b", "", rules("b.test Prefix /")}},
			[]string{"main: prefix / closed", "b: b.test prefix / web"}, []string{"canary NotServed: Not served, since it is a canary", "main NotServed: "},
		},
		"alone it needs no proxy": {[]given{{"admin", auth, rules("- Prefix /")}}, nil, []string{"admin NotServed: "}},
	})
}

func TestBackends(t *testing.T) {
	cases := map[string]planCase{}
	for backend, want := range map[string][]string{
		"service: {name: rpc, port: {name: h2}}":       {"a: default rpc h2 h2c sticky"},
		"service: {name: rpc, port: {number: 81}}":     {"a: default rpc h2 h2c sticky"},
		"service: {name: rpc, port: {number: 53}}":     {"a: default", "a BackendMissing: Service rpc has no TCP port 53."},
		"service: {name: web, port: {name: http}}":     {"a: default", "a BackendMissing: Service web has no TCP port http."},
		"service: {name: gone, port: {number: 80}}":    {"a: default", "a BackendMissing: Service gone does not exist."},
		"service: {name: alias, port: {number: 80}}":   {"a: default", "a BackendMissing: Service alias is an ExternalName"},
		"service: {name: guarded, port: {number: 80}}": {"a: default closed", "a NotServed: The paths to Service guarded are closed"},
		"resource: {kind: Bucket, name: b}":            {"a: default", "a BackendMissing: The backend Bucket b is a resource"},
	} {
		cases[backend] = planCase{[]given{{"a", "", "defaultBackend: {" + backend + "}"}}, want[:1], want[1:]}
	}
	cases["by annotation"] = planCase{
		[]given{{"a", nginx + "backend-protocol: HTTPS", "defaultBackend: {service: {name: rpc, port: {name: h2}}}"}}, []string{"a: default rpc h2 https sticky"}, nil,
	}
	expectPlans(t, cases)
}

func TestCertificatesAndRedirects(t *testing.T) {
	site, served := rules("a.test Prefix /"), "a: a.test prefix / web redirect"
	with := func(secret string) string { return site + ", tls: [{hosts: [a.test], secretName: " + secret + "}]" }
	expectPlans(t, map[string]planCase{
		"good":         {[]given{{"a", "", with("cert-a")}}, []string{served, "[a.test] cert-a"}, nil},
		"no hosts":     {[]given{{"a", "", site + ", tls: [{secretName: cert-a}]"}}, []string{served, "[a.test] cert-a"}, nil},
		"no redirect":  {[]given{{"a", nginx + "ssl-redirect: 'false'", with("cert-a")}}, []string{"a: a.test prefix / web", "[a.test] cert-a"}, nil},
		"forced":       {[]given{{"a", nginx + "force-ssl-redirect: 'true'", site}}, []string{served}, nil},
		"no Secret":    {[]given{{"a", "", with(`""`)}}, []string{served}, []string{"a CertificateMissing: The tls entry for a.test has no secretName"}},
		"garbled":      {[]given{{"a", "", with("garbled")}}, []string{served, "[a.test] stand-in"}, []string{"a CertificateMissing: Secret garbled does not hold"}},
		"expired":      {[]given{{"a", "", with("expired")}}, []string{served, "[a.test] expired"}, []string{"a CertificateMissing: Clients will refuse the certificate in Secret expired: it expired on 1970-01-01."}},
		"another name": {[]given{{"a", "", with("wildcard")}}, []string{served, "[a.test] wildcard"}, []string{"a CertificateMissing: Clients will refuse the certificate in Secret wildcard: it is not for a.test."}},
		"routes that are for more hosts": {
			[]given{{"a", "", rules("*.test Prefix /", "b.test Prefix /") + ", defaultBackend: " + toWeb + ", tls: [{hosts: [a.test], secretName: cert-a}]"}},
			[]string{
				"a: *.test prefix / web redirect [a.test]", "a: b.test prefix / web",
				"a: *.test default web redirect [a.test]", "a: b.test default web", "a: default web redirect [a.test]", "[a.test] cert-a",
			}, nil,
		},
		"another namespace's Secret": {
			[]given{{"other/a", "", with("cert-a")}}, []string{served, "[a.test] stand-in"}, []string{"a CertificateMissing: Secret cert-a is missing"},
		},
		"the oldest has a host": {
			[]given{{"a", "", with("cert-a")}, {"b", "", rules("a.test Prefix /b") + ", tls: [{secretName: wildcard}]"}},
			[]string{served, "b: a.test prefix /b web redirect", "[a.test] cert-a"}, []string{"b Conflict: Secret wildcard is not used for a.test"},
		},
		"a wildcard stays in its namespace": {
			[]given{
				{"a", "", rules("a.w.test Prefix /") + `, tls: [{hosts: ["*.w.test"], secretName: wildcard}]`},
				{"b", "", rules("b.w.test Prefix /")}, {"other/c", "", rules("c.w.test Prefix /")},
			},
			[]string{"a: a.w.test prefix / web redirect", "b: b.w.test prefix / web redirect", "c: c.w.test prefix / web", "[*.w.test] wildcard", "[c.w.test] stand-in"}, nil,
		},
	})
}
