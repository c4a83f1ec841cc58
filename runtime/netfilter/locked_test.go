//go:build privileged

package netfilter

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/minilet/minilet/test/testhost"
)

func TestLockedFirewallIsReportedUntilItTrustsTheBridge(t *testing.T) {
	testhost.Require(t)
	owner := exec.CommandContext(t.Context(), "nft", "--interactive")
	commands, err := owner.StdinPipe()
	if err = errors.Join(err, owner.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = owner.Wait() }) // it is killed, and its table goes with it
	after := func(command string, want Firewall) {
		t.Helper()
		_, _ = io.WriteString(commands, command+"\n")
		var got []Firewall
		if err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, testhost.Patience, true, func(ctx context.Context) (_ bool, err error) {
			got, err = Firewalls(ctx, "minilet0")
			return slices.Equal(got, []Firewall{want}), err
		}); err != nil {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	}
	const name = "chain through of table inet own"
	after("add table inet own { flags owner; chain through { type filter hook forward priority 0; policy drop; }; }", Firewall{Name: name, Locked: true})
	if err := OpenFirewall(t.Context()); !errors.Is(err, unix.EPERM) {
		t.Errorf("opening it gives %v", err)
	}
	after("add rule inet own through iifname minilet0 accept", Firewall{Name: name, Locked: true, Open: true})
}
