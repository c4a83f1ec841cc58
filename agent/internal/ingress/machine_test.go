package ingress

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
	"github.com/minilet/minilet/runtime/traffic"
	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// machine is the traffic process, the firewall and the host's other programs. It outlives its controllers.
type machine struct {
	t     *testing.T
	store *store.Store
	dir   string
	stop  context.CancelFunc
	*Controller

	state sync.Mutex
	machineState
}

type machineState struct {
	ip       netip.Addr
	routes   snapshot.Ingress
	syncs    int
	open     map[traffic.Role][]netip.AddrPort
	allowed  []port
	listener *holder // on port 80
	fault    error   // of the firewall
}

func (m *machine) change(change func(*machineState)) {
	m.state.Lock()
	defer m.state.Unlock()
	change(&m.machineState)
}

// settled is the state once the controller has nothing more to do.
func (m *machine) settled() machineState {
	synctest.Wait()
	return m.now()
}

func (m *machine) now() (copied machineState) {
	m.change(func(s *machineState) { copied = *s; copied.open = maps.Clone(s.open) })
	return copied
}

func (m *machine) SetIngress(routes snapshot.Ingress) error {
	m.change(func(s *machineState) { s.routes = routes; s.syncs++ })
	return nil
}

func (m *machine) Listen(role traffic.Role, at ...netip.AddrPort) ([]netip.AddrPort, error) {
	m.change(func(s *machineState) { s.open[role] = at })
	return at, nil
}

func (m *machine) Listening(role traffic.Role) []netip.AddrPort { return m.now().open[role] }

func (m *machine) admit(open []port) error {
	if m.now().fault == nil {
		m.change(func(s *machineState) { s.allowed = open })
	}
	return m.now().fault
}

func (m *machine) watch(context.Context, func()) error { return nil }

func onMachine(t *testing.T, story func(*machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{t: t, store: store.New(slog.New(slog.DiscardHandler), "node"), dir: t.TempDir(), stop: func() {}}
		m.ip, m.open = netip.MustParseAddr("192.0.2.2"), map[traffic.Role][]netip.AddrPort{}
		m.declare("Service", "web", "ports: [{port: 80}]")
		story(m)
	})
}

// start is also a restart of the agent.
func (m *machine) start() {
	m.stop()
	synctest.Wait()
	m.Controller = New(Config{
		Classes: Classes{"minilet"}, StateDir: m.dir, NodeIPs: func() []netip.Addr { return []netip.Addr{m.now().ip} },
		Traffic: m, Store: m.store, Log: slog.New(slog.DiscardHandler),
	})
	m.firewall = m
	m.holders.inUse = func(p port) bool { return p == httpPort && m.now().listener != nil }
	m.holders.identify = func(port, []*v1.Pod) holder { return *m.now().listener }
	ctx, stop := context.WithCancel(m.t.Context())
	m.stop = stop
	go m.Run(ctx)
	synctest.Wait()
}

func (m *machine) declare(kind, name, spec string) store.Object {
	declared := object(m.t, kind, name, "", spec)
	storetest.Declare(m.t, m.store, declared)
	return declared
}

func (m *machine) expectOpen(want ...port) {
	m.t.Helper()
	state := m.settled()
	if open := slices.DeleteFunc(slices.Clone(ports), func(p port) bool { return len(state.open[p.role()]) != 2 }); !slices.Equal(open, want) || !slices.Equal(state.allowed, want) {
		m.t.Errorf("%v are open and %v admitted, want %v", open, state.allowed, want)
	}
}

func (m *machine) expectEvent(text string) {
	m.t.Helper()
	synctest.Wait()
	events := m.store.Events.List("")
	if i := slices.IndexFunc(events, func(e *v1.Event) bool { return strings.Contains(e.Message, text) }); i < 0 || events[i].Count != 1 {
		m.t.Errorf("want one event with %q among %v", text, events)
	}
}

func (m *machine) expectAddress(name, want string) {
	m.t.Helper()
	synctest.Wait()
	ingress, _ := store.TableOf[*networkingv1.Ingress](m.store).Get("default", name)
	var got string
	for _, at := range ingress.Status.LoadBalancer.Ingress {
		got += at.IP
	}
	if got != want {
		m.t.Errorf("%s has the address %q, want %q", name, got, want)
	}
}
