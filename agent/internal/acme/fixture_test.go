package acme

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
)

const day = 24 * time.Hour

// testClock is synctest's clock, which stands for the true time, plus an error.
type testClock struct {
	offset *atomic.Int64
	timer  *time.Timer
	closed chan struct{}
	rings  atomic.Int32
}

func (c *testClock) now() time.Time { return time.Now().Add(time.Duration(c.offset.Load())).UTC() }
func (c *testClock) close()         { close(c.closed) }

func (c *testClock) wakeAt(at time.Time) {
	if c.timer.Stop(); !at.IsZero() {
		c.timer.Reset(at.Sub(c.now()))
	}
}

func (c *testClock) wait() bool {
	select {
	case <-c.timer.C:
		c.rings.Add(1)
		return true
	case <-c.closed:
		return false
	}
}

// world is a node and an authority that takes a second over each order.
type world struct {
	*testing.T
	config     Config
	clockError atomic.Int64
	clock      *testClock
	controller *Controller
	stop       func()

	mu       sync.Mutex
	lifetime time.Duration
	bad      []string // hosts that fail validation
	refusal  error    // of every order
	orders   []string
	attempts map[string][]time.Time // by host
}

func inWorld(t *testing.T, story func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		log := slog.New(slog.DiscardHandler)
		w := &world{T: t, lifetime: 90 * day, attempts: map[string][]time.Time{}, config: Config{
			Settings: Settings{"me@example.com", "https://ca.test/dir"}, StateDir: t.TempDir(), Store: store.New(log, "box"), Log: log,
			Classes: []string{"minilet"},
		}}
		w.write(func(tx *store.Tx) error { tx.MarkComplete(); return nil })
		w.start()
		defer func() { w.stop() }()
		story(w)
	})
}

func (w *world) start() {
	w.clock = &testClock{offset: &w.clockError, timer: time.NewTimer(0), closed: make(chan struct{})}
	w.controller = newController(w.config, w.clock, w.issue)
	ctx, cancel := context.WithCancel(w.Context())
	var running sync.WaitGroup
	running.Go(func() { w.controller.Run(ctx) })
	w.stop = func() { cancel(); running.Wait() }
	synctest.Wait()
}

func (w *world) restart() { w.stop(); w.start() }

func (w *world) pass(d time.Duration) { time.Sleep(d); synctest.Wait() }

// setClock makes the node's clock wrong by so much.
func (w *world) setClock(by time.Duration) {
	w.clockError.Store(int64(by))
	w.clock.timer.Reset(0)
	synctest.Wait()
}

func (w *world) authority(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) issue(ctx context.Context, hosts []string) (keyPair, error) {
	w.authority(func() {
		w.orders = append(w.orders, strings.Join(hosts, "+"))
		for _, host := range hosts {
			w.attempts[host] = append(w.attempts[host], time.Now())
		}
	})
	select {
	case <-time.After(time.Second):
	case <-ctx.Done():
		return keyPair{}, ctx.Err()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refusal != nil {
		return keyPair{}, w.refusal
	}
	failed := hostErrors{}
	for _, host := range hosts {
		if slices.Contains(w.bad, host) {
			failed[host] = errors.New("no such name")
		}
	}
	if len(failed) > 0 {
		return keyPair{}, failed
	}
	key, _, _ := newKey()
	template := &x509.Certificate{DNSNames: hosts, NotBefore: time.Now(), NotAfter: time.Now().Add(w.lifetime)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return keyPair{pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), []byte("key")}, err
}

// expectOrders lets some time pass, and compares the orders since the last call, each with its hosts joined by +.
func (w *world) expectOrders(within time.Duration, want ...string) {
	w.Helper()
	w.pass(within)
	w.authority(func() {
		w.Helper()
		if slices.Sort(w.orders); !slices.Equal(w.orders, want) {
			w.Errorf("the orders are %q, want %q", w.orders, want)
		}
		w.orders = nil
	})
}

func (w *world) expectEvent(about, reason, text string) {
	w.Helper()
	var seen []string
	for _, event := range w.config.Store.Events.List("") {
		if event.InvolvedObject.Name == about && event.Reason == reason && strings.Contains(event.Message, text) && event.Count == 1 {
			return
		}
		seen = append(seen, fmt.Sprint(event.InvolvedObject.Name, " ", event.Count, "× ", event.Reason, ": ", event.Message))
	}
	w.Errorf("%s has no single event %s with %q among:\n%s", about, reason, text, strings.Join(seen, "\n"))
}

func (w *world) write(change func(*store.Tx) error) {
	w.Helper()
	if err := w.config.Store.Update(change); err != nil {
		w.Fatal(err)
	}
	synctest.Wait()
}

func (w *world) declare(objects ...store.Object) {
	storetest.Declare(w, w.config.Store, objects...)
	synctest.Wait()
}

func (w *world) remove(objects ...store.Object) {
	storetest.Remove(w, w.config.Store, objects...)
	synctest.Wait()
}

func (w *world) secret(name string) *v1.Secret {
	secret, _ := w.config.Store.Secret("default", name)
	return secret
}

func (w *world) certificate(name string) certificate {
	entry, _ := w.config.Store.Entry(secretKey("default", name))
	return certificateIn(entry)
}

func ingressFor(name, secret string, hosts ...string) *networkingv1.Ingress {
	return &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
		Spec:       networkingv1.IngressSpec{TLS: []networkingv1.IngressTLS{{Hosts: hosts, SecretName: secret}}},
	}
}

func ownSecret(name string) *v1.Secret {
	return &v1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Data: map[string][]byte{v1.TLSCertKey: []byte("mine")}}
}
