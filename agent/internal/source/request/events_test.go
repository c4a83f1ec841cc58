package request

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

var subject = v1.ObjectReference{Kind: "Pod", Namespace: "default", Name: "web"}

func event(name string) *v1.Event {
	return &v1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, InvolvedObject: subject}
}

func TestClientsEventsAreBoundedAndStayInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stateDir := t.TempDir()
		objects, err := store.Open(store.Config{StateDir: stateDir, Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		defer objects.Close()
		objects.Record(subject, v1.EventTypeNormal, "Started", "by the agent")
		for i := range 1005 {
			if _, err := New(Config{Store: objects}).Create(t.Context(), event(fmt.Sprintf("written-%04d", i)), Options{}); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(59 * time.Minute)
		if events := objects.Events.List(""); len(events) != 1001 || events[0].Reason != "Started" || events[1].Name != "written-0005" {
			t.Errorf("%d events, beginning with %v", len(events), events[:min(2, len(events))])
		}
		if count, bytes := objects.Requested(); count != 0 || bytes != 0 {
			t.Errorf("events count as %d objects of %d bytes", count, bytes)
		}
		if saved, _ := os.ReadFile(filepath.Join(stateDir, "store", "objects.db")); strings.Contains(string(saved), "written-") {
			t.Error("events were saved")
		}
		if time.Sleep(2 * time.Minute); len(objects.Events.List("")) != 0 {
			t.Errorf("%d events outlive their hour", len(objects.Events.List("")))
		}
	})
}

func TestAnEventsSizeIsBounded(t *testing.T) {
	s, wordy, large := New(Config{Store: store.New(slog.New(slog.DiscardHandler), "box")}), event("wordy"), event("large")
	wordy.Message, large.Reason = strings.Repeat("a", 1<<20), strings.Repeat("a", 9<<10)
	if result, err := s.Create(t.Context(), wordy, Options{}); err != nil || len(result.Object.(*v1.Event).Message) != kinds.MaxEventMessage || len(result.Warnings) != 1 {
		t.Errorf("a long message: %v, %v", result.Warnings, err)
	}
	if _, err := s.Create(t.Context(), large, Options{}); !apierrors.IsInvalid(err) {
		t.Errorf("a long reason: %v", err)
	}
}

func TestTheAgentsEventsCanBeDeleted(t *testing.T) {
	objects := store.New(slog.New(slog.DiscardHandler), "box")
	for range 2 {
		objects.Record(subject, v1.EventTypeNormal, "Started", "by the agent")
		recorded := objects.Events.List("")[0]
		_, err := New(Config{Store: objects}).Delete(t.Context(), kinds.KeyOf(recorded), &metav1.DeleteOptions{})
		if left := objects.Events.List(""); err != nil || len(left) != 0 || recorded.Count != 1 {
			t.Fatalf("deleting %v left %v: %v", recorded, left, err)
		}
	}
}
