//go:build privileged

package bench

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/internal/site"
	"github.com/minilet/minilet/test/testhost"
)

func BenchmarkIngress(b *testing.B) { newSuite(b).ingress(node.Start(b), peerProxies) }

func (s *suite) ingress(n *node.Node, others []peerProxy) {
	web := site.Start(s.t, n, 1)
	s.idleTraffic(n, web, "")
	proxies := []proxy{builtinProxy}
	for i, peer := range others {
		if isInstalled(peer.program) {
			noteVersion(s.t, peer.program)
			proxies = append(proxies, peer.start(s.t, n, web, 8080+i, 8443+i))
		}
	}
	s.requestRates(n, proxies)
	s.idleTraffic(n, web, ", after full load")
}

// proxy is where one serves the site.
type proxy struct {
	name      string
	http, tls int
}

var builtinProxy = proxy{"minilet", 80, 443}

func (p proxy) plainURL() string  { return fmt.Sprintf("http://127.0.0.1:%d/", p.http) }
func (p proxy) secureURL() string { return fmt.Sprintf("https://%s:%d/", site.Host, p.tls) }

// check fetches the site's page by both ports.
func (p proxy) check(web *site.Site) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(web.Certificate)
	client := http.Client{Timeout: testhost.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	for _, url := range []string{p.plainURL(), p.secureURL()} {
		response, err := client.Get(url)
		if err != nil {
			return err
		}
		page, _ := io.ReadAll(response.Body)
		if response.Body.Close(); !strings.HasPrefix(string(page), "v1\n") {
			return fmt.Errorf("%s: %s: %s", url, response.Status, page)
		}
	}
	return nil
}

// idleTraffic watches a process that has served over HTTP and TLS, and so has paid for both.
func (s *suite) idleTraffic(n *node.Node, web *site.Site, when string) {
	n.Eventually(func() error { return builtinProxy.check(web) })
	running := n.TrafficProcesses()
	if len(running) != 1 {
		s.t.Fatalf("the traffic processes are %v", running)
	}
	traffic := process(running[0])
	s.settle()
	s.settle() // It takes a moment to give its garbage back.
	for range s.windows {
		percent, _ := s.watch(traffic)
		s.record(measure{"Traffic process' idle CPU" + when, "% of a core", []Target{{Limit: 0}}}, "minilet", percent)
		s.record(measure{"Traffic process' idle anonymous memory" + when, "MiB", []Target{{Limit: 8}}}, "minilet", traffic.mebibytes(s.t, "Anonymous"))
	}
}

// requestRates has the proxies take turns, so that a change in the machine's speed falls on all.
func (s *suite) requestRates(n *node.Node, proxies []proxy) {
	targets := []Target{{1 / 0.8, "caddy"}, {1 / 0.8, "traefik"}}
	plain := measure{"Time per request through Ingress", "µs", targets}
	secure := measure{"Time per request through Ingress, over TLS", "µs", targets}
	for range s.windows {
		for _, p := range proxies {
			s.record(plain, p.name, s.timePerRequest(p.plainURL()))
			s.record(secure, p.name, s.timePerRequest(p.secureURL()))
		}
		s.record(plain, "no proxy", s.timePerRequest("http://"+backendOf(n)))
	}
}

func backendOf(n *node.Node) string { return net.JoinHostPort(n.Pods()[0].Status.PodIP, "80") }

// timePerRequest is a second divided by the requests that wrk gets through in one, in µs.
func (s *suite) timePerRequest(url string) float64 {
	length := max(s.window/2, time.Second).Round(time.Second)
	report := run(s.t, "wrk", "--threads=1", "--connections=32", "--timeout=30s", "--duration="+length.String(), url)
	found := regexp.MustCompile(`Requests/sec: *([\d.]*[1-9][\d.]*)`).FindStringSubmatch(report)
	if found == nil || strings.Contains(report, "Non-2xx") || strings.Contains(report, "Socket errors") {
		s.t.Fatalf("requests have failed:\n%s", report)
	}
	rate, err := strconv.ParseFloat(found[1], 64)
	must(s.t, err)
	return 1e6 / rate
}

