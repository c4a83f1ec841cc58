package acme

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"golang.org/x/crypto/acme"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

func TestCertificateIsRenewedAfterTwoThirdsOfItsLifetime(t *testing.T) {
	for _, lifetime := range []time.Duration{90 * day, 160 * time.Hour, time.Hour} {
		inWorld(t, func(w *world) {
			w.authority(func() { w.lifetime = lifetime })
			w.declare(ingressFor("web", "tls", "a.example"))
			w.expectOrders(time.Second, "a.example")
			w.expectEvent("web", reasonIssued, "Secret tls has a new certificate")
			first, rings := w.secret("tls"), w.clock.rings.Load()
			w.expectOrders(lifetime*2/3 - time.Second)
			if w.clock.rings.Load() != rings {
				w.Error("it woke with nothing to do")
			}
			w.expectOrders(2*time.Second, "a.example")
			if next := w.secret("tls"); next.UID != first.UID || next.Type != v1.SecretTypeTLS || !IsIssued(next) || next.ResourceVersion == first.ResourceVersion {
				w.Errorf("the Secret went from %v to %v", first.ObjectMeta, next.ObjectMeta)
			}
		})
	}
}

func TestOnlyNewHostsAnotherAuthorityAndADeletionOrderAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		web := ingressFor("web", "tls", "a.example")
		w.declare(web)
		w.expectOrders(day, "a.example")
		w.restart()
		w.remove(web)
		w.pass(day)
		w.declare(web)
		w.expectOrders(day)

		blog := ingressFor("blog", "tls", "b.example", "a.example")
		w.declare(blog)
		w.expectOrders(day, "a.example+b.example")
		w.remove(blog)
		w.expectOrders(day)

		w.write(func(tx *store.Tx) error { return tx.Delete(store.Issued, secretKey("default", "tls")) })
		w.expectOrders(day, "a.example")
		w.config.Settings.Directory = "https://other.test/dir"
		w.restart()
		w.expectOrders(day, "a.example")
	})
}

func TestUnusedSecretGoesWhenItExpires(t *testing.T) {
	inWorld(t, func(w *world) {
		web := ingressFor("web", "tls", "a.example")
		w.declare(web)
		w.expectOrders(day, "a.example")
		w.remove(web)
		if w.expectOrders(88 * day); w.secret("tls") == nil {
			w.Error("it went while it was valid")
		}
		if w.expectOrders(2 * day); w.secret("tls") != nil {
			w.Error("it has stayed")
		}
	})
}

func TestUsersSecretIsNeverWrittenOver(t *testing.T) {
	inWorld(t, func(w *world) {
		w.declare(ownSecret("before"), ingressFor("a", "before", "a.example"), ingressFor("b", "during", "b.example"), ingressFor("c", "after", "c.example"))
		w.declare(ownSecret("during"))
		w.expectOrders(day, "b.example", "c.example")
		edited := store.WithoutIdentity(w.secret("after")).(*v1.Secret)
		edited.Data = ownSecret("").Data
		w.write(func(tx *store.Tx) error { return tx.Put(store.API, edited) })
		w.expectOrders(365 * day)
		for _, name := range []string{"before", "during", "after"} {
			if got := w.secret(name).Data[v1.TLSCertKey]; string(got) != "mine" {
				w.Errorf("Secret %s holds %q", name, got)
			}
		}
	})
}

func TestLabelledSecretIsRenewedButACopyInAFileIsNot(t *testing.T) {
	inWorld(t, func(w *world) {
		w.declare(ingressFor("web", "tls", "a.example"))
		w.expectOrders(day, "a.example")
		labelled := store.WithoutIdentity(w.secret("tls"))
		labelled.SetLabels(map[string]string{"backup": "yes"})
		w.write(func(tx *store.Tx) error { return tx.Put(store.API, labelled) })
		if w.expectOrders(60*day, "a.example"); w.secret("tls").Labels["backup"] == "" || w.certificate("tls").renewAt().Before(time.Now()) {
			w.Errorf("the Secret is %v", w.secret("tls").ObjectMeta)
		}
		copied := store.WithoutIdentity(w.secret("tls")).(*v1.Secret).DeepCopy()
		copied.Annotations[store.FileAnnotation] = "tls.yaml"
		w.declare(copied)
		w.expectEvent("web", reasonNotOrdered, "is not renewed")
		w.expectOrders(365 * day)
	})
}

