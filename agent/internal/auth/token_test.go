package auth

import (
	"encoding/base64"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

type (
	tokenSpec = authenticationv1.TokenRequestSpec
	boundTo   = authenticationv1.BoundObjectReference
)

func TestAPodsTokenLastsAsLongAsThePodWhateverTheClockSays(t *testing.T) {
	b := newBox(t)
	b.wall = year(1970)
	pod := b.startPod("web", "")
	token, brief := b.podToken(pod, kinds.AutomountTokenSeconds), b.podToken(pod, 600)
	for _, b.wall = range []time.Time{year(1970), year(2106), year(2027), year(1970)} {
		b.restart()
		b.expectGood(token, "in "+b.wall.String(), true)
		b.expectGood(brief, "in "+b.wall.String(), true)
	}
	b.wait(800 * day)
	b.expectGood(token, "after two years", true)
	b.expectGood(brief, "after its ten minutes", false)
}

func TestOnlyAProjectionLikeTheAutomaticOneNeverExpires(t *testing.T) {
	b := newBox(t)
	pod := b.startPod("web", "")
	for _, c := range []struct {
		audience string
		seconds  int64
		lasts    bool
	}{{Audience, 3607, true}, {Audience, 3608, false}, {"vault", 3607, false}} {
		token, _, err := b.PodToken(pod, &v1.ServiceAccountTokenProjection{Audience: c.audience, ExpirationSeconds: &c.seconds})
		b.must(err)
		b.wait(3608 * time.Second)
		if got := b.ReviewToken(authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{c.audience}}); got.Authenticated != c.lasts {
			t.Errorf("%+v: the review is %+v", c, got)
		}
	}
}

func TestATokenDiesWithWhatItIsBoundTo(t *testing.T) {
	secret := &v1.Secret{ObjectMeta: named("default", "key")}
	edit := func(change func(*v1.Pod)) func(*box, *v1.Pod) {
		return func(b *box, pod *v1.Pod) {
			pod = pod.DeepCopy()
			change(pod)
			b.store.Pods.Put(pod)
		}
	}
	for name, c := range map[string]struct {
		event func(*box, *v1.Pod)
		dead  string
	}{
		"the pod is deleted":       {func(b *box, _ *v1.Pod) { b.store.Pods.Delete("default", "web") }, "mounted pod"},
		"the pod is replaced":      {func(b *box, _ *v1.Pod) { b.startPod("web", "ci") }, "mounted pod"},
		"the pod finishes":         {edit(func(p *v1.Pod) { p.Status.Phase = v1.PodSucceeded }), "mounted pod"},
		"the pod begins to stop":   {edit(func(p *v1.Pod) { p.DeletionTimestamp = &p.CreationTimestamp }), ""},
		"the Secret is held":       {func(b *box, _ *v1.Pod) { b.removeHeld(secret) }, "secret"},
		"the account is held":      {func(b *box, _ *v1.Pod) { b.removeHeld(account("ci")) }, "mounted pod secret plain"},
		"the Secret is made anew":  {func(b *box, _ *v1.Pod) { b.remove(secret); b.put(secret) }, "secret"},
		"the account is made anew": {func(b *box, _ *v1.Pod) { b.remove(account("ci")); b.put(account("ci")) }, "mounted pod secret plain"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			b.put(account("ci"), secret)
			pod := b.startPod("web", "ci")
			tokens := map[string]string{
				"mounted": b.podToken(pod, kinds.AutomountTokenSeconds), "plain": b.request("ci", tokenSpec{}),
				"pod":    b.request("ci", tokenSpec{BoundObjectRef: &boundTo{APIVersion: "v1", Kind: "Pod", Name: "web"}}),
				"secret": b.request("ci", tokenSpec{BoundObjectRef: &boundTo{APIVersion: "v1", Kind: "Secret", Name: "key"}}),
			}
			c.event(b, pod)
			for name, token := range tokens {
				b.expectGood(token, "of the sort "+name, !strings.Contains(c.dead, name))
			}
		})
	}
}

func TestNoTokenIsIssuedForWhatOnlyAFinalizerHolds(t *testing.T) {
	b := newBox(t)
	b.put(account("ci"))
	b.removeHeld(&v1.Secret{ObjectMeta: named("default", "key")})
	b.removeHeld(account("old"))
	for name, spec := range map[string]tokenSpec{"old": {}, "ci": {BoundObjectRef: &boundTo{APIVersion: "v1", Kind: "Secret", Name: "key"}}} {
		if err := b.RequestToken("default", name, &authenticationv1.TokenRequest{Spec: spec}, false); !apierrors.IsNotFound(err) {
			t.Errorf("a request for %s: got %v", name, err)
		}
	}
	if _, _, err := b.PodToken(b.startPod("web", "old"), &v1.ServiceAccountTokenProjection{}); err == nil {
		t.Error("a pod got a token of the deleted account")
	}

	b.removeHeld(account("default"))
	stopping := b.startPod("stopping", "").DeepCopy()
	stopping.DeletionTimestamp = &stopping.CreationTimestamp
	b.store.Pods.Put(stopping)
	b.expectGood(b.podToken(stopping, 600), "in a stopping pod of the default account", true)
}

