// Package service gives Services their addresses, and sends their traffic to the pods that are ready.
//
// Nothing here is in the path of a request or of a name lookup: traffic goes through an nftables table, and names
// stand in each pod's /etc/hosts. Both outlive the agent. Each change works out the whole of them anew, by pure
// functions of the Services and the pods, and writes what differs.
package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/pulse"
	"github.com/minilet/minilet/agent/internal/store"
)

const (
	retryAfter = 2 * time.Second
	// recheckEvery bounds the outage after a firewall's reload has flushed the table, or the host has moved into the range.
	recheckEvery = 10 * time.Second
	// restPerObject spaces the syncs that follow the pods. One visits every pod and Service, so at a fixed pace each pod
	// that came or went would cost more, the more there are.
	restPerObject = 500 * time.Microsecond
)

// Config is what Services are served with.
type Config struct {
	CIDR     netip.Prefix
	StateDir string
	// NodeIP is where a LoadBalancer answers. Store.Nodes changes when it does.
	NodeIP func() netip.Addr
	// Serves says whether a pod belongs to the same source as the Services.
	Serves func(*v1.Pod) bool
	// RewriteHosts writes a pod's /etc/hosts again, with what Manager.Hosts now gives.
	RewriteHosts func(*v1.Pod) error

	Store *store.Store
	Log   *slog.Logger
}

// Manager is safe for concurrent use.
type Manager struct {
	config  Config
	ledger  ledger
	changed chan struct{}
	names   atomic.Pointer[hostsFiles]
	settled atomic.Bool // nothing has been declared or withdrawn since the last Sync

	mu       sync.Mutex
	declared map[types.NamespacedName]*v1.Service
	leaving  map[types.UID]bool // the pods that are about to be stopped

	syncing pulse.Mutex // guards what follows
	started bool
	grants  grants
	unsaved bool
	visited int                // how many pods and Services the last sync did
	routes  []route            // in the kernel
	written bool               // or else what is in the kernel is unknown
	hosts   map[types.UID]bool // the pods whose /etc/hosts has the current names; nil while there are none to keep up
	faults  map[fault]bool     // those that have had their event
}

// fault is why a Service lacks something that it asks for.
type fault struct {
	service types.NamespacedName
	message string
}

// Open reads the addresses that Services hold. It leaves the kernel's rules as they are until the first Sync.
func Open(config Config) (*Manager, error) {
	m := &Manager{
		config: config, ledger: ledger{filepath.Join(config.StateDir, "services.json")}, changed: make(chan struct{}, 1),
		declared: map[types.NamespacedName]*v1.Service{}, leaving: map[types.UID]bool{}, hosts: map[types.UID]bool{},
	}
	m.names.Store(new(hostsFiles))
	var err error
	if m.grants, err = m.ledger.load(); errors.Is(err, errDamaged) {
		config.Log.Warn("Services get their addresses anew", "error", err)
	} else if err != nil {
		return nil, err
	}
	return m, nil
}

// Declare adds or changes a Service, for the next Sync.
func (m *Manager) Declare(service *v1.Service) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.declared[nameOf(service)] = service
	m.settled.Store(false)
}

// Withdraw removes a Service, for the next Sync.
func (m *Manager) Withdraw(name types.NamespacedName) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.declared, name)
	m.settled.Store(false)
}

// Sync acts on what has been declared. Call it first when all Services are known, and before any pod is started.
func (m *Manager) Sync() {
	if !m.settled.CompareAndSwap(false, true) {
		return
	}
	m.syncing.Lock()
	defer m.syncing.Unlock()
	m.started = true
	if m.sync() != nil {
		m.wake() // Run reports it and tries again
	}
}

// Unlist returns when no new connection goes to a pod, or the attempt at that has failed.
func (m *Manager) Unlist(_ context.Context, uid types.UID) {
	m.mu.Lock()
	m.leaving[uid] = true // before the wait for the lock, so that one sync serves all who wait
	m.mu.Unlock()
	m.CatchUp(uid)
}

// CatchUp brings the rules and names up to date with the store, if any of them leads to a pod.
func (m *Manager) CatchUp(uid types.UID) {
	m.syncing.Lock()
	defer m.syncing.Unlock()
	listed := slices.ContainsFunc(m.routes, func(r route) bool { return r.leadsTo(uid) }) || m.names.Load().names.leadTo(uid)
	if listed && m.sync() != nil {
		m.wake()
	}
}

// Hosts returns the lines about Services for a pod's /etc/hosts. The caller must not change them.
func (m *Manager) Hosts(pod *v1.Pod) []byte {
	if !m.getsNames(pod) {
		return nil
	}
	return m.names.Load().of(pod.Namespace)
}

func (m *Manager) getsNames(pod *v1.Pod) bool { return m.config.Serves(pod) && usesClusterNames(pod) }

