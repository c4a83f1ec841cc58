package pod

import (
	"io"
	"log/slog"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime"
)

func TestStreamOfAPodThatHasGoneDoesNotEnterTheNextOfItsName(t *testing.T) {
	m := new(Manager)
	m.Store = store.New(slog.New(slog.DiscardHandler), "box")
	m.Store.Pods.Put(&v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "next"}})
	gone := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "gone"}}
	_, execErr := m.Exec(t.Context(), gone, "app", runtime.Process{})
	_, dialErr := m.Dial(t.Context(), gone, 80)
	for call, err := range map[string]error{"Logs": m.Logs(t.Context(), gone, v1.PodLogOptions{}, io.Discard), "Exec": execErr, "Dial": dialErr} {
		if !apierrors.IsNotFound(err) {
			t.Errorf("%s: got %v", call, err)
		}
	}
}
