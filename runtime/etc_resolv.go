package runtime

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
	"github.com/minilet/minilet/runtime/internal/network"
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

// AdoptSandboxes tells of the pods that an earlier process has connected, for FollowResolvConf. Call it before any is removed.
func (r *Runtime) AdoptSandboxes(pods []*v1.Pod) {
	r.resolvConfs.mu.Lock()
	defer r.resolvConfs.mu.Unlock()
	for _, pod := range pods {
		adopted := connectedPod{Pod: pod}
		for _, ip := range pod.Status.PodIPs {
			if address, err := netip.ParseAddr(ip.IP); err == nil {
				adopted.ips = append(adopted.ips, address)
			}
		}
		if len(adopted.ips) > 0 && r.sandbox(pod.UID).ready() {
			r.resolvConfs.add(adopted)
		}
	}
}

// FollowResolvConf keeps each pod's /etc/resolv.conf up to date with the host's, until ctx ends.
func (r *Runtime) FollowResolvConf(ctx context.Context) {
	err := network.WatchResolvConf(ctx, r.cfg.ResolvConf, func() {
		r.resolvConfs.mu.Lock()
		defer r.resolvConfs.mu.Unlock()
		for _, pod := range r.resolvConfs.pods {
			if err := r.writeResolvConf(pod); err != nil && !errors.Is(err, fs.ErrNotExist) {
				r.cfg.Log.Warn("A pod keeps its old DNS settings", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
			}
		}
	})
	if err != nil {
		r.cfg.Log.Error("Running pods will not follow the host's DNS settings until the agent restarts", "error", err)
	}
}

// connectResolvConf writes a pod's file now that its addresses are known, and keeps it up to date from then on.
func (r *Runtime) connectResolvConf(pod connectedPod) error {
	r.resolvConfs.mu.Lock()
	defer r.resolvConfs.mu.Unlock()
	r.resolvConfs.add(pod)
	return r.writeResolvConf(pod)
}

// writeResolvConf leaves a file that a container has written, as a VPN client does. Such a file is newer than the sandbox's
// mark of readiness, which is moved on after each write here.
func (r *Runtime) writeResolvConf(pod connectedPod) error {
	wanted, err := network.ResolvConf(pod.Pod, pod.ips, r.cfg.ResolvConf, r.clusterDNS(pod.Pod))
	if err != nil {
		return err
	}
	s := r.sandbox(pod.UID)
	path := s.path("resolv.conf")
	current, err := files.ReadTail(path, int64(len(wanted))+1)
	if err != nil {
		return err
	}
	if !bytes.Equal(current, wanted) {
		if edited, err := newerThan(path, s.path("ready")); edited || err != nil {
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
	return os.Chtimes(s.path("ready"), written.ModTime(), written.ModTime())
}

func newerThan(path, other string) (bool, error) {
	a, errA := os.Stat(path)
	b, errB := os.Stat(other)
	if err := errors.Join(errA, errB); err != nil {
		return false, err
	}
	return a.ModTime().After(b.ModTime()), nil
}