func TestDeletedNamespaceTakesItsSecretAlong(t *testing.T) {
	inWorld(t, func(w *world) {
		shop, web := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}, ingressFor("web", "tls", "a.example")
		web.Namespace, web.Finalizers = "shop", []string{"example.com/hold"}
		for _, object := range []store.Object{shop, web} {
			w.write(func(tx *store.Tx) error { return tx.Put(store.API, object) })
		}
		w.expectOrders(day, "a.example")
		w.write(func(tx *store.Tx) error { return tx.Delete(store.API, kinds.KeyOf(shop)) })
		if w.expectOrders(day); len(w.config.Store.Secrets.List("shop")) > 0 {
			w.Error("the Secret has stayed")
		}
	})
}

func TestWhatCannotBeOrderedSaysWhy(t *testing.T) {
	inWorld(t, func(w *world) {
		foreign := ingressFor("foreign", "foreign", "foreign.example")
		foreign.Spec.IngressClassName = new("nginx")
		w.declare(foreign, ingressFor("nameless", "", "a.example"), ingressFor("empty", "empty"),
			ingressFor("mixed", "mixed", "*.example.com", "192.0.2.7", "nas.local", "nas", "nas.internal"))
		w.expectOrders(time.Minute, "nas.internal")
		w.expectEvent("nameless", reasonNotOrdered, "spec.tls[0]: no certificate is ordered without a secretName")
		w.expectEvent("empty", reasonNotOrdered, "without hosts")
		for _, text := range []string{"*.example.com, since a wildcard", "192.0.2.7, since it is an address", "nas.local, since names in .local", "nas, since it has no domain"} {
			w.expectEvent("mixed", reasonNotOrdered, text)
		}
		var many []string
		for i := range maxHosts + 2 {
			many = append(many, fmt.Sprintf("h%d.example", i))
		}
		w.declare(ingressFor("many", "many", many...))
		w.pass(time.Minute)
		if w.expectEvent("many", reasonNotOrdered, "from h100.example on"); !w.certificate("many").covers(many[:maxHosts]...) {
			w.Error("the first hosts have no certificate")
		}
	})
}

func TestNoKeyIsIssuedForAHostThatAnOlderIngressHas(t *testing.T) {
	inWorld(t, func(w *world) {
		w.declare(ownSecret("own"), ingressFor("older", "own", "a.example"))
		w.pass(time.Second)
		newer := ingressFor("newer", "own")
		newer.Namespace, newer.Spec.Rules = "other", []networkingv1.IngressRule{{Host: "a.example"}, {Host: "b.example"}}
		w.declare(newer)
		w.expectOrders(day, "b.example")
	})
}

func TestBadHostHoldsUpNoOther(t *testing.T) {
	inWorld(t, func(w *world) {
		w.authority(func() { w.bad = []string{"bad.example"} })
		w.declare(ingressFor("web", "tls", "a.example", "bad.example"), ingressFor("blog", "blog", "b.example"))
		w.expectOrders(2*time.Second, "a.example", "a.example+bad.example", "b.example")
		w.expectEvent("web", reasonFailed, "bad.example has failed, and is tried again at 2000-01-01T00:01:01Z: no such name")
		if w.pass(100 * day); !w.certificate("tls").renewAt().After(time.Now()) {
			w.Error("the good host's certificate was not renewed")
		}
		w.authority(func() { w.bad = nil })
		w.controller.Retry()
		if w.pass(time.Second); !w.certificate("tls").covers("a.example", "bad.example") {
			w.Error("a reload did not get the mended host its certificate")
		}
	})
}

func TestHostThatTurnsBadKeepsItsCertificateUntilTheOthersWouldLoseTheirs(t *testing.T) {
	inWorld(t, func(w *world) {
		w.declare(ingressFor("web", "tls", "a.example", "b.example"))
		w.pass(day)
		w.authority(func() { w.bad = []string{"b.example"} })
		if w.pass(79 * day); !w.certificate("tls").covers("a.example", "b.example") {
			w.Error("b.example lost a valid certificate")
		}
		if w.pass(2 * day); w.certificate("tls").notAfter.Before(time.Now().Add(80 * day)) {
			w.Error("a.example was not renewed without it")
		}
	})
}

