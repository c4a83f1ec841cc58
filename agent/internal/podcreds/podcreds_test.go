package podcreds

import (
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
)

func TestTokenIsKeptUntilItIsDueOrItsAccountIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, issued, refreshed := store.New(slog.New(slog.DiscardHandler), "node"), 0, make(chan types.NamespacedName, 10)
		alarm := newTestAlarm()
		c := newCredentials(Config{
			Store: objects, Refresh: func(pod types.NamespacedName) { refreshed <- pod },
			Issue: func(*v1.Pod, *v1.ServiceAccountTokenProjection) (string, time.Duration, error) {
				issued++
				return fmt.Sprint(issued), time.Hour, nil
			},
		}, alarm)
		go c.Run(t.Context())
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "pod"}, Spec: v1.PodSpec{ServiceAccountName: "ci"}}
		declareAccount := func(uid types.UID) {
			storetest.Declare(t, objects, &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "ci", UID: uid}})
		}
		expect := func(after time.Duration, wantRefreshes int, want string) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			if got, err := c.Token(pod, new(v1.ServiceAccountTokenProjection)); got != want || err != nil || len(refreshed) != wantRefreshes {
				t.Fatalf("got token %q (%v) after %d refreshes, want %q after %d", got, err, len(refreshed), want, wantRefreshes)
			}
		}
		declareAccount("one")
		expect(0, 0, "1")
		expect(59*time.Minute, 0, "1")
		expect(time.Minute, 1, "2")
		expect(30*time.Minute, 1, "2")
		declareAccount("another")
		expect(0, 1, "3")
		expect(59*time.Minute, 1, "3")
		c.Forget(pod.UID)
		expect(2*time.Hour, 1, "4")
		alarm.suspend(8 * time.Hour)
		expect(0, 2, "5")
		alarm.suspend(50 * time.Minute)
		expect(9*time.Minute, 2, "5")
		expect(time.Minute, 3, "6")
		expect(24*time.Hour, 4, "7") // a pod that does not come for its token is told once
		if rings := alarm.rings.Load(); rings != 4 {
			t.Errorf("the agent woke %d times for 4 renewals", rings)
		}
	})
}

func TestEachNamespaceHasTheCertificateWhileItExists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects := store.New(slog.New(slog.DiscardHandler), "node")
		go newCredentials(Config{Store: objects, RootCA: []byte("ours")}, newTestAlarm()).Run(t.Context())
		expect := func(change func(*store.Tx) error, want string) {
			t.Helper()
			if err := objects.Stage(change); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			var got string
			if found, ok := objects.ConfigMap("shop", kinds.RootCAConfigMap); ok {
				got = found.Data["ca.crt"]
			}
			if got != want {
				t.Fatalf("the namespace has %q, want %q", got, want)
			}
		}
		put := func(object store.Object) func(*store.Tx) error {
			return func(tx *store.Tx) error { return tx.Put(store.Directory, object) }
		}
		remove := func(object store.Object) func(*store.Tx) error {
			return func(tx *store.Tx) error { return tx.Delete(store.Directory, kinds.KeyOf(object)) }
		}
		secret := &v1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "login"}}
		declared := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: kinds.RootCAConfigMap}, Data: map[string]string{"ca.crt": "theirs"}}
		expect(put(secret), "ours")
		expect(put(declared), "theirs")
		expect(remove(declared), "ours")
		expect(remove(secret), "")
	})
}
