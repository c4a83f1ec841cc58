package auth

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

const day = 24 * time.Hour

// box is a node with a real store and state directory, whose clocks the test sets.
type box struct {
	*Access
	t        *testing.T
	stateDir string
	boot     string
	uptime   time.Duration
	wall     time.Time
}

func newBox(t *testing.T) *box {
	t.Helper()
	t.Parallel()
	b := &box{t: t, stateDir: t.TempDir(), boot: "first", uptime: time.Minute, wall: year(2027)}
	b.start(store.New(slog.New(slog.DiscardHandler), "box"))
	return b
}

func year(n int) time.Time { return time.Date(n, time.January, 1, 0, 1, 0, 0, time.UTC) }

func (b *box) start(s *store.Store) {
	b.Access = New(Config{Store: s, StateDir: b.stateDir, NodeName: "box", Log: slog.New(slog.DiscardHandler)})
	b.signer.clock = clock{b.boot, func() time.Duration { return b.uptime }, func() time.Time { return b.wall }}
}

// restart kills the agent. The next one has what the API has declared, and the pods.
func (b *box) restart() {
	next := store.New(slog.New(slog.DiscardHandler), "box")
	for _, entry := range b.store.Entries(store.API) {
		b.must(next.Update(func(tx *store.Tx) error { return tx.Put(store.API, entry.Object) }))
	}
	for _, pod := range b.store.Pods.List("") {
		next.Pods.Put(pod)
	}
	b.start(next)
}

// cutPower reboots with no warning.
func (b *box) cutPower(wall time.Time) {
	b.boot, b.uptime, b.wall = string(uuid.NewUUID()), 0, wall
	b.restart()
}

func (b *box) wait(d time.Duration) { b.uptime, b.wall = b.uptime+d, b.wall.Add(d) }

func (b *box) run() {
	var running sync.WaitGroup
	running.Go(func() { b.Run(b.t.Context()) })
	b.t.Cleanup(running.Wait)
}

func (b *box) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *box) put(objects ...store.Object) {
	b.t.Helper()
	for _, object := range objects {
		b.must(b.store.Update(func(tx *store.Tx) error { return tx.Put(store.API, object) }))
	}
}

func (b *box) remove(object store.Object) {
	b.t.Helper()
	b.must(b.store.Update(func(tx *store.Tx) error { return tx.Delete(store.API, kinds.KeyOf(object)) }))
}

// removeHeld deletes an object that a finalizer keeps in the store.
func (b *box) removeHeld(object store.Object) {
	b.t.Helper()
	object = object.DeepCopyObject().(store.Object)
	object.SetFinalizers([]string{"example.com/hold"})
	b.put(object)
	b.remove(object)
}

func (b *box) eventually(what string, holds func() bool) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatal("never true: " + what)
		}
	}
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func account(name string) *v1.ServiceAccount {
	return &v1.ServiceAccount{ObjectMeta: named("default", name)}
}

// bindingOf gives a role to the account default/ci, in a namespace or in all for "".
func bindingOf(namespace, kind, role string) store.Object {
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: role}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: "default", Name: "ci"}}
	if namespace == "" {
		return &rbacv1.ClusterRoleBinding{ObjectMeta: named("", "ci-"+role), RoleRef: ref, Subjects: subjects}
	}
	return &rbacv1.RoleBinding{ObjectMeta: named(namespace, "ci-"+role), RoleRef: ref, Subjects: subjects}
}

// grant gives rules to the account default/ci, in place of those of the last call.
func (b *box) grant(namespace string, rules ...rbacv1.PolicyRule) {
	b.put(&rbacv1.ClusterRole{ObjectMeta: named("", "granted"), Rules: rules}, bindingOf(namespace, "ClusterRole", "granted"))
}

func only(name string, rule rbacv1.PolicyRule) rbacv1.PolicyRule {
	rule.ResourceNames = []string{name}
	return rule
}

func (b *box) startPod(name, account string) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: named("default", name), Spec: v1.PodSpec{ServiceAccountName: account}}
	pod.UID = uuid.NewUUID()
	b.store.Pods.Put(pod)
	return pod
}

func (b *box) podToken(pod *v1.Pod, seconds int64) string {
	b.t.Helper()
	token, _, err := b.PodToken(pod, &v1.ServiceAccountTokenProjection{ExpirationSeconds: &seconds})
	b.must(err)
	return token
}

func (b *box) request(account string, spec authenticationv1.TokenRequestSpec) string {
	b.t.Helper()
	request := &authenticationv1.TokenRequest{Spec: spec}
	b.must(b.RequestToken("default", account, request, false))
	return request.Status.Token
}

// ciToken declares the account default/ci.
func (b *box) ciToken(life time.Duration) string {
	b.t.Helper()
	b.put(account("ci"))
	return b.request("ci", authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(life.Seconds()))})
}

// call asks the guard, behind which every path answers with the caller's name and groups. Headers come as name, value.
func (b *box) call(token, line string, headers ...string) (code int, body string) {
	method, target, _ := strings.Cut(line, " ")
	request, response := httptest.NewRequestWithContext(b.t.Context(), method, target, nil), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	b.Guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, _ := UserFrom(r.Context())
		_, _ = w.Write([]byte(user.Username + " " + strings.Join(user.Groups, ",") + r.Header.Get("Authorization")))
	})).ServeHTTP(response, request)
	return response.Code, response.Body.String()
}

func (b *box) expect(token, line string, want int, headers ...string) {
	b.t.Helper()
	if code, body := b.call(token, line, headers...); code != want {
		b.t.Errorf("%s %q: got %d %s, want %d", line, headers, code, body, want)
	}
}

func (b *box) expectGood(token, when string, want bool) {
	b.t.Helper()
	if code, _ := b.call(token, "GET /api"); want && code != http.StatusOK || !want && code != http.StatusUnauthorized {
		b.t.Errorf("%s, the token gets %d", when, code)
	}
}
