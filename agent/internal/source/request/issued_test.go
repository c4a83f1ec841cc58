package request

import (
	"log/slog"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

func TestCreationTakesThePlaceOfAnIssuedSecretOnly(t *testing.T) {
	objects := store.New(slog.New(slog.DiscardHandler), "box")
	s, meta := New(Config{Store: objects}), metav1.ObjectMeta{Namespace: "default", Name: "tls"}
	issued := &v1.Secret{ObjectMeta: meta, Type: v1.SecretTypeTLS}
	if err := objects.Update(func(tx *store.Tx) error { return tx.Put(store.Issued, issued) }); err != nil {
		t.Fatal(err)
	}
	before, _ := objects.Entry(kinds.KeyOf(issued))
	for _, dryRun := range []bool{true, false} {
		if _, err := s.Create(t.Context(), &v1.Secret{ObjectMeta: meta}, Options{DryRun: dryRun}); err != nil {
			t.Fatal(err)
		}
		if now, _ := objects.Entry(kinds.KeyOf(issued)); (now.Source == store.Issued) != dryRun || (now.Object.GetUID() == before.Object.GetUID()) != dryRun {
			t.Errorf("after a creation with dry run %v, the Secret is %+v", dryRun, now)
		}
	}
	if _, err := s.Create(t.Context(), &v1.Secret{ObjectMeta: meta}, Options{}); !apierrors.IsAlreadyExists(err) {
		t.Errorf("a second creation gives %v", err)
	}
}
