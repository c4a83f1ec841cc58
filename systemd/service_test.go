//go:build vm

package systemd_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minilet/minilet/systemd"
	"github.com/minilet/minilet/test/vm/guest"
)

func TestServiceReportsItsStatusReloadsAndLogsWithFields(t *testing.T) {
	startService(t, "")
	awaitOutput(t, "systemctl show --value -p StatusText minilet", "started")
	awaitOutput(t, "systemctl reload minilet; systemctl show --value -p StatusText minilet", "reloaded")
	awaitOutput(t, "journalctl -o cat -n 1 PRIORITY=4 POD=default/web", "Started pod=default/web")
	awaitOutput(t, "cat /proc/$(systemctl show --value -p MainPID minilet)/oom_score_adj", "-999")

	shell(t, "touch /run/minilet/kept; systemctl stop minilet; rm /run/minilet/kept")
	if readFarewell(t).ShuttingDown {
		t.Error("a stop of the service was taken for a shutdown")
	}
}

func TestWatchdogEndsOnlyAnAgentThatHangs(t *testing.T) {
	startService(t, "WatchdogSec=4\nRestart=no")
	const result = "systemctl show --value -p Result minilet"
	if got := shell(t, "sleep 6; "+result); got != "success" {
		t.Fatalf("a healthy agent ended with %s", got)
	}
	shell(t, "systemctl kill --kill-whom=main -s USR1 minilet")
	awaitOutput(t, result, "watchdog")
}

func TestScopeIsJoinedByALaterProcess(t *testing.T) {
	guest.Require(t)
	const scope = "minilet-joined.scope"
	for range 2 {
		if got := shell(t, fmt.Sprintf("cat /proc/%d/cgroup", sleepInScope(t, scope))); !strings.HasSuffix(got, "/"+scope) {
			t.Errorf("the process is in %s", got)
		}
	}
}

func TestShutdownStopsTheAgentBeforeWhatItsPodsNeed(t *testing.T) {
	var began time.Time
	if guest.Resume(t, &began) == 0 {
		startService(t, "")
		sleepInScope(t, "minilet-containerd.scope")
		shell(t, `systemctl start containerd
			systemd-run --scope --unit=minilet-c1 --slice=minilet-pod1 sh -c 'sleep infinity >/dev/null 2>&1 &'`)
		guest.Reboot(t, time.Now())
	}
	got := readFarewell(t)
	if !got.ShuttingDown {
		t.Error("the shutdown was taken for a stop of the service")
	}
	if !slices.Equal(got.States, slices.Repeat([]string{"active"}, len(beneathAgent))) {
		t.Errorf("while the agent stopped, %v were %v", beneathAgent, got.States)
	}
	if journal := shell(t, fmt.Sprintf("journalctl -o cat -b -1 --since=@%d _PID=1", began.Unix())); strings.Contains(journal, "timed out") {
		t.Errorf("the shutdown waited for a timeout:\n%s", journal)
	}
}

// startService runs the stand-in in the shipped unit, with more settings for its [Service].
func startService(t *testing.T, settings string) {
	t.Helper()
	guest.Require(t)
	t.Cleanup(func() {
		shell(t, "systemctl stop minilet; rm -r /run/systemd/system/minilet*; systemctl daemon-reload; systemctl reset-failed")
	})
	shell(t, fmt.Sprintf(`rm -f %s
		cp -r minilet.service minilet-.scope.d /run/systemd/system
		printf '[Service]\nExecStart=\nExecStart=%s %s\n%s\n' >>/run/systemd/system/minilet.service
		systemctl daemon-reload
		systemctl start minilet`, farewellFile, os.Args[0], standInArgument, settings))
}

func sleepInScope(t *testing.T, scope string) (pid int) {
	t.Helper()
	sleep := exec.CommandContext(t.Context(), "sleep", "infinity")
	if err := sleep.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = sleep.Wait() })
	if err := systemd.MoveToScope(t.Context(), scope, sleep.Process.Pid); err != nil {
		t.Fatal(err)
	}
	return sleep.Process.Pid
}

func readFarewell(t *testing.T) (f farewell) {
	t.Helper()
	if err := json.Unmarshal([]byte(shell(t, "cat "+farewellFile)), &f); err != nil {
		t.Fatal(err)
	}
	return f
}

func shell(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func awaitOutput(t *testing.T, script, want string) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for got := shell(t, script); got != want; got = shell(t, script) {
		if time.Now().After(deadline) {
			t.Fatalf("%s: got %q, want %q", script, got, want)
		}
		time.Sleep(200 * time.Millisecond)
	}
}
