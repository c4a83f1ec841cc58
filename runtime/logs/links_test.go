package logs

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestALinkLeadsToEachLogThatIsKept(t *testing.T) {
	cfg := testConfig(t, 0, 0)
	release, err := Open(cfg) // which made no links
	check(t, err)
	prepare(t, release, testRun)
	check(t, release.Close())

	cfg.ContainerID = func(run Run) string { return fmt.Sprintf("%s.%d", run.UID, run.Attempt) }
	m := open(t, cfg)
	expect := func(want ...string) {
		t.Helper()
		var got []string
		entries, _ := os.ReadDir(cfg.LogDir + "/containers")
		for _, entry := range entries {
			got = append(got, entry.Name())
			_, err := os.Stat(cfg.LogDir + "/containers/" + entry.Name())
			check(t, err)
		}
		if !slices.Equal(got, want) {
			t.Errorf("the links are %q, want %q", got, want)
		}
	}
	expect("web_default_app-uid-1.0.log")

	successor, long := testRun, testRun
	successor.UID, long.UID, long.Pod = "uid-2", "uid-3", strings.Repeat("x", 253)
	prepare(t, m, successor)
	prepare(t, m, long)
	for run := testRun; run.Attempt < 3; run.Attempt++ {
		prepare(t, m, run)
	}
	expect("web_default_app-uid-1.1.log", "web_default_app-uid-1.2.log", "web_default_app-uid-2.0.log", long.Pod[:251]+".log")
	check(t, m.Remove(testRun.UID))
	check(t, m.Remove(long.UID))
	expect("web_default_app-uid-2.0.log")
	check(t, m.Purge())
	if left, _ := os.ReadDir(cfg.LogDir); len(left) > 0 {
		t.Errorf("left after Purge: %v", left)
	}
}

func TestTheKubeletsLogsHaveTheirLinksWhereItDoes(t *testing.T) {
	if got := (Config{LogDir: "/var/log/pods/"}).linkDir(); got != "/var/log/containers" {
		t.Errorf("the links are in %s", got)
	}
}
