package request

import (
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

func configMap(number int, value string) *v1.ConfigMap {
	return &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("c", number)}, Data: map[string]string{"key": value}}
}

func TestAFullStoreRefusesOnlyGrowth(t *testing.T) {
	for want, value := range map[string]string{"holds 10000 objects": "v", "128 MiB in all": strings.Repeat("v", 1<<20)} {
		s := New(Config{Store: store.New(slog.New(slog.DiscardHandler), "box")})
		var err error
		for i := 0; err == nil && i <= maxObjects; i++ {
			_, err = s.Create(t.Context(), configMap(i, value), Options{})
		}
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
		first := configMap(0, "")
		if _, err := s.Update(t.Context(), kinds.KeyOf(first), func(store.Object) (store.Object, error) { return first, nil }, Options{}); err != nil {
			t.Errorf("shrinking an object: %v", err)
		}
		if _, err := s.Delete(t.Context(), kinds.KeyOf(first), &metav1.DeleteOptions{}); err != nil {
			t.Errorf("deleting an object: %v", err)
		}
		if _, err := s.Create(t.Context(), configMap(-1, value), Options{}); err != nil {
			t.Errorf("with room again: %v", err)
		}
	}
}

func TestAnObjectsSizeIsBounded(t *testing.T) {
	s, large := New(Config{Store: store.New(slog.New(slog.DiscardHandler), "box")}), configMap(0, "")
	for i := range maxObjectBytes / 200 {
		large.Data[fmt.Sprintf("%0200d", i)] = ""
	}
	if _, err := s.Create(t.Context(), large, Options{}); !apierrors.IsRequestEntityTooLargeError(err) {
		t.Errorf("got %v", err)
	}
}

// Allocations stand in for time, which depends on the machine: a scan of the store would collect its keys.
func TestAWriteCostsNoMoreInALargeStore(t *testing.T) {
	cost := func(objects int) int64 {
		s := New(Config{Store: store.New(slog.New(slog.DiscardHandler), "box")})
		write := func(i int) store.Key {
			result, err := s.Create(t.Context(), configMap(i, "v"), Options{})
			if err != nil {
				t.Fatal(err)
			}
			return kinds.KeyOf(result.Object)
		}
		for i := range objects {
			write(i)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range 1000 {
			if _, err := s.Delete(t.Context(), write(-1), &metav1.DeleteOptions{}); err != nil {
				t.Fatal(err)
			}
		}
		runtime.ReadMemStats(&after)
		return int64(after.TotalAlloc - before.TotalAlloc)
	}
	if small, large := cost(500), cost(5000); large > small*3/2 {
		t.Errorf("the same writes allocate %d bytes beside 500 objects, and %d beside 5000", small, large)
	}
}

func TestAWorkloadsHistoryCountsTowardsTheLimit(t *testing.T) {
	objects := store.New(slog.New(slog.DiscardHandler), "box")
	s, labels := New(Config{Store: objects}), map[string]string{"app": "web"}
	web := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: v1.PodSpec{Containers: []v1.Container{{Name: "app", Image: "v1"}}}},
	}}
	created, err := s.Create(t.Context(), web, Options{})
	if err == nil {
		err = objects.Stage(func(tx *store.Tx) error { return tx.SetState(created.Object, make([]byte, maxTotalBytes)) })
	}
	if err != nil {
		t.Fatal(err)
	}
	edit := func(change func(*appsv1.DeploymentSpec)) error {
		_, err := s.Update(t.Context(), kinds.KeyOf(web), func(current store.Object) (store.Object, error) {
			change(&current.(*appsv1.Deployment).Spec)
			return current, nil
		}, Options{})
		return err
	}
	if err := edit(func(spec *appsv1.DeploymentSpec) { spec.Template.Spec.Containers[0].Image = "v2" }); !apierrors.IsForbidden(err) {
		t.Errorf("another revision: %v", err)
	}
	if err := edit(func(spec *appsv1.DeploymentSpec) { *spec.RevisionHistoryLimit = 0 }); err != nil {
		t.Errorf("a shorter history: %v", err)
	}
}
