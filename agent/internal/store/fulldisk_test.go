//go:build privileged

package store

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/test/testhost"
)

func TestOnAFullDiskDeletionsAreSavedAndStagedChangesWait(t *testing.T) {
	testhost.Require(t)
	dir := t.TempDir()
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=8m"))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	s, large := open(t, dir), strings.Repeat("x", 1<<20)
	for i := range 200 {
		put(t, s, API, configMap(fmt.Sprint("c", i), "small"))
	}
	held := configMap("held", "small")
	held.Finalizers = []string{"example.com/hold"}
	put(t, s, API, held)
	if err := os.WriteFile(dir+"/ballast", make([]byte, 8<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}

	err := s.Update(func(tx *Tx) error { return tx.Put(API, configMap("refused", large)) })
	if _, shown := s.ConfigMaps.Get("default", "refused"); !errors.Is(err, unix.ENOSPC) || shown {
		t.Errorf("a write gave %v, and shows: %v", err, shown)
	}
	must(t, s.Stage(func(tx *Tx) error { return tx.Put(Directory, configMap("staged", large)) }))
	for i := range 100 {
		remove(t, s, API, configMap(fmt.Sprint("c", 2*i), ""))
	}
	remove(t, s, API, held)
	for _, r := range replicasIn(dir) {
		saved, err := r.read()
		if must(t, err); len(saved.entries) != 101 || saved.entries[kinds.KeyOf(held)].Object.GetDeletionTimestamp() == nil {
			t.Errorf("%s has %d objects, want the 100 that are left and one that is being deleted", r.path, len(saved.entries))
		}
	}

	must(t, os.Remove(dir+"/ballast"))
	must(t, s.Save())
	if contents(t, open(t, dir)) != contents(t, s) {
		t.Error("with room again, what is saved still differs")
	}
}
