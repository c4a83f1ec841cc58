package request_test

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/source/request"
	"github.com/minilet/minilet/agent/internal/store"
)

func TestRenewingALeaseWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stateDir := t.TempDir()
		s, err := store.Open(store.Config{StateDir: stateDir, Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		saved := func() []byte {
			time.Sleep(time.Hour)
			content, err := os.ReadFile(filepath.Join(stateDir, "store", "objects.db"))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				t.Fatal(err)
			}
			return content
		}
		source, lease := request.New(request.Config{Store: s}), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "lock"}}
		empty := saved()
		if _, err := source.Create(t.Context(), lease, request.Options{}); err != nil {
			t.Fatal(err)
		}
		created := saved()
		renewed, err := source.Update(t.Context(), kinds.KeyOf(lease), func(current store.Object) (store.Object, error) {
			current.(*coordinationv1.Lease).Spec.RenewTime = new(metav1.NowMicro())
			return current, nil
		}, request.Options{Manager: "leader"})
		if err != nil || renewed.Object.(*coordinationv1.Lease).Spec.RenewTime == nil {
			t.Fatalf("the renewal gave %v, %v", renewed.Object, err)
		}
		if creation, renewal := !bytes.Equal(empty, created), !bytes.Equal(created, saved()); !creation || renewal {
			t.Errorf("the creation was written: %t; the renewal: %t", creation, renewal)
		}
	})
}

func TestARequestedPodCannotPassForAClusters(t *testing.T) {
	source := request.New(request.Config{Store: store.New(slog.New(slog.DiscardHandler), "box")})
	result, err := source.Create(t.Context(), &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", Annotations: map[string]string{store.SourceAnnotation: store.SourceCluster}},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main", Image: "app:1"}}},
	}, request.Options{})
	if err != nil || store.FromCluster(result.Object.(*v1.Pod)) || len(result.Warnings) != 1 {
		t.Errorf("got %+v, %v", result, err)
	}
}