func TestARequestedTokenEndsOnTimeThoughTheClockJumps(t *testing.T) {
	b := newBox(t)
	token := b.ciToken(time.Hour)
	b.wait(59 * time.Minute)
	for _, b.wall = range []time.Time{year(2106), year(1970)} {
		b.restart()
		b.expectGood(token, "in "+b.wall.String(), true)
	}
	b.wait(time.Minute)
	b.expectGood(token, "after its hour", false)
	b.cutPower(year(1970))
	b.expectGood(token, "after a reboot into 1970", false)
}

func TestARequestedTokenEndsOnABoxThatAlwaysBootsIn1970(t *testing.T) {
	for name, beforeReboot := range map[string]func(*box, string){
		"it is used":        func(b *box, token string) { b.expectGood(token, "in its life", true) },
		"the box shut down": func(b *box, _ string) { b.signer.saveRunningTime() },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			b.wall = year(1970).Add(100 * day)
			token := b.ciToken(10 * day)
			for range 3 {
				b.wait(3 * day)
				beforeReboot(b, token)
				b.cutPower(year(1970))
			}
			b.wall = year(2027)
			b.expectGood(token, "on its ninth day, with the clock put right", true)
			b.wait(day)
			b.expectGood(token, "after ten days", false)
		})
	}
}

func TestTheTimeThatABoxIsOffCountsIfItsClockShowsIt(t *testing.T) {
	b := newBox(t)
	token, issued := b.ciToken(10*day), b.wall
	b.cutPower(issued.Add(9 * day))
	b.expectGood(token, "after nine days off", true)
	b.cutPower(issued.Add(10 * day))
	b.expectGood(token, "after ten days off", false)
}

func TestATokenOfTheDefaultAccountOutlivesARestartButNotTheAccount(t *testing.T) {
	b := newBox(t)
	mounted, requested := b.podToken(b.startPod("web", ""), kinds.AutomountTokenSeconds), b.request("default", tokenSpec{})
	b.restart()
	b.expectGood(requested, "after a restart", true)
	b.remove(account("default"))
	b.restart()
	b.expectGood(requested, "after the account's deletion", false)
	b.expectGood(mounted, "in a pod, after the account's deletion", true)
}

func TestOnlyThisNodesSignatureCounts(t *testing.T) {
	b := newBox(t)
	earlier := b.ciToken(day)
	b.must(Purge(b.stateDir))
	b.restart()
	b.expectGood(earlier, "with no key", false)
	token := b.ciToken(day)
	parts := strings.Split(token, ".")
	content, err := b.signer.parse(token)
	b.must(err)
	public, err := b.signer.key.PublicKey.Bytes()
	b.must(err)
	shared, err := jwt.NewWithClaims(jwt.SigningMethodHS256, content).SignedString(public)
	b.must(err)
	for name, bad := range map[string]string{
		"empty": "", "cut short": token[:len(token)-4], "an earlier key's": earlier, "huge": strings.Repeat("a", 1<<20), "HS256": shared,
		"unsigned": base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".",
		"edited":   parts[0] + "." + strings.Split(earlier, ".")[1] + "." + parts[2],
	} {
		b.expect(bad, "GET /api", http.StatusUnauthorized)
		if got := b.ReviewToken(authenticationv1.TokenReviewSpec{Token: bad}); got.Authenticated || got.Error != "invalid bearer token: "+errNotOurs.Error() {
			t.Errorf("the review of the token that is %s: %+v", name, got)
		}
	}
}

func TestATokenIsGoodOnlyForItsAudiences(t *testing.T) {
	b := newBox(t)
	pod := b.startPod("web", "")
	token, renewAfter, err := b.PodToken(pod, &v1.ServiceAccountTokenProjection{Audience: "vault"})
	b.must(err)
	if renewAfter != 48*time.Minute {
		t.Errorf("it is to be renewed after %v", renewAfter)
	}
	b.expectGood(token, "at the API", false)
	got := b.ReviewToken(authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{"other", "vault"}})
	if got.User.Username != "system:serviceaccount:default:default" || !slices.Equal(got.Audiences, []string{"vault"}) ||
		!slices.Equal(got.User.Extra["authentication.kubernetes.io/pod-uid"], []string{string(pod.UID)}) {
		t.Errorf("the review is %+v", got)
	}
	content, err := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1])
	b.must(err)
	for _, claim := range []string{`"aud":["vault"]`, `"sub":"system:serviceaccount:default:default"`, `"kubernetes.io":{"namespace":"default","serviceaccount":{"name":"default"`} {
		if !strings.Contains(string(content), claim) {
			t.Errorf("%s lacks %s", content, claim)
		}
	}
}

