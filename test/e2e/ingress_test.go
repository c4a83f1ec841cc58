//go:build privileged

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/internal/site"
	"github.com/minilet/minilet/test/testhost"
)

func applyIngress(n *node.Node, name, annotations, spec string) {
	n.Apply("ingress-"+name+".yaml",
		fmt.Sprintf("{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s, annotations: {%s}}, spec: {%s}}", name, annotations, spec))
}

// ruleToWeb leads a host and a prefix to the Service web.
func ruleToWeb(host, path string) string {
	return fmt.Sprintf("rules: [{host: %q, http: {paths: [{path: %s, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]", host, path)
}

// visit asks the node for a URL of any host, on a new connection, and expects a status and some text.
func visit(url string, trusted *x509.CertPool, status int, text string) error {
	transport := &http.Transport{
		DisableKeepAlives: true, ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: trusted, InsecureSkipVerify: trusted == nil},
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(address)
			return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(testhost.NodeIP, port))
		},
	}
	client := http.Client{Transport: transport, Timeout: testhost.Patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != status || !strings.Contains(string(page), text)) {
		return fmt.Errorf("%s gives %s %q, want %d %q", url, response.Status, page, status, text)
	}
	return err
}

func awaitVisit(n *node.Node, url string, status int, text string) {
	n.Eventually(func() error { return visit(url, nil, status, text) })
}

func awaitPortClosed(n *node.Node, url string) {
	n.Eventually(func() error {
		if err := visit(url, nil, 0, ""); !errors.Is(err, syscall.ECONNREFUSED) {
			return errors.Join(errors.New("the port is not closed"), err)
		}
		return nil
	})
}

func TestIngressServesAnApplicationFromItsFirstManifestToItsLast(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applyIngress(n, "foreign", "", "ingressClassName: nginx, "+ruleToWeb("shop.test", "/"))
		n.AwaitEvent("foreign", "NotServed", "ingress-classes")
		awaitPortClosed(n, "http://shop.test")

		applyIngress(n, "shop", "", ruleToWeb("shop.test", "/")+", tls: [{hosts: [shop.test], secretName: shop}]")
		n.AwaitEvent("shop", "BackendMissing", "Service web")
		n.AwaitEvent("shop", "CertificateMissing", "Secret shop")
		must(t, visit("https://shop.test", nil, http.StatusServiceUnavailable, "no ready endpoint"))
		must(t, visit("http://shop.test", nil, http.StatusPermanentRedirect, ""))
		must(t, visit("http://other.test", nil, http.StatusNotFound, ""))
		node.Await(n, "/apis/networking.k8s.io/v1/ingresses", "the address of shop alone", func(all []*networkingv1.Ingress) bool {
			addressed := slices.DeleteFunc(slices.Clone(all), func(i *networkingv1.Ingress) bool { return len(i.Status.LoadBalancer.Ingress) == 0 })
			return len(addressed) == 1 && addressed[0].Name == "shop" && addressed[0].Status.LoadBalancer.Ingress[0].IP == testhost.NodeIP
		})

		applyService(n, "web", "ports: [{port: 80, targetPort: http}]")
		one := applyBackend(n, "one", 8080)
		awaitVisit(n, "https://shop.test", http.StatusOK, "X-Forwarded-For: "+testhost.NodeIP)
		for range 2 { // the second is a renewal
			certificate, key := site.SelfSigned(t, "shop.test")
			n.Apply("secret.yaml", fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: shop}, type: kubernetes.io/tls, stringData: {tls.crt: %q, tls.key: %q}}", certificate, key))
			trusted := x509.NewCertPool()
			trusted.AppendCertsFromPEM(certificate)
			n.Eventually(func() error { return visit("https://shop.test", trusted, http.StatusOK, "X-Forwarded-Proto: https") })
			if strings.Contains(n.AgentLog(), strings.Split(string(key), "\n")[1]) {
				t.Error("the key is in the log")
			}
		}

		applyIngress(n, "admin", "nginx.ingress.kubernetes.io/auth-type: basic", ruleToWeb("shop.test", "/admin"))
		n.AwaitEvent("admin", "NotServed", "auth-type")
		must(t, visit("https://shop.test/admin/users", nil, http.StatusForbidden, ""))
		must(t, visit("https://shop.test/a/%2e%2e/admin", nil, http.StatusBadRequest, ""))
		n.AwaitPage("http://"+metricsAddress+"/metrics", `minilet_ingress_requests_total{code="4xx",ingress="admin",namespace="default"} 1`)

		if shown := n.Minilet("get", "ingress") + n.Minilet("describe", "ingress", "admin"); !strings.Contains(shown, testhost.NodeIP) || !strings.Contains(shown, "NotServed") {
			t.Errorf("the CLI shows:\n%s", shown)
		}

		n.KillAgent()
		must(t, visit("https://shop.test", nil, http.StatusOK, "one"))
		sockets := shell(t, listIngressSockets)
		n.StartAgent()
		n.AwaitEvent("admin", "NotServed", "auth-type")
		if now := shell(t, listIngressSockets); now != sockets || strings.Count(now, "\n") != 4 {
			t.Errorf("the listening sockets were\n%sand after a restart are\n%s", sockets, now)
		}

		one.Switch("sick", true)
		awaitVisit(n, "https://shop.test", http.StatusServiceUnavailable, "no ready endpoint")
		n.Remove("ingress-shop.yaml")
		awaitPortClosed(n, "http://shop.test")
		awaitPortClosed(n, "https://shop.test")
	}, node.Flags("--metrics-listen="+metricsAddress))
}

