package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/node"
)

const networkVersion = 1

// networkRecord lets pods get their addresses while the API server is away.
type networkRecord struct {
	Version int          `json:"version"`
	PodCIDR netip.Prefix `json:"podCIDR"`
}

func (m *Member) networkFile() string { return filepath.Join(folder(m.StateDir), "network.json") }

// NetworkReady holds the cluster's pods back until the built-in bridge has the Node's range.
func (m *Member) NetworkReady() error {
	if m.SetPodCIDR != nil && m.podCIDR.Load() == nil {
		return errors.New("the Node has no podCIDR: run kube-controller-manager with --allocate-node-cidrs, or minilet with --cni-conf-dir")
	}
	return nil
}

// restorePodCIDR does without a record that it cannot read: the Node has the same.
func (m *Member) restorePodCIDR() error {
	var record networkRecord
	content, _ := os.ReadFile(m.networkFile())
	if usable := json.Unmarshal(content, &record) == nil && record.Version == networkVersion; !usable || m.SetPodCIDR == nil {
		return nil
	}
	m.podCIDR.Store(&record.PodCIDR)
	return m.SetPodCIDR(record.PodCIDR)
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
	// The bridge is about to lose the address that was their gateway.
	for _, pod := range m.Store.Pods.List("") {
		if ip, err := netip.ParseAddr(pod.Status.PodIP); err == nil && !pod.Spec.HostNetwork && !cidr.Contains(ip) {
			m.Node.Evict(pod.UID, node.Eviction{Reason: "PodCIDRChanged", Message: fmt.Sprintf("The cluster has given the node's pods the range %s.", cidr)})
		}
	}
	content, _ := json.Marshal(networkRecord{networkVersion, cidr}) // a prefix always encodes
	if err := writePrivate(m.networkFile(), content); err != nil {
		m.Log.Warn("Cannot keep the Node's podCIDR for the next start", "error", err)
	}
	m.podCIDR.Store(&cidr)
	m.Pods.Refresh()
	return nil
}

// DNS is the cluster's name service.
type DNS struct {
	Servers []string
	Domain  string
}

// applyTo spells out the ClusterFirst policies as the dnsConfig that they stand for. The pod's own comes on top.
func (d DNS) applyTo(spec *v1.PodSpec, namespace string) {
	wanted := spec.DNSPolicy == v1.DNSClusterFirstWithHostNet || spec.DNSPolicy == v1.DNSClusterFirst && !spec.HostNetwork
	if !wanted || len(d.Servers) == 0 {
		return
	}
	var own v1.PodDNSConfig
	if spec.DNSConfig != nil {
		own = *spec.DNSConfig
	}
	spec.DNSPolicy, spec.DNSConfig = v1.DNSNone, &v1.PodDNSConfig{
		Nameservers: slices.Concat(d.Servers, own.Nameservers),
		Searches:    append([]string{namespace + ".svc." + d.Domain, "svc." + d.Domain, d.Domain}, own.Searches...),
		Options:     append([]v1.PodDNSConfigOption{{Name: "ndots", Value: new("5")}}, own.Options...),
	}
}