func TestABadTokenRequestGetsKubernetesReason(t *testing.T) {
	b := newBox(t)
	b.put(account("ci"))
	b.startPod("mine", "ci")
	b.startPod("other", "")
	foreign := b.startPod("foreign", "ci").DeepCopy()
	foreign.Annotations = map[string]string{store.SourceAnnotation: store.SourceCluster}
	b.store.Pods.Put(foreign)
	for _, c := range []struct {
		spec tokenSpec
		is   func(error) bool
	}{
		{tokenSpec{ExpirationSeconds: new(int64(599))}, apierrors.IsInvalid},
		{tokenSpec{ExpirationSeconds: new(int64(1 << 62))}, apierrors.IsInvalid},
		{tokenSpec{Audiences: []string{strings.Repeat("a", maxTokenBytes)}}, apierrors.IsBadRequest},
		{tokenSpec{BoundObjectRef: &boundTo{APIVersion: "v1", Kind: "ConfigMap", Name: "a"}}, apierrors.IsBadRequest},
		{tokenSpec{BoundObjectRef: &boundTo{APIVersion: "v1", Kind: "Pod", Name: "other"}}, apierrors.IsBadRequest},
		{tokenSpec{BoundObjectRef: &boundTo{APIVersion: "v1", Kind: "Pod", Name: "foreign"}}, apierrors.IsNotFound},
		{tokenSpec{BoundObjectRef: &boundTo{APIVersion: "v1", Kind: "Secret", Name: "a"}}, apierrors.IsNotFound},
		{tokenSpec{BoundObjectRef: &boundTo{APIVersion: "v1", Kind: "Pod", Name: "mine", UID: "old"}}, apierrors.IsConflict},
	} {
		request := &authenticationv1.TokenRequest{Spec: c.spec}
		if err := b.RequestToken("default", "ci", request, false); !c.is(err) || request.Status.Token != "" {
			t.Errorf("%.200s: got %v", c.spec.String(), err)
		}
	}
	for _, pod := range []*v1.Pod{foreign, b.startPod("lost", "missing")} {
		if _, _, err := b.PodToken(pod, &v1.ServiceAccountTokenProjection{}); err == nil {
			t.Errorf("pod %s got a token", pod.Name)
		}
	}
}

func TestTheKeyIsPrivateAndPodsWriteItOnlyOnce(t *testing.T) {
	b := newBox(t)
	path := filepath.Join(b.stateDir, keyFile)
	b.expectGood("a.b.c", "if made up", false)
	if _, err := os.Stat(path); err == nil {
		t.Error("a stranger's call has made the key")
	}
	pod := b.startPod("web", "")
	b.podToken(pod, kinds.AutomountTokenSeconds)
	first, err := os.Stat(path)
	b.must(err)
	for range 3 {
		token := b.podToken(pod, 2*24*3600)
		b.wait(day)
		b.expectGood(token, "in its life", true)
		b.signer.saveRunningTime()
		b.cutPower(b.wall)
		if last, err := os.Stat(path); err != nil || !os.SameFile(first, last) || last.Mode().Perm() != 0o600 {
			t.Fatalf("the file is %+v (%v), and was %+v", last, err, first)
		}
	}
}

func TestPodsGetTokensWhateverHasBecomeOfTheKey(t *testing.T) {
	b := newBox(t)
	pod, path := b.startPod("web", ""), filepath.Join(b.stateDir, keyFile)
	for _, damage := range []string{"", `{"version":1}`, `{"version":1,"key":"AAAA"}`} {
		b.must(os.WriteFile(path, []byte(damage), 0o600))
		b.restart()
		token := b.podToken(pod, kinds.AutomountTokenSeconds)
		b.restart()
		b.expectGood(token, "after the damage "+damage, true)
	}

	b.must(os.RemoveAll(b.stateDir)) // so that nothing can be saved
	b.restart()
	token := b.podToken(pod, kinds.AutomountTokenSeconds)
	b.expectGood(token, "with the key in memory", true)
	if request := new(authenticationv1.TokenRequest); b.RequestToken("default", "default", request, false) == nil || request.Status.Token != "" {
		t.Error("a token was given out that a restart would end")
	}
	b.must(os.Mkdir(b.stateDir, 0o700))
	b.podToken(pod, kinds.AutomountTokenSeconds)
	b.restart()
	b.expectGood(token, "once the disk works again", true)
}

func TestTheKeyOfALaterReleaseIsLeftAlone(t *testing.T) {
	b := newBox(t)
	b.must(os.WriteFile(filepath.Join(b.stateDir, keyFile), []byte(`{"version":2}`), 0o600))
	if _, _, err := b.PodToken(b.startPod("web", ""), &v1.ServiceAccountTokenProjection{}); err == nil || !strings.Contains(err.Error(), "later release") {
		t.Errorf("got %v", err)
	}
}

// The fixture's key is good for nothing else.
func TestAKeyAndATokenOfVersion1StillWork(t *testing.T) {
	b := newBox(t)
	stored, err := os.ReadFile("testdata/token-key-v1.json")
	b.must(errors.Join(err, os.WriteFile(filepath.Join(b.stateDir, keyFile), stored, 0o600)))
	token, err := os.ReadFile("testdata/token-v1.jwt")
	b.must(err)
	ci := account("ci")
	ci.UID = "ci"
	b.put(ci)
	b.cutPower(year(1970))
	b.expectGood(string(token), "in its hour", true)
	b.wait(time.Hour)
	b.expectGood(string(token), "after its hour", false)
}
