package cluster

import (
	"encoding/json"
	"errors"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/minilet/minilet/agent/internal/durable"
	"github.com/minilet/minilet/agent/internal/node"
	"github.com/minilet/minilet/runtime/versioned"
)

const (
	networkVersion = 1
	// A cluster's CNI is often installed by a pod, in folders that need not exist before. The kubelet looks as often.
	cniRecheck = 5 * time.Second
)

// networkRecord lets pods get their addresses while the API server is away.
type networkRecord struct {
	Version int          `json:"version"`
	PodCIDR netip.Prefix `json:"podCIDR"`
}

func networkFile(stateDir string) string { return filepath.Join(folder(stateDir), "network.json") }

func (c Config) networkFile() string { return networkFile(c.StateDir) }

// HasPodCIDR reports whether the built-in bridge has been given the range of a cluster's Node.
func HasPodCIDR(stateDir string) bool { return !absent(networkFile(stateDir)) }

// NetworkReady holds the cluster's pods back until the built-in bridge has the Node's range.
func (m *Member) NetworkReady() error {
	if m.SetPodCIDR != nil && m.podCIDR.Load() == nil {
		return errors.New("the Node has no podCIDR that fits --cluster-cidr: run kube-controller-manager with --allocate-node-cidrs, or minilet with --cni-conf-dir")
	}
	return nil
}

// networkFault is why the Node is not Ready. A pod needs no such look at the user's CNI, which it reads as it is attached.
func (m *Member) networkFault() error {
	if m.CheckCNI != nil {
		return m.CheckCNI()
	}
	return m.NetworkReady()
}

// restorePodCIDR does without a record that it cannot read or use, such as another cluster's: the Node will tell.
func (m *Member) restorePodCIDR() {
	record, err := versioned.Read[networkRecord](m.networkFile(), networkVersion)
	if err == nil && record.PodCIDR.IsValid() && m.SetPodCIDR != nil && m.SetPodCIDR(record.PodCIDR) == nil {
		m.podCIDR.Store(&record.PodCIDR)
	}
}

func (m *Member) adoptPodCIDR(text string) error {
	if m.SetPodCIDR == nil || text == "" {
		return nil
	}
	cidr, err := netip.ParsePrefix(text)
	if current := m.podCIDR.Load(); err != nil || current != nil && *current == cidr {
		return err
	}
	if err := m.SetPodCIDR(cidr); err != nil {
		return err
	}
	m.evictOutside(cidr)
	content, _ := json.Marshal(networkRecord{networkVersion, cidr}) // a prefix always encodes
	if err := durable.Write(m.networkFile(), content); err != nil {
		m.Log.Warn("Cannot keep the Node's podCIDR for the next start", "error", err)
	}
	m.podCIDR.Store(&cidr)
	m.Pods.Refresh()
	return nil
}

// evictOutside is for when the bridge moves to a range, and so loses the address that was the other pods' gateway.
func (c Config) evictOutside(cidr netip.Prefix) {
	for _, pod := range c.Store.Pods.List("") {
		if ip, err := netip.ParseAddr(pod.Status.PodIP); err == nil && !pod.Spec.HostNetwork && !cidr.Contains(ip) {
			c.Node.Evict(pod.UID, node.PodCIDRChanged(cidr))
		}
	}
}
