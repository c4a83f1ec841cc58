//go:build privileged

package bench

import (
	"context"
	"fmt"
	"os/exec"
	"testing"

	"k8s.io/client-go/util/keyutil"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// One token serves every part. It is good only for a server that lives and dies with the throwaway host.
const kubernetesConfig = `apiVersion: v1
kind: Config
current-context: bench
contexts: [{name: bench, context: {cluster: bench, user: bench}}]
clusters: [{name: bench, cluster: {server: "https://%s:6443", certificate-authority: %q}}]
users: [{name: bench, user: {token: bench}}]
`

// startKubernetes starts a control plane, the kubelet and kube-proxy, and returns a kubeconfig once the node is ready.
func startKubernetes(t testing.TB, n *node.Node) string {
	keyPEM, err := keyutil.MakeEllipticPrivateKeyPEM()
	must(t, err)
	key, authority := n.WriteFile("accounts.key", string(keyPEM)), n.Dir+"/certificates/apiserver.crt"
	kubeconfig := fmt.Sprintf(kubernetesConfig, testhost.NodeIP, authority)
	asAdmin := "--kubeconfig=" + n.WriteFile("admin.conf", kubeconfig)
	kubectl := func(args ...string) func(context.Context) error {
		return func(ctx context.Context) error {
			return exec.CommandContext(ctx, "kubectl", append([]string{asAdmin, "--cache-dir=" + n.Dir + "/kubectl"}, args...)...).Run()
		}
	}

	startDaemon(t, n, "etcd", "--data-dir="+n.Dir+"/etcd") // on the disk, as minilet's store is
	startDaemon(t, n, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+testhost.NodeIP, "--cert-dir="+n.Dir+"/certificates",
		"--token-auth-file="+n.WriteFile("tokens", "bench,admin,admin,system:masters\n"), "--authorization-mode=Node,RBAC", "--service-cluster-ip-range=10.97.0.0/24",
		"--service-account-key-file="+key, "--service-account-signing-key-file="+key, "--service-account-issuer=bench",
	).Await(t, kubectl("get", "--raw=/readyz"))
	startDaemon(t, n, "kube-scheduler", asAdmin, "--leader-elect=false", "--secure-port=0")
	startDaemon(t, n, "kube-controller-manager", asAdmin, "--leader-elect=false", "--secure-port=0",
		"--service-account-private-key-file="+key, "--root-ca-file="+authority, "--flex-volume-plugin-dir="+n.Dir+"/volume-plugins")
	agent, _ := startKubelet(t, n, asAdmin)
	agent.Await(t, kubectl("wait", "node", "--all", "--for=condition=Ready"))

	t.Cleanup(func() { _ = exec.Command("nft", "delete table ip kube-proxy").Run() }) // there is none if it has failed to start
	// With these zeroes it leaves the machine's settings alone.
	startDaemon(t, n, "kube-proxy", asAdmin, "--proxy-mode=nftables", "--oom-score-adj=0",
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0")
	return kubeconfig
}
