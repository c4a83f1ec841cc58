package runtime

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/containerd/v2/core/mount"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/internal/failure"
	"github.com/minilet/minilet/runtime/internal/files"
	"github.com/minilet/minilet/runtime/internal/network"
)

// A sandbox is the folder that holds what the containers of one pod share:
//
//	net, uts, ipc                 pinned namespaces
//	shm                           /dev/shm
//	hostname, hosts, resolv.conf  for /etc
//	hosts.own                     see ownHostsFile
//	ready                         exists once all of the above do; for its time, see writeResolvConf
//	runs/CONTAINER/ATTEMPT        see runDir
//
// It is a small tmpfs of its own. Containers can write to some of these files, and so cannot fill
// /run through them; one unmount removes everything; and a reboot leaves nothing half true.
type sandbox string

const (
	sandboxOptions = "mode=0700,size=16m"
	shmOptions     = "mode=1777,size=64m"
)

func (r *Runtime) sandbox(uid types.UID) sandbox {
	return sandbox(filepath.Join(r.sandboxRoot(), string(uid)))
}

func (s sandbox) path(name string) string { return filepath.Join(string(s), name) }

func (s sandbox) ready() bool { return files.Exists(s.path("ready")) }

// CreateSandbox makes the pod's namespaces, /dev/shm and files for /etc, unless they exist.
// ctx bounds only the wait for its turn.
func (r *Runtime) CreateSandbox(ctx context.Context, pod *v1.Pod) error {
	s := r.sandbox(pod.UID)
	if s.ready() {
		return nil
	}
	leave, err := r.turns.awaitSandbox(ctx)
	if err != nil {
		return err
	}
	defer leave()

	hostname, err := r.podHostname(pod)
	if err != nil {
		return failure.Classify(ErrConfig, err)
	}
	hosts, err := network.Hosts(pod, r.cfg.ClusterDomain, nil)
	if err != nil {
		return err
	}
	resolvConf, err := network.ResolvConf(pod, nil, r.cfg.ResolvConf, r.clusterDNS(pod))
	if err != nil {
		return err
	}
	etc := map[string][]byte{"hostname": []byte(hostname + "\n"), "hosts": hosts, "resolv.conf": resolvConf}
	if err := s.build(pod, hostname, etc); err != nil {
		return fmt.Errorf("make the sandbox %s: %w", s, err)
	}
	return nil
}

func (s sandbox) build(pod *v1.Pod, hostname string, etc map[string][]byte) error {
	if err := s.remove(); err != nil {
		return err
	}
	if err := mountTmpfs(string(s), sandboxOptions); err != nil {
		return err
	}
	if !pod.Spec.HostIPC {
		if err := mountTmpfs(s.path("shm"), shmOptions); err != nil {
			return err
		}
	}
	if err := s.pinNamespaces(ownNamespaces(pod), hostname); err != nil {
		return err
	}
	for name, content := range etc {
		if err := writeInPlace(s.path(name), content, 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(s.path("ready"), nil, 0o600)
}

// remove detaches the sandbox with all that is mounted in it, however busy.
func (s sandbox) remove() error {
	if err := mount.UnmountAll(string(s), unix.MNT_DETACH); err != nil {
		return err
	}
	return files.RemoveIfPresent(string(s))
}

// ConnectSandbox gives the pod its addresses and its sysctls. It may run while the first
// container is being created, but must end before that is started. A pod on the host's network
// gets no address.
func (r *Runtime) ConnectSandbox(ctx context.Context, pod *v1.Pod) ([]netip.Addr, error) {
	s := r.sandbox(pod.UID)
	var ips []netip.Addr
	if !pod.Spec.HostNetwork {
		var err error
		if ips, err = r.attach(ctx, pod); err != nil {
			return nil, err
		}
	}
	if err := s.applySysctls(pod); err != nil {
		return nil, err
	}
	if err := r.connectResolvConf(connectedPod{pod, ips}); err != nil {
		return nil, err
	}
	hosts, err := network.Hosts(pod, r.cfg.ClusterDomain, ips)
	if err != nil {
		return nil, err
	}
	if err := writeInPlace(s.path(ownHostsFile), hosts, 0o600); err != nil {
		return nil, fmt.Errorf("write the pod's /etc/hosts: %w", err)
	}
	return ips, r.RewriteHosts(pod)
}

func (r *Runtime) attach(ctx context.Context, pod *v1.Pod) ([]netip.Addr, error) {
	s := r.sandbox(pod.UID)
	if r.network.IPv4Only() {
		defer s.withholdLinkLocal()()
	}
	return r.network.Attach(ctx, pod, s.path(netNamespace.file))
}

// KeepNetwork restores the built-in bridge's NAT whenever a firewall's reload has removed it, until ctx ends.
func (r *Runtime) KeepNetwork(ctx context.Context) { r.network.KeepRules(ctx) }

// RemoveSandbox kills and removes all of a pod's containers, and frees its addresses and
// namespaces. Its logs stay.
func (r *Runtime) RemoveSandbox(ctx context.Context, uid types.UID) error {
	leave, err := r.turns.removals.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()

	records, err := r.client.ContainerService().List(ctx, fmt.Sprintf("labels.%q==%q", labelPodUID, uid))
	if err != nil {
		return fmt.Errorf("list the pod's containers: %w", err)
	}
	var removals errgroup.Group
	for _, record := range records {
		removals.Go(func() error { return r.discard(ctx, record.ID) })
	}
	if err := removals.Wait(); err != nil {
		return err
	}
	// A pod that has filled the disk must still be removable.
	if err := r.logs.FinishPod(uid); err != nil {
		r.cfg.Log.Warn("The last lines of a pod's logs may be missing", "uid", uid, "error", err)
	}
	s := r.sandbox(uid)
	if err := r.network.Detach(ctx, uid, s.path(netNamespace.file)); err != nil {
		return err
	}
	r.resolvConfs.forget(uid)
	if err := s.remove(); err != nil {
		return fmt.Errorf("remove the sandbox %s: %w", s, err)
	}
	r.podLocks.Delete(uid)
	return nil
}

// Sandboxes lists every pod that has a container, a sandbox or an address.
func (r *Runtime) Sandboxes(ctx context.Context) ([]types.UID, error) {
	pods, err := r.network.Pods()
	if err != nil {
		return nil, err
	}
	records, err := r.client.ContainerService().List(ctx, fmt.Sprintf("labels.%q", labelPodUID))
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	for _, record := range records {
		pods = append(pods, types.UID(record.Labels[labelPodUID]))
	}
	folders, err := os.ReadDir(r.sandboxRoot())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, folder := range folders {
		pods = append(pods, types.UID(folder.Name()))
	}
	slices.Sort(pods)
	return slices.Compact(pods), nil
}

func (r *Runtime) podHostname(pod *v1.Pod) (string, error) {
	return network.Hostname(pod, r.cfg.ClusterDomain)
}

func mountTmpfs(dir, options string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options); err != nil {
		return &fs.PathError{Op: "mount a tmpfs on", Path: dir, Err: err}
	}
	return nil
}

// writeInPlace keeps the file's inode, which containers have mounted, and never shows it empty.
// The mode holds whatever the umask.
func writeInPlace(path string, content []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Truncate(int64(len(content))), file.Chmod(mode), file.Close())
}
