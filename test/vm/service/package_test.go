//go:build vm

package service

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/minilet/minilet/test/internal/image"
	"github.com/minilet/minilet/test/vm/guest"
)

// inCheckout starts a script of a user's. The guest has no Go, so make takes what was built outside as up to date.
const inCheckout = "cd " + guest.Source + `
	make() { command make --old-file=bin/minilet --old-file=dist/minilet_amd64.deb "$@"; }
`

func TestInstallOperateAndRemoveAsTheManualSays(t *testing.T) {
	h := attach(t, system)
	t.Cleanup(func() { h.sh("rm -f " + h.Manifests + "/*; test -e /usr/bin/minilet || " + installPackage) })
	h.sh(inCheckout + "install -D -t bin /usr/bin/minilet; install -D " + guest.Package + " dist/minilet_amd64.deb; dpkg --purge minilet")

	h.followTheReadme()
	h.expectInstalled()
	if got := strings.TrimSpace(h.sh("dpkg-deb --field " + guest.Package + " Recommends")); got != "ca-certificates, crun, kmod" {
		t.Errorf("the package recommends %q", got)
	}
	h.configure()
	h.operate()
	h.Remove("web.yaml")
	h.applyKeeper()
	h.keeperStarts(1)
	claim := h.keeperClaim()

	h.documented("apt remove minilet")
	h.expectRemoved(1)
	h.sh("test ! -e /usr/bin/minilet; yes | apt purge minilet; test ! -e " + configFile)

	h.installTheTarball()
	h.expectInstalled()
	h.keeperStarts(2)
	agent := h.sh(show("MainPID"))
	const manual = "/usr/local/share/doc/minilet"
	h.sh("touch " + manual + "/retired.md")
	h.documented("make install")
	h.expectInstalled()
	h.sh("test ! -e " + manual + "/retired.md")
	if h.sh(show("MainPID")) == agent {
		t.Error("installing again did not restart the agent")
	}
	h.sh("/usr/local/bin/minilet exec keeper -- true")
	h.keeperStarts(2)

	h.documented("make uninstall")
	h.expectRemoved(2)
	if left := h.sh("find /usr/local /etc/systemd -name '*minilet*'"); left != "" {
		t.Errorf("uninstalling has left:\n%s", left)
	}

	h.sh("rm " + h.Manifests + "/* " + configFile + "; " + installPackage + "; test -s " + claim + "/starts")
	h.documented("systemctl stop minilet && minilet reset --claims")
	if _, err := os.Stat(claim); !os.IsNotExist(err) {
		t.Errorf("the claim's folder is left: %v", err)
	}
}

// installTheTarball hides the checkout from it.
func (h host) installTheTarball() {
	h.t.Helper()
	const command = "sudo minilet/install.sh install"
	h.expectInManual(command)
	h.sh(fmt.Sprintf(`cd %s; test -z "$(command -v go)"; tar -xf %s
		unshare --mount sh -ec 'mount -t tmpfs none %s; %s'
		rm -r minilet`, h.t.TempDir(), guest.Tarball, guest.Source, command))
}

// expectInstalled asserts that the service runs, now and after a boot, and that the pages which the units name are there.
func (h host) expectInstalled() {
	h.t.Helper()
	h.sh(`systemctl is-enabled minilet; systemctl is-active minilet
		set -- $(systemctl show --value -p Documentation minilet minilet-hub)
		test -s "${1#file:}"; test -s "${2#file:}"`)
}

// followTheReadme runs its block that installs the service. With no registry at hand, busybox stands in for nginx.
func (h host) followTheReadme() {
	h.t.Helper()
	const page = "served by the stand-in"
	archive := h.t.TempDir() + "/nginx.tar"
	err := image.WriteConfigured(archive, "docker.io/library/nginx:1.27", ocispec.ImageConfig{
		Env: []string{"PATH=/bin"},
		Cmd: []string{"sh", "-c", "trap exit TERM; echo " + page + " >/tmp/index.html; httpd -f -h /tmp & wait"},
	})
	if err != nil {
		h.t.Fatal(err)
	}
	h.Ctr("images", "import", archive)

	block := regexp.MustCompile("```sh\n([^`]*apt install[^`]*)```").FindStringSubmatch(h.ReadFile(guest.Source + "/README.md"))
	if block == nil {
		h.t.Fatal("the README has no block that installs the package")
	}
	output := h.sh(inCheckout + block[1])
	if !strings.HasSuffix(output, page) || strings.Contains(output, "\nwarn ") {
		h.t.Errorf("want no warning from the doctor, and the pod's page:\n%s", output)
	}
}

// operate runs the manual's commands for a running service, whose only pod is the README's.
func (h host) operate() {
	h.t.Helper()
	expect := func(command, present, absent string) {
		h.Eventually(func() error {
			if output := h.documented(command); !strings.Contains(output, present) || strings.Contains(output, absent) {
				return fmt.Errorf("%s: want %q and no %q in:\n%s", command, present, absent, output)
			}
			return nil
		})
	}
	h.Apply("broken.yaml", "kind: [")
	expect("systemctl status minilet", `Status: "1 of 1 pods ready, manifests with errors: 1"`, "inactive")
	expect("journalctl -u minilet -p warning", "broken.yaml", "reason=Started")
	expect("journalctl -u minilet POD=web", "reason=Started", "broken.yaml")
	h.Remove("broken.yaml")

	pid := h.Pod("web").PID("nginx")
	h.documented("systemctl reload minilet")
	h.documented("systemctl stop minilet")
	h.AwaitPage("http://localhost:8080", "stand-in")
	h.documented("systemctl restart minilet")
	if now := h.Pod("web").PID("nginx"); now != pid {
		h.t.Errorf("the pod's process was %d, and is %d", pid, now)
	}
}

// documented runs a command that docs/guides/install.md must give word for word, and answers yes to its questions.
func (h host) documented(command string) string {
	h.t.Helper()
	h.expectInManual(command)
	return h.sh(inCheckout + "yes | { " + command + "; }")
}

func (h host) expectInManual(command string) {
	h.t.Helper()
	if !strings.Contains(h.ReadFile(guest.Source+"/docs/guides/install.md"), "`"+command+"`") {
		h.t.Errorf("the manual no longer says %q", command)
	}
}

func (h host) expectRemoved(times int) {
	h.t.Helper()
	if got := h.Pod("keeper").Timeline().Count("main exit"); got != times {
		h.t.Errorf("the pod has stopped gracefully %d times, want %d", got, times)
	}
	if left := h.Leftovers(); len(left) > 0 {
		h.t.Errorf("the removal has left %q", left)
	}
	if units := h.sh("systemctl list-units --plain --no-legend 'minilet*'"); units != "" {
		h.t.Errorf("the removal has left:\n%s", units)
	}
}