// peerProxy is set up as one would for speed: no access log, and enough idle connections to the backend.
// In its files and arguments, $DIR has cert.pem and key.pem.
type peerProxy struct {
	program string
	args    []string
	files   map[string]string
}

var peerProxies = []peerProxy{
	{"caddy", []string{"run", "--config=$DIR/Caddyfile"}, map[string]string{"Caddyfile": `
		{
			admin off
			auto_https off
			default_bind 127.0.0.1
		}
		(backend) {
			reverse_proxy $BACKEND {
				transport http {
					keepalive_idle_conns_per_host 200
					compression off
				}
			}
		}
		http://:$HTTP {
			import backend
		}
		https://:$TLS {
			tls $DIR/cert.pem $DIR/key.pem
			import backend
		}`}},
	{"traefik", []string{
		"--global.checkNewVersion=false", "--global.sendAnonymousUsage=false", "--providers.file.filename=$DIR/routes.yaml",
		"--entryPoints.plain.address=127.0.0.1:$HTTP", "--entryPoints.secure.address=127.0.0.1:$TLS",
	}, map[string]string{"routes.yaml": `
		http:
		  routers:
		    plain: {entryPoints: [plain], rule: 'PathPrefix("/")', service: web}
		    secure: {entryPoints: [secure], rule: 'PathPrefix("/")', service: web, tls: {}}
		  services:
		    web: {loadBalancer: {servers: [{url: "http://$BACKEND"}]}}
		tls:
		  certificates: [{certFile: $DIR/cert.pem, keyFile: $DIR/key.pem}]`}},
	{"nginx", []string{"-e", "stderr", "-c", "$DIR/nginx.conf"}, map[string]string{"nginx.conf": `
		daemon off;
		worker_processes auto;
		pid $DIR/pid;
		events {}
		http {
			access_log off;
			keepalive_requests 1000000;
			client_body_temp_path $DIR; proxy_temp_path $DIR; fastcgi_temp_path $DIR; uwsgi_temp_path $DIR; scgi_temp_path $DIR;
			upstream web { server $BACKEND; keepalive 200; keepalive_requests 1000000; }
			server {
				listen 127.0.0.1:$HTTP;
				listen 127.0.0.1:$TLS ssl;
				ssl_protocols TLSv1.3;
				ssl_certificate $DIR/cert.pem;
				ssl_certificate_key $DIR/key.pem;
				location / {
					proxy_pass http://web;
					proxy_http_version 1.1;
					proxy_set_header Connection "";
					proxy_set_header Host $host;
					proxy_set_header X-Forwarded-For $remote_addr;
					proxy_set_header X-Forwarded-Proto $scheme;
				}
			}
		}`}},
}

func (peer peerProxy) start(t testing.TB, n *node.Node, web *site.Site, httpPort, tlsPort int) proxy {
	p, dir := proxy{peer.program, httpPort, tlsPort}, n.Dir+"/"+peer.program
	fill := strings.NewReplacer("$DIR", dir, "$BACKEND", backendOf(n), "$HTTP", strconv.Itoa(p.http), "$TLS", strconv.Itoa(p.tls)).Replace
	n.WriteFile(peer.program+"/cert.pem", string(web.Certificate))
	n.WriteFile(peer.program+"/key.pem", string(web.Key))
	for name, content := range peer.files {
		n.WriteFile(peer.program+"/"+name, fill(content))
	}
	argv := []string{"env", "HOME=" + dir, "XDG_CONFIG_HOME=" + dir, "XDG_DATA_HOME=" + dir, peer.program}
	for _, arg := range peer.args {
		argv = append(argv, fill(arg))
	}
	server := testhost.StartProcess(t, dir+"/log", argv...)
	t.Cleanup(func() { server.Stop(t, syscall.SIGTERM) })
	server.Await(t, func(context.Context) error { return p.check(web) })
	return p
}
