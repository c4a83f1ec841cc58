package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/internal/files"
	"github.com/minilet/minilet/runtime/network"
)

// resolvConfs is what the pods' /etc/resolv.conf files are made from, beside the host's.
type resolvConfs struct {
	mu   sync.Mutex // held across a write, so that the last has the latest servers
	pods map[types.UID]connectedPod
}

type connectedPod struct {
	*v1.Pod
	ips []netip.Addr
}

func (c *resolvConfs) add(pod connectedPod) {
	if c.pods == nil {
		c.pods = map[types.UID]connectedPod{}
	}
	c.pods[pod.UID] = pod
}

func (c *resolvConfs) forget(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pods, uid)
}

// Adopt has FollowResolvConf cover the pods that an earlier agent has connected. Call it before any is removed.
func (m *Manager) Adopt(pods []*v1.Pod) {
	m.resolvConfs.mu.Lock()
	defer m.resolvConfs.mu.Unlock()
	for _, pod := range pods {
		adopted := connectedPod{Pod: pod}
		for _, ip := range pod.Status.PodIPs {
			if address, err := netip.ParseAddr(ip.IP); err == nil {
				adopted.ips = append(adopted.ips, address)
			}
		}
		if len(adopted.ips) > 0 && m.dir(pod.UID).Ready() {
			m.resolvConfs.add(adopted)
		}
	}
}

// FollowResolvConf keeps each pod's /etc/resolv.conf up to date with the host's, until ctx ends.
func (m *Manager) FollowResolvConf(ctx context.Context) {
	err := network.WatchResolvConf(ctx, m.cfg.ResolvConf, func() {
		m.resolvConfs.mu.Lock()
		defer m.resolvConfs.mu.Unlock()
		for _, pod := range m.resolvConfs.pods {
			if err := m.writeResolvConf(pod); err != nil && !errors.Is(err, fs.ErrNotExist) {
				m.cfg.Log.Warn("A pod keeps its old DNS settings", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
			}
		}
	})
	if err != nil {
		m.cfg.Log.Error("Running pods will not follow the host's DNS settings until the agent restarts", "error", err)
	}
}

// connectResolvConf writes a pod's file now that its addresses are known, and keeps it up to date from then on.
func (m *Manager) connectResolvConf(pod connectedPod) error {
	m.resolvConfs.mu.Lock()
	defer m.resolvConfs.mu.Unlock()
	m.resolvConfs.add(pod)
	return m.writeResolvConf(pod)
}

// writeResolvConf leaves a file that a container has written, as a VPN client does. Such a file is newer than the sandbox's
// mark of readiness, which is moved on after each write here.
func (m *Manager) writeResolvConf(pod connectedPod) error {
	wanted, err := network.ResolvConf(pod.Pod, pod.ips, m.cfg.ResolvConf, m.clusterDNS(pod.Pod))
	if err != nil {
		return err
	}
	d := m.dir(pod.UID)
	path := d.Path("resolv.conf")
	current, err := files.ReadTail(path, int64(len(wanted))+1)
	if err != nil {
		return err
	}
	if !bytes.Equal(current, wanted) {
		if edited, err := newerThan(path, d.Path("ready")); edited || err != nil {
			return err
		}
		if err := overwriteLines(path, wanted); err != nil {
			return fmt.Errorf("write the pod's /etc/resolv.conf: %w", err)
		}
	}
	written, err := os.Stat(path)
	if err != nil {
		return err
	}
	return os.Chtimes(d.Path("ready"), written.ModTime(), written.ModTime())
}

func newerThan(path, other string) (bool, error) {
	a, errA := os.Stat(path)
	b, errB := os.Stat(other)
	if err := errors.Join(errA, errB); err != nil {
		return false, err
	}
	return a.ModTime().After(b.ModTime()), nil
}

func (m *Manager) clusterDNS(pod *v1.Pod) network.ClusterDNS {
	if m.cfg.ClusterDNS == nil {
		return network.ClusterDNS{}
	}
	return network.ClusterDNS{Servers: m.cfg.ClusterDNS(pod), Domain: m.cfg.ClusterDomain}
}
