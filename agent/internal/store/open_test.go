package store

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
)

func open(t testing.TB, stateDir string) *Store {
	t.Helper()
	s, err := Open(Config{StateDir: stateDir, NodeName: "box", Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

// contents spells all that should be saved.
func contents(t testing.TB, s *Store) string {
	encoded, err := json.Marshal([][]Entry{s.Entries(Directory), s.Entries(API)})
	must(t, err)
	return string(encoded)
}

// fill makes random changes, of which it stages some.
func fill(t *testing.T, s *Store, random *rand.Rand) {
	for range 20 {
		object := configMap(fmt.Sprint("c", random.IntN(8)), strings.Repeat("x", random.IntN(9000)))
		change := func(tx *Tx) error {
			if entry, exists := tx.Get(kinds.KeyOf(object)); exists && random.IntN(3) == 0 {
				return tx.Delete(API, kinds.KeyOf(object))
			} else if exists && random.IntN(2) == 0 {
				return tx.SetState(entry.Object, fmt.Append(nil, random.Int()))
			}
			return tx.Put(API, object)
		}
		must(t, []func(func(*Tx) error) error{s.Update, s.Stage}[random.IntN(2)](change))
	}
}

func TestAnUpdateIsOnTheDiskWithAllThatWasStagedBeforeIt(t *testing.T) {
	for seed := range uint64(5) {
		dir := t.TempDir()
		s := open(t, dir)
		fill(t, s, rand.New(rand.NewPCG(seed, 0)))
		owner := put(t, s, Directory, deployment(1))
		put(t, s, DerivedFrom(owner.UID), configMap("derived", "1"))

		next := open(t, dir) // as after a kill: the first has not been closed
		if _, saved := next.ConfigMaps.Get("default", "derived"); saved || contents(t, next) != contents(t, s) {
			t.Errorf("seed %d: what was loaded differs", seed)
		}
	}
}

var damages = map[string]func(content []byte, random *rand.Rand) []byte{
	"empty":  func([]byte, *rand.Rand) []byte { return nil },
	"hollow": func([]byte, *rand.Rand) []byte { return []byte("{}\n") },
	"zeroed": func(content []byte, _ *rand.Rand) []byte { return make([]byte, len(content)) },
	"cut":    func(content []byte, random *rand.Rand) []byte { return content[:random.IntN(64<<10)] },
	"noise": func(content []byte, random *rand.Rand) []byte {
		for i := range content {
			content[i] = byte(random.Int())
		}
		return content
	},
	"bad sectors": func(content []byte, random *rand.Rand) []byte {
		for range 6 {
			sector := content[random.IntN(32)*4096:][:512]
			for i := range sector {
				sector[i] = byte(random.Int())
			}
		}
		return content
	},
	"flipped bits": func(content []byte, random *rand.Rand) []byte {
		for range 20 {
			content[random.IntN(128<<10)] ^= 1 << random.IntN(8)
		}
		return content
	},
}

func damage(t *testing.T, path string, how func([]byte, *rand.Rand) []byte, random *rand.Rand) {
	content, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, how(content, random), 0))
}

// Each copy is damaged in turn, so the second round needs the first to have been mended.
func TestDamageToOneCopyLosesNothing(t *testing.T) {
	for name, how := range damages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 0))
			s := open(t, dir)
			for round := range 4 {
				fill(t, s, random)
				want := contents(t, s)
				s.Close()
				damage(t, replicasIn(dir)[round%2].path, how, random)
				if s = open(t, dir); contents(t, s) != want || s.Lost() {
					t.Fatalf("round %d: objects are lost", round)
				}
			}
		})
	}
}

func TestDamageWhileRunningIsMendedByTheNextWrite(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 0))
	s := open(t, dir)
	for _, name := range slices.Sorted(maps.Keys(damages)) { // so that the seed decides each damage
		put(t, s, API, configMap("before", name))
		if name == "bad sectors" || name == "flipped bits" { // only a reading of the whole finds those
			continue
		}
		for _, r := range replicasIn(dir) {
			damage(t, r.path, damages[name], random)
		}
		put(t, s, API, configMap("after", name))
		if contents(t, open(t, dir)) != contents(t, s) {
			t.Errorf("%s: objects are lost", name)
		}
	}
}

func TestTheLossOfBothCopiesIsRememberedUntilTheSourcesAreRead(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	put(t, s, Directory, deployment(1))
	s.Close()
	for _, r := range replicasIn(dir) {
		must(t, os.Truncate(r.path, 0))
	}
	open(t, dir).Close()
	if s = open(t, dir); !s.Lost() {
		t.Fatal("the loss is forgotten")
	}
	put(t, s, Directory, deployment(1))
	must(t, s.Update(func(tx *Tx) error { tx.MarkComplete(); return nil }))
	put(t, s, Directory, configMap("new", "1"))
	s = open(t, dir)
	if entries := s.Entries(Directory); s.Lost() || entries[0].StateLost || !entries[1].StateLost {
		t.Errorf("lost %v, with %+v", s.Lost(), entries)
	}
}

func TestAPurgeKeepsClaimsAndNoTraceOfTheRest(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	put(t, s, Directory, configMap("login", strings.Repeat("hunter2", 2000)))
	claim := put(t, s, Directory, &v1.PersistentVolumeClaim{ObjectMeta: named("data")})
	if emptied, err := s.Purge(); emptied || err != nil {
		t.Fatalf("emptied %v: %v", emptied, err)
	}
	for _, r := range replicasIn(dir) {
		if content, err := os.ReadFile(r.path); err != nil || strings.Contains(string(content), "hunter2") {
			t.Errorf("%s has what was deleted, or cannot be read: %v", r.path, err)
		}
	}
	if kept := open(t, dir).Entries(Retained); len(kept) != 1 || kept[0].Object.GetUID() != claim.UID {
		t.Errorf("kept %+v", kept)
	}
}

func TestALaterFormatIsRefusedByName(t *testing.T) {
	dir := t.TempDir()
	later := replicasIn(dir)[1]
	must(t, later.replace(nil, header{Version: formatVersion + 1}))
	if _, err := Open(Config{StateDir: dir, Log: slog.Default()}); err == nil || !strings.Contains(err.Error(), later.path) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkUpdate(b *testing.B) {
	s := open(b, b.TempDir())
	for i := 0; b.Loop(); i++ {
		put(b, s, API, configMap(fmt.Sprint("c", i%1000), fmt.Sprint(i)))
	}
}
