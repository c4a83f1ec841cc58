package release

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// cutPower lets a move begin, copies the state directory at one of the calls that follow, and starts from that copy with
// no network. The copy may have the record's backup from before the move, as after a cut just behind a transaction.
// It reports whether there was a copy to start from.
func (r *rig) cutPower(random *rand.Rand, move func()) (cut bool) {
	backup, _ := os.ReadFile(r.folder.backup())
	disk, calls := filepath.Join(r.t.TempDir(), "state"), random.IntN(6)
	copied := os.ErrNotExist
	r.edit(func() {
		r.onStep = func() {
			if calls--; calls == -1 {
				copied = os.CopyFS(disk, os.DirFS(r.stateDir))
			}
		}
	})
	move()
	r.halt()
	r.edit(func() { r.onStep, r.down = nil, errDown })
	if copied == nil { // otherwise the move had fewer calls, or a file went under the copy
		r.stateDir = disk
	}
	if backup != nil && random.IntN(2) == 0 {
		r.must(os.WriteFile(folderIn(r.stateDir).backup(), backup, 0o600))
	}
	r.start()
	return copied == nil
}

func TestNodeIsWhollyOnOneReleaseAfterAnyCrash(t *testing.T) {
	anyCut := false
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inRig(t, func(r *rig) {
				random, pushed := rand.New(rand.NewPCG(seed, 0)), []digest.Digest{r.release("good0", healthy("good0"))}
				for step := 1; step < 12; step++ {
					good, bad := fmt.Sprint("good", step), fmt.Sprint("bad", step)
					cut := r.cutPower(random, []func(){
						func() { pushed = append(pushed, r.release(good, healthy(good))) },
						func() { pushed = append(pushed, r.release(bad, onTrial(bad))) },
						func() { pushed = append(pushed, r.release(bad, onTrial(bad))); r.pass(deadline) },
						func() { r.serve(pushed[random.IntN(len(pushed))]) },
						func() { _ = r.RollBack(r.t.Context()); r.pass(time.Second) }, // there may be no way back
					}[random.IntN(5)])
					anyCut = anyCut || cut
					before := r.served()
					r.expectWhole(before.Version)
					if random.IntN(3) == 0 {
						r.loseStore()
						r.expect(before.State, before.Version, "")
					}
					if random.IntN(2) == 0 {
						r.expectRecovery()
					}
					r.edit(func() { r.down = nil })
				}
				r.release("last", healthy("last"))
				r.expect(kinds.ReleaseHealthy, "last", "")
			})
		})
	}
	if !anyCut {
		t.Error("no move was cut short: the state directory could never be copied")
	}
}

// expectRecovery asserts that the node ends on a good release by itself, has never gone forward to an older one, and keeps
// no copy that it does not need.
func (r *rig) expectRecovery() {
	r.t.Helper()
	r.pass(deadline + period)
	status := r.served()
	var tried []kinds.ReleaseEntry
	for i, entry := range status.History {
		if i > 0 && status.History[i-1].State != kinds.ReleaseRolledBack {
			tried = append(tried, entry)
		}
	}
	inOrder := slices.IsSortedFunc(tried, func(a, b kinds.ReleaseEntry) int { return a.Created.Compare(b.Created.Time) })
	copies, _ := os.ReadDir(r.folder.copies())
	if !strings.HasPrefix(status.Version, "good") || !inOrder || len(copies) != len(r.record.kept()) {
		r.t.Fatalf("%s is in force, with the copies %v, after %s", status.Version, copies, history(status))
	}
	r.expectWhole(status.Version)
}
