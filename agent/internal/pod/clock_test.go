package pod

import (
	"testing"
	"time"
)

func TestClockSetBackAcrossARestartDelaysNoKillBeyondItsGracePeriod(t *testing.T) {
	for name, stop := range map[string]func(*world){
		"deleted":   func(w *world) { w.delete(w.gracePeriod(), w.now) },
		"unhealthy": func(w *world) { w.markForStop(w.current(0), nil, w.now) },
		"expired":   func(*world) {},
	} {
		w := worldOf(t, `{restartPolicy: Never, activeDeadlineSeconds: 3600, containers: [{name: deaf}]}`)
		w.obeysSignal = func(string) bool { return false }
		stop(w)
		w.settle()
		w.now = w.now.AddDate(-1, 0, 0)
		w.crash(w.Boot)
		if name == "expired" {
			w.pass(time.Hour)
		}
		if w.pass(w.gracePeriod()); w.current(0).live() {
			t.Errorf("%s: the container still runs after %q", name, w.story)
		}
	}
}
