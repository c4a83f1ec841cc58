//go:build cluster

package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/minilet/minilet/test/testhost"
)

type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

func newAuthority(name string) authority {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	return authority{must(cert.NewSelfSignedCACert(cert.Config{CommonName: name, NotBefore: time.Now().Add(-time.Hour)}, key)), key}
}

func (a authority) pem() []byte { return must(cert.EncodeCertificates(a.certificate)) }

// issue makes a certificate, followed by its key, for a client and for a server on the control plane's address.
func (a authority) issue(name, group string, left time.Duration) []byte {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	issued := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: []string{group}}, NotBefore: a.certificate.NotBefore, NotAfter: time.Now().Add(left),
		IPAddresses: []net.IP{net.ParseIP(testhost.NodeIP)}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, a.certificate, key.Public(), a.key))))
	return append(must(cert.EncodeCertificates(issued)), must(keyutil.MarshalPrivateKeyToPEM(key))...)
}

// usesGivenCertificates is about b, which serves under the outsider's certificate and takes its word for callers.
func usesGivenCertificates(c cluster, u user) {
	for _, test := range []struct {
		node     *member
		caller   string
		left     time.Duration
		want     error
		rejected bool // in the handshake
	}{
		{node: c.b, caller: "scraper", left: time.Hour},
		{node: c.b, caller: "nobody", left: time.Hour, want: statusError(http.StatusForbidden)},
		{node: c.b, caller: "scraper", left: -time.Minute, rejected: true},
		{node: c.a, caller: "scraper", left: time.Hour, want: statusError(http.StatusUnauthorized)},
	} {
		pem := c.outsider.issue(test.caller, "outsiders", test.left)
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{
			RootCAs: must(cert.NewPoolFromBytes(c.outsider.pem())), ServerName: testhost.NodeIP, InsecureSkipVerify: test.node == c.a,
			Certificates: []tls.Certificate{must(tls.X509KeyPair(pem, pem))},
		}}}
		_, err := fetch(u.Context(), client, "https://"+test.node.ip+":10250/pods", "")
		if test.rejected && err == nil || !test.rejected && !errors.Is(err, test.want) {
			u.Errorf("%s, with %v left, calls %s: %v", test.caller, test.left, test.node.name, err)
		}
	}
}

func replacesAnExpiredCertificate(c cluster, u user) {
	c.a.killAgent(u.T)
	c.a.write(u.T, "/var/lib/minilet/cluster/client.pem", string(c.authority.issue("system:node:a", "system:nodes", -time.Minute)))
	c.a.startAgent(u.T)
	u.create(podYAML("after", "nodeName: a, "+idle))
	u.awaitPod("after", serving)
}

// replacesDamagedCredentials is about a, which still has its bootstrap file.
func replacesDamagedCredentials(c cluster, u user) {
	const certificate, kubeconfig = "/var/lib/minilet/cluster/client.pem", "/var/lib/node.conf"
	u.create(podYAML("steady", "nodeName: a, "+idle))
	steady := u.awaitPod("steady", serving)
	for i, test := range []struct{ damage, told, outcome string }{
		{": >" + certificate, "client.pem is empty", "grep -q PRIVATE " + certificate},
		{"truncate -s 300 " + certificate, "client.pem is damaged", "grep -q PRIVATE " + certificate},
		{"echo 'mine: [' >" + kubeconfig, "node.conf: it is damaged", "grep -q mine " + kubeconfig},
		{": >" + kubeconfig, "node.conf: it is empty", "grep -q client.pem " + kubeconfig},
	} {
		c.a.killAgent(u.T)
		c.a.run(u.T, test.damage)
		c.a.startAgent(u.T)
		name := fmt.Sprint("after-", i)
		u.create(podYAML(name, "nodeName: a, "+idle))
		u.awaitPod(name, serving)
		c.a.run(u.T, test.outcome)
		u.awaitOutput(test.told, "get", "events", "--namespace=default", "--field-selector=reason=DamagedCredentials")
	}
	u.expectUndisturbed(steady)
}

// runsOnUntilItsFilesAreMended is about b, which has nothing to ask for new credentials with.
func runsOnUntilItsFilesAreMended(c cluster, u user) {
	c.b.write(u.T, "/var/lib/manifests/own.yaml", expandYAML("{apiVersion: v1, kind: Pod, metadata: {name: own, namespace: repair}, spec: {"+idle+"}}"))
	u.create(podYAML("steady", "nodeName: b, "+idle))
	u.awaitPod("own-b", serving)
	steady := u.awaitPod("steady", serving)

	c.b.killAgent(u.T)
	c.b.run(u.T, `cd /var/lib && mkdir sound && cp given.conf serving.pem sound &&
		truncate -s 0 given.conf serving.pem minilet/cluster/network.json /run/minilet/cluster/*.json`)
	c.b.startAgent(u.T)
	for reason, told := range map[string]string{"FailedCredentials": "given.conf: it is empty", "FailedKubeletListen": "tls-cert-file /var/lib/serving.pem"} {
		c.b.awaitLocal(u.T, "get events --field-selector reason="+reason+" | grep -o '"+told+"'", told+"\n")
	}
	c.b.awaitLocal(u.T, "exec -n repair steady -- sh -c 'test -s /var/run/secrets/*/*/token'", "")
	_, _ = c.b.minilet(u.T, "exec -n repair own -- kill 1") // it may end with its container
	c.b.awaitLocal(u.T, "get -n repair pod own -o 'jsonpath={.status.containerStatuses[0].restartCount}'", "1")

	c.b.run(u.T, "cp /var/lib/sound/* /var/lib && rm /var/lib/manifests/own.yaml")
	u.create(podYAML("after", "nodeName: b, "+idle))
	u.awaitPod("after", serving)
	u.awaitOutput("steady", "exec", "steady", "--", "hostname")
	u.expectUndisturbed(steady)
	if record := c.b.run(u.T, "cat /var/lib/minilet/cluster/network.json"); !strings.Contains(record, "10.244.") {
		u.Errorf("the Node's range is kept as %q", record)
	}
}

func (u user) expectUndisturbed(before *v1.Pod) {
	u.Helper()
	if after := u.awaitPod(before.Name, serving); after.Status.ContainerStatuses[0].ContainerID != before.Status.ContainerStatuses[0].ContainerID {
		u.Errorf("%s has restarted: %+v", before.Name, after.Status)
	}
}