// Run follows the pods and the node until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	go m.config.Store.Pods.Notify(ctx, m.changed)
	go m.config.Store.Nodes.Notify(ctx, m.changed)
	var again <-chan time.Time
	var lastFailure string
	for {
		recheck := false
		select {
		case <-ctx.Done():
			return
		case <-m.changed:
		case <-again:
			again, recheck = nil, true
		}
		m.syncing.Lock()
		// The host may have got its address since, as it does after a boot.
		if recheck && (!tableExists() || checkRange(m.config.CIDR) != nil) {
			m.written = false
		}
		err := m.sync()
		serving, rest := len(m.routes) > 0, time.Duration(m.visited)*restPerObject
		m.syncing.Unlock()

		switch {
		case err != nil:
			if err.Error() != lastFailure {
				m.config.Log.Error("Services may be out of date; trying again", "error", err)
			}
			again, lastFailure = time.After(retryAfter), err.Error()
		case serving && again == nil:
			again, lastFailure = time.After(recheckEvery), ""
		default:
			lastFailure = ""
		}
		select {
		case <-ctx.Done():
		case <-time.After(rest):
		}
	}
}

// Responsive fails if a sync hangs, in Run or in a caller.
func (m *Manager) Responsive() error { return m.syncing.Check("Service", pulse.Patience) }

// Purge removes the rules, the route and the record of addresses.
func (m *Manager) Purge() error {
	return errors.Join(m.install(nil), m.ledger.save(nil))
}

func (m *Manager) wake() {
	select {
	case m.changed <- struct{}{}:
	default:
	}
}

func (m *Manager) sync() error {
	if !m.started {
		return nil
	}
	services, pods, leaving := m.snapshot()
	m.visited = len(services) + len(pods)
	pods = slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return !m.config.Serves(pod) })
	granted, faults := allocate(services, m.grants, m.config.CIDR, time.Now())
	m.unsaved = m.unsaved || !granted.equal(m.grants)
	m.grants = granted
	var saveErr error
	if m.unsaved {
		saveErr = m.ledger.save(granted)
		m.unsaved = saveErr != nil
	}

	views, nodeIP := resolve(services, granted, pods, leaving), m.config.NodeIP()
	routes, clashes := planRoutes(views, nodeIP)
	routeErr := m.writeRoutes(routes)
	hostsErr := m.writeNames(namesOf(views))
	if routeErr != nil {
		for _, view := range views {
			faults = append(faults, fault{nameOf(view.Service), routeErr.Error()})
		}
	}
	m.publish(views, nodeIP, slices.Concat(faults, clashes))
	return errors.Join(saveErr, routeErr, hostsErr)
}

// snapshot returns the Services, the pods, and which of those are about to be stopped.
func (m *Manager) snapshot() (services []*v1.Service, pods []*v1.Pod, leaving map[types.UID]bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.declared) == 0 && len(m.leaving) == 0 {
		return nil, nil, nil
	}
	pods, leaving = m.config.Store.Pods.List(""), map[types.UID]bool{}
	for _, pod := range pods {
		if m.leaving[pod.UID] {
			leaving[pod.UID] = true
		}
	}
	m.leaving = maps.Clone(leaving)
	return slices.Collect(maps.Values(m.declared)), pods, leaving
}

func (m *Manager) writeRoutes(routes []route) error {
	if m.written && slices.EqualFunc(routes, m.routes, route.equal) {
		return nil
	}
	previous, known := udpOf(m.routes), m.written
	m.written = false
	if err := m.install(routes); err != nil {
		return fmt.Errorf("write the rules for Services: %w", err)
	}
	m.routes = routes
	// The search reads every connection that the host tracks.
	if current := udpOf(routes); !known || !slices.EqualFunc(previous, current, route.equal) {
		if err := forgetStaleFlows(previous, current); err != nil {
			return fmt.Errorf("drop UDP flows to pods that have left their Service: %w", err)
		}
	}
	m.written = true
	return nil
}

// install puts just these routes in the kernel, or none if they would cut the host off.
func (m *Manager) install(routes []route) error {
	var clash error
	if len(routes) > 0 {
		clash = checkRange(m.config.CIDR)
	}
	if clash != nil {
		routes = nil
	}
	return errors.Join(clash, writeTable(routes, m.config.CIDR), routeRange(m.config.CIDR, len(routes) > 0))
}

// writeNames also covers each pod that is new in the store: its file may date from just before the last change.
func (m *Manager) writeNames(current names) error {
	if !slices.Equal(m.names.Load().names, current) {
		m.names.Store(&hostsFiles{names: current, byNamespace: map[string][]byte{}})
		m.hosts = map[types.UID]bool{}
	}
	if m.hosts == nil {
		return nil
	}
	var faults []error
	upToDate := map[types.UID]bool{}
	for _, pod := range m.config.Store.Pods.List("") {
		if !m.hosts[pod.UID] && m.getsNames(pod) {
			m.syncing.Beat()
			if err := m.config.RewriteHosts(pod); err != nil {
				faults = append(faults, fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, err))
				continue
			}
		}
		upToDate[pod.UID] = true
	}
	m.hosts = upToDate
	if len(current) == 0 && len(faults) == 0 {
		m.hosts = nil
	}
	return errors.Join(faults...)
}

func nameOf(service *v1.Service) types.NamespacedName {
	return types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
}
