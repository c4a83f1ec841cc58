package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/minilet/minilet/agent/internal/kinds"
)

func newStore() *Store { return New(slog.New(slog.DiscardHandler), "box") }

func pod(namespace, name string, generation int64) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Generation: generation}}
}

// changesAfter returns all that a watcher is told before it would have to wait. It needs a synctest bubble.
func changesAfter(t *testing.T, table *Table[*v1.Pod], after Version) ([]Change[*v1.Pod], error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	var changes []Change[*v1.Pod]
	err := table.Watch(ctx, after, func(c Change[*v1.Pod]) error { changes = append(changes, c); return nil })
	if errors.Is(err, context.DeadlineExceeded) {
		err = nil
	}
	return changes, err
}

func TestPutKeepsIdentityAndRecordsOnlyRealChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore()
		_, start := s.Pods.Snapshot("")
		original, successor := pod("default", "web", 1), pod("default", "web", 2)
		successor.UID = "successor"
		for _, p := range []*v1.Pod{original, original, pod("default", "web", 2), successor} {
			s.Pods.Put(p)
		}
		s.Pods.Delete("default", "absent")

		changes, err := changesAfter(t, s.Pods, start)
		var story []string
		for _, c := range changes {
			story = append(story, fmt.Sprint(c.Type, " ", c.Object.Kind, " ", c.Object.UID == changes[0].Object.UID))
		}
		if got, want := strings.Join(story, ", "), "ADDED Pod true, MODIFIED Pod true, DELETED Pod true, ADDED Pod false"; got != want || err != nil {
			t.Errorf("got %s (%v), want %s", got, err, want)
		}
		if original.UID != "" || original.ResourceVersion != "" {
			t.Errorf("Put changed its argument: %+v", original.ObjectMeta)
		}
	})
}

func TestSnapshotPlusWatchIsTheTable(t *testing.T) {
	versions := func(pods []*v1.Pod) map[string]string {
		byName := map[string]string{}
		for _, p := range pods {
			byName[p.Name] = p.ResourceVersion
		}
		return byName
	}
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			s, random := newStore(), rand.New(rand.NewPCG(seed, 0))
			written := make(chan struct{})
			go func() {
				defer close(written)
				for range kinds.For[*v1.Pod]().History {
					if name := fmt.Sprint(random.IntN(8)); random.IntN(3) == 0 {
						s.Pods.Delete("default", name)
					} else {
						s.Pods.Put(pod("default", name, random.Int64N(3)))
					}
				}
			}()
			pods, version := s.Pods.Snapshot("")
			changes, err := changesAfter(t, s.Pods, version)
			<-written

			replica := versions(pods)
			for _, c := range changes {
				replica[c.Object.Name] = c.Version().String()
				if c.Type == watch.Deleted {
					delete(replica, c.Object.Name)
				}
			}
			if want := versions(s.Pods.List("")); err != nil || !maps.Equal(replica, want) {
				t.Errorf("seed %d: the replica is %v (%v), want %v", seed, replica, err, want)
			}
		})
	}
}

func TestWatchFromAnUnknownVersionIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore()
		_, start := s.Pods.Snapshot("")
		for i := range int64(kinds.For[*v1.Pod]().History) {
			s.Pods.Put(pod("default", "web", i))
		}
		if changes, err := changesAfter(t, s.Pods, start); len(changes) != kinds.For[*v1.Pod]().History || err != nil {
			t.Errorf("a full history gave %d changes, %v", len(changes), err)
		}
		s.Pods.Delete("default", "web")
		_, latest := s.Pods.Snapshot("")
		for name, version := range map[string]Version{"forgotten": start, "future": latest + 1} {
			if _, err := changesAfter(t, s.Pods, version); !errors.Is(err, ErrGone) {
				t.Errorf("a %s version: %v", name, err)
			}
		}
		if _, err := changesAfter(t, newStore().Pods, latest); !errors.Is(err, ErrGone) {
			t.Errorf("a version of the previous run: %v", err)
		}
	})
}

func TestNamespacesExistWhileUsedOrDeclared(t *testing.T) {
	s := newStore()
	expect := func(want string) {
		t.Helper()
		var names []string
		for _, namespace := range s.Namespaces.List("") {
			names = append(names, namespace.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("namespaces: %s, want %s", got, want)
		}
	}
	s.Pods.Put(pod("implied", "web", 1))
	s.Secrets.Put(&v1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "implied", Name: "keys"}})
	s.Pods.Put(pod("named", "web", 1))
	s.Namespaces.Put(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "named"}})
	s.Pods.Delete("implied", "web")
	s.Namespaces.Delete("", "implied")
	expect("default implied kube-node-lease kube-public kube-system named")
	s.Secrets.Delete("implied", "keys")
	s.Pods.Delete("named", "web")
	s.Namespaces.Delete("", "default")
	expect("default kube-node-lease kube-public kube-system named")
}

func TestEventsAreCountedAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore()
		about := v1.ObjectReference{Kind: "Manifest", Name: "apps/web.yaml"}
		s.Record(about, v1.EventTypeWarning, "Once", "")
		s.Record(about, v1.EventTypeWarning, "Twice", "")
		time.Sleep(eventLifetime / 2)
		s.Record(about, v1.EventTypeWarning, "Twice", "")

		time.Sleep(eventLifetime/2 + time.Second)
		events := s.Events.List("default")
		if len(events) != 1 || events[0].Reason != "Twice" || events[0].Count != 2 || strings.Contains(events[0].Name, "/") {
			t.Errorf("after an hour: %v", events)
		}
		time.Sleep(eventLifetime / 2)
		if events := s.Events.List(""); len(events) != 0 {
			t.Errorf("an hour after the last: %v", events)
		}
	})
}

func TestEventsAreBoundedInNumberAndSize(t *testing.T) {
	s := newStore()
	for i := range maxEvents + 5 {
		s.Record(v1.ObjectReference{Name: "web"}, v1.EventTypeNormal, fmt.Sprint(i), strings.Repeat("é", kinds.MaxEventMessage))
	}
	events := s.Events.List("")
	if oldest := events[0]; len(events) != maxEvents || oldest.Reason != "5" || len(oldest.Message) > kinds.MaxEventMessage || !utf8.ValidString(oldest.Message) {
		t.Errorf("%d events, the oldest %v", len(events), oldest)
	}
}