// The model is Let's Encrypt's bucket for a host's failed validations: five, and one more every 12 minutes.
func TestFailuresStayWithinTheLimitWhateverTheAgentAndTheIngressesDo(t *testing.T) {
	for seed := range uint64(5) {
		inWorld(t, func(w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			w.authority(func() { w.bad = []string{"bad.example"} })
			for range 60 {
				name := fmt.Sprint("web", random.IntN(3))
				w.declare(ingressFor(name, fmt.Sprint("tls", random.IntN(3)), "bad.example", fmt.Sprintf("h%d.example", random.IntN(3))))
				if w.pass([]time.Duration{0, time.Second, time.Minute, 10 * time.Minute}[random.IntN(4)]); random.IntN(2) == 0 {
					w.restart()
				}
			}
			w.pass(10 * day)
			w.authority(func() {
				attempts := w.attempts["bad.example"]
				for i := range attempts {
					for j := range i {
						if allowed := 5 + int(attempts[i].Sub(attempts[j])/(12*time.Minute)); i-j+1 > allowed {
							w.Fatalf("seed %d: too many attempts: %v", seed, attempts[j:i+1])
						}
					}
				}
				if len(attempts) < 10 || len(attempts) > 18 {
					w.Errorf("seed %d: %d attempts in ten days, want about one a day", seed, len(attempts))
				}
			})
		})
	}
}

func TestAgentThatCrashesDuringEachOrderBacksOff(t *testing.T) {
	inWorld(t, func(w *world) {
		w.declare(ingressFor("web", "tls", "a.example"))
		w.restart()
		w.expectEvent("web", reasonFailed, "the agent stopped during the order")
		for range 20 {
			w.restart()
		}
		w.expectOrders(time.Minute-time.Second, "a.example")
		w.expectOrders(time.Minute, "a.example")
	})
}

func TestRetryAfterOutlastsReloadsAndRestarts(t *testing.T) {
	inWorld(t, func(w *world) {
		w.authority(func() {
			w.refusal = &acme.Error{ProblemType: "urn:ietf:params:acme:error:rateLimited", Detail: "too many", Header: http.Header{"Retry-After": {"7200"}}}
		})
		w.declare(ingressFor("web", "tls", "a.example"))
		w.expectOrders(time.Second, "a.example")
		w.expectEvent("web", reasonFailed, "02:00:01Z: too many (rateLimited)")
		w.restart()
		w.controller.Retry()
		w.expectOrders(2*time.Hour - time.Second)
		w.expectOrders(time.Second, "a.example")
	})
}

// Somebody who reloads after each guess at the router's settings meets the limit on failed validations.
func TestReloadWaitsNoLongerThanTheAuthorityHasAsked(t *testing.T) {
	inWorld(t, func(w *world) {
		w.authority(func() { w.bad = []string{"a.example"} })
		w.declare(ingressFor("web", "tls", "a.example"))
		for range 5 {
			w.expectOrders(2*time.Second, "a.example")
			w.controller.Retry()
		}
		w.authority(func() { w.bad, w.refusal = nil, &acme.Error{Header: http.Header{"Retry-After": {"720"}}} })
		w.expectOrders(time.Second, "a.example")
		w.controller.Retry()
		w.expectOrders(719 * time.Second)
		w.expectOrders(time.Second, "a.example")
	})
}

func TestAnotherEmailIsTriedAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.authority(func() { w.refusal = &acme.Error{ProblemType: "urn:ietf:params:acme:error:invalidContact"} })
		w.declare(ingressFor("web", "tls", "a.example"))
		w.expectOrders(time.Second, "a.example")
		w.config.Settings.Email = "me@other.example"
		w.restart()
		w.expectOrders(time.Second, "a.example")
	})
}

func TestWrongClockNeitherMissesARenewalNorOrdersInALoop(t *testing.T) {
	inWorld(t, func(w *world) {
		w.declare(ingressFor("web", "tls", "a.example"))
		w.expectOrders(day, "a.example")
		w.setClock(-3650 * day)
		w.expectOrders(70 * day)
		w.setClock(0)
		w.expectOrders(time.Second, "a.example")

		w.setClock(3650 * day)
		w.expectOrders(time.Minute, "a.example")
		w.expectEvent("web", reasonFailed, "check this machine's clock")
		w.expectOrders(day)
		w.setClock(0)
		w.expectOrders(58 * day)
		w.expectOrders(2*day, "a.example")
	})
}

func TestUnreadDirectoryHoldsUpFirstOrdersButNoRenewal(t *testing.T) {
	inWorld(t, func(w *world) {
		blog := ingressFor("blog", "blog", "b.example")
		w.declare(blog)
		w.expectOrders(day, "b.example")
		issued := w.secret("blog")
		w.stop()
		w.config.Store = store.New(w.config.Log, "box")
		w.write(func(tx *store.Tx) error { return tx.Put(store.Issued, store.WithoutIdentity(issued)) })
		w.start()
		w.declare(blog, ingressFor("web", "tls", "a.example"))
		w.expectEvent("web", reasonNotOrdered, "until the manifest directory has been read")
		w.expectOrders(60*day, "b.example")
		w.write(func(tx *store.Tx) error { tx.MarkComplete(); return nil })
		w.expectOrders(day, "a.example")
	})
}