// listIngressSockets prints the inode of each that listens on port 80 or 443.
const listIngressSockets = `awk '$2 ~ /:(0050|01BB)$/ && $4 == "0A" { print $10 }' /proc/net/tcp /proc/net/tcp6 | sort`

func TestIngressGetsThroughAFirewallInBothFamilies(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		shell(t, addNeighbour+`
			ip address add 2001:db8::2/64 dev uplink nodad
			ip -n outside address add 2001:db8::9/64 dev eth0 nodad`)
		applyService(n, "web", "ports: [{port: 80, targetPort: http}]")
		applyBackend(n, "one", 8080)
		applyIngress(n, "site", "", ruleToWeb("", "/"))
		for range 2 {
			shell(t, `nft 'flush ruleset; add table inet own
				add chain inet own in { type filter hook input priority 0; policy drop; }; add rule inet own in meta l4proto ipv6-icmp accept
				add chain inet own out { type filter hook output priority 0; policy drop; }; add rule inet own out meta l4proto ipv6-icmp accept'`)
			for _, address := range []string{testhost.NodeIP, "[2001:db8::2]"} {
				n.Eventually(func() error { return fetch(t, "--net=/run/netns/outside", address) })
			}
		}
		n.StopAgent()
		n.Minilet(append([]string{"reset"}, n.AgentFlags()...)...)
		if left := shell(t, "nft list ruleset; "+listIngressSockets); strings.Contains(left, "minilet") || !strings.HasSuffix(left, "}\n") {
			t.Errorf("after reset there is:\n%s", left)
		}
	})
}

func TestWhoeverHasPort80KeepsItFromIngresses(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const url, ours = "http://other.test", "No Ingress"
		program, err := net.Listen("tcp", "127.0.0.1:443")
		must(t, err)
		defer program.Close()
		// It declares no port, so only its socket tells.
		squatter := n.ApplyPod("squatter", `{hostNetwork: true, containers: [{name: squatter, args: [http=80, wait]}]}`)
		awaitVisit(n, url, http.StatusOK, "squatter")
		applyIngress(n, "site", "", ruleToWeb("shop.test", "/")+", tls: [{secretName: shop}]")
		n.AwaitEvent("site", "PortTaken", "Port 80 is taken by the hostNetwork pod of default/squatter")
		n.AwaitEvent("site", "PortTaken", "Port 443 is taken by the host's program e2e")

		n.StopAgent() // and the pod, as at a reboot
		n.StartAgent()
		n.AwaitEvent("site", "PortTaken", "default/squatter")
		awaitVisit(n, url, http.StatusOK, "squatter")
		n.AwaitEvent("site", "PortTaken", "Port 443")
		must(t, program.Close())
		squatter.Remove()
		awaitVisit(n, url, http.StatusNotFound, ours)
		awaitVisit(n, "https://other.test", http.StatusNotFound, ours)

		declared := applyBackend(n, "declared", 80, func(pod *v1.Pod) { pod.Spec.HostNetwork = true })
		n.AwaitEvent("site", "PortTaken", "pod default/declared")
		awaitVisit(n, url, http.StatusOK, "declared")
		declared.Remove()
		awaitVisit(n, url, http.StatusNotFound, ours)

		applyService(n, "web", "type: LoadBalancer, ports: [{port: 80}]")
		n.AwaitEvent("site", "PortTaken", "Service default/web")
		n.Remove("service-web.yaml")
		awaitVisit(n, url, http.StatusNotFound, ours)
	}, node.Flags("--stop-pods-on-exit"))
}
