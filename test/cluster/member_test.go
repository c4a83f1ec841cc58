//go:build cluster

package cluster

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minilet/minilet/test/testhost"
)

// member is a node in a throwaway host of its own, plugged into the bridge of the control plane's host.
type member struct {
	name, ip string
	shell    io.Writer // starts daemons, which must be in the host's cgroups
	pid      string    // that shell's
	agent    string    // the command line
	alone    string    // the same, without the cluster
}

func startMember(t *testing.T, c *controlPlane, name, ip, token, flags string) *member {
	m := &member{name: name, ip: ip}
	m.startHost(t)
	run(t, "ip", "link", "add", m.port(), "up", "master", "uplink", "type", "veth", "peer", "eth0", "netns", m.pid)
	m.run(t, "ip link delete uplink && ip link set eth0 up && ip address add "+ip+"/24 dev eth0 && ip route add default via "+testhost.NodeIP)
	m.run(t, "mkdir -p /var/lib/manifests /var/lib/minilet/images && cp "+testhost.ImageArchive(t)+" /var/lib/minilet/images")
	m.write(t, "/var/lib/empty.yaml", "")
	m.write(t, "/var/lib/given.conf", c.kubeconfig(token))
	m.write(t, "/var/lib/admin.conf", c.kubeconfig(""))
	m.write(t, "/var/lib/serving.pem", string(c.outsider.issue(name, "servers", time.Hour)))
	m.write(t, "/var/lib/callers.crt", string(c.ca)+string(c.outsider.pem()))
	m.write(t, "/var/lib/resolv.conf", "search corp.test\nnameserver 192.0.2.53\n")
	m.alone = fmt.Sprintf("--config=/var/lib/empty.yaml --manifests=/var/lib/manifests --containerd=private --node-name=%s --restart-backoff=200ms"+
		" --eviction-hard='memory.available<100Mi' --image-gc-high-threshold=100 --resolv-conf=/var/lib/resolv.conf", name)
	m.agent = m.alone + " --node-lease-duration=8s --cluster-cidr=" + clusterCIDR + " --cluster-dns=10.96.0.10 --cluster-domain=test.local " + flags
	m.startAgent(t)
	// The zeros keep kube-proxy from settings that are the whole machine's.
	m.spawn(t, "proxy", "kube-proxy --kubeconfig=/var/lib/admin.conf --hostname-override="+name+" --cluster-cidr="+clusterCIDR+
		" --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 --oom-score-adj=0")
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of %s ends:\n%s", name, testhost.Tail(m.path("/var/log/agent"), 60))
			t.Logf("that of its kube-proxy:\n%s", testhost.Tail(m.path("/var/log/proxy"), 5))
		}
	})
	return m
}

func (m *member) startHost(t *testing.T) {
	host := exec.Command(testhost.Command(t), "bash", "-s", m.name)
	shell := must(host.StdinPipe())
	if err := host.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = shell.Close() // which ends the host, and all in it
		_ = host.Wait()
	})
	m.shell = shell
	eventually(t, func() error {
		for _, file := range must(filepath.Glob("/proc/*/cmdline")) {
			if line, _ := os.ReadFile(file); string(line) == "bash\x00-s\x00"+m.name+"\x00" {
				m.pid = filepath.Base(filepath.Dir(file))
				return nil
			}
		}
		return fmt.Errorf("the host of %s has not started", m.name)
	})
}

func (m *member) port() string            { return "to-" + m.name }
func (m *member) path(file string) string { return "/proc/" + m.pid + "/root" + file }

func (m *member) write(t *testing.T, file, content string) {
	t.Helper()
	if err := os.WriteFile(m.path(file), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (m *member) spawn(t *testing.T, name, command string) {
	if _, err := fmt.Fprintf(m.shell, "%s </dev/null >>/var/log/%s 2>&1 & echo $! >/run/%[2]s.pid\n", command, name); err != nil {
		t.Fatal(err)
	}
}

func (m *member) command(script string) *exec.Cmd {
	return exec.Command("nsenter", "--target", m.pid, "--mount", "--net", "--pid", "sh", "-c", script)
}

func (m *member) run(t *testing.T, script string) string {
	t.Helper()
	return run(t, m.command(script).Args...)
}

// minilet runs the node's own CLI.
func (m *member) minilet(t *testing.T, args string) (string, error) {
	output, err := m.command("MINILET_CONFIG=/var/lib/empty.yaml " + testhost.Minilet(t) + " " + args).CombinedOutput()
	return string(output), err
}

func (m *member) awaitLocal(t *testing.T, args, want string) {
	t.Helper()
	eventually(t, func() error {
		if got, err := m.minilet(t, args); err != nil || got != want {
			return fmt.Errorf("minilet %s gives %q (error: %s), not %q", args, got, fmt.Sprint(err), want)
		}
		return nil
	})
}

func (m *member) startAgent(t *testing.T) { m.spawn(t, "agent", testhost.Minilet(t)+" run "+m.agent) }

func (m *member) killAgent(t *testing.T) {
	t.Helper()
	m.run(t, "kill -9 $(cat /run/agent.pid)")
	eventually(t, func() error { return m.command("! test -e /proc/$(cat /run/agent.pid)").Run() })
}

func (m *member) restartAgent(t *testing.T, commandLine string) {
	t.Helper()
	m.killAgent(t)
	m.agent = commandLine
	m.startAgent(t)
}

// cutOff drops the node's packets in silence, until mend is called.
func (m *member) cutOff(t *testing.T) (mend func()) {
	run(t, "ip", "link", "set", m.port(), "nomaster")
	mend = func() { run(t, "ip", "link", "set", m.port(), "master", "uplink") }
	t.Cleanup(mend)
	return mend
}

func run(t *testing.T, argv ...string) string {
	t.Helper()
	output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", strings.Join(argv, " "), err, output)
	}
	return string(output)
}
