// Package runtime runs the containers of pods on containerd 1.6 and later: it owns sandboxes, containers, tasks
// and exec, and ties each to its network and its logs. Images are in package images, and specs in ocispec.
//
// It decides nothing: the caller says what to create, start and stop. containerd and the kernel are the
// only record of what exists, so the agent or containerd may be killed during any call, and repeating
// the call completes it. A run's own code is never started twice.
package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/errdefs"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/cgroups"
	"github.com/minilet/minilet/runtime/images"
	"github.com/minilet/minilet/runtime/internal/files"
	"github.com/minilet/minilet/runtime/internal/network"
	"github.com/minilet/minilet/runtime/internal/rpc"
	"github.com/minilet/minilet/runtime/ocispec"
)

// Config says where containerd is and where the runtime keeps its files.
type Config struct {
	Address     string // containerd's socket
	Snapshotter string // "": overlayfs

	StateDir    string // survives a reboot
	RunDir      string // does not
	LogDir      string
	LogMaxSize  int64
	LogMaxFiles int
	// LogTrouble, if set, is told in place of Log that lines of a pod's logs may be lost, at most once a minute for each run.
	LogTrouble func(pod v1.ObjectReference, cause error)

	CNIConfDir    string // "": the built-in bridge on PodCIDR
	CNIBinDirs    []string
	PodCIDR       netip.Prefix
	ClusterDomain string // ends the full name of a pod with a subdomain; "": cluster.local
	ResolvConf    string // "": the host's, or systemd-resolved's upstream file
	// ClusterDNS, if set, gives the servers of ClusterDomain for a pod with a ClusterFirst policy. With none it gets the host's.
	ClusterDNS func(*v1.Pod) []string
	// ExtraHosts, if set, gives more lines for a pod's /etc/hosts. Call RewriteHosts when they have changed.
	ExtraHosts func(*v1.Pod) []byte

	SharedShim     bool              // one shim for all pods, not one for each
	OCIRuntime     string            // "": runc
	RuntimeClasses map[string]string // runtimeClassName to OCI runtime binary

	RegistryHostsDir string // containerd's hosts.toml tree
	DockerConfig     string // Docker's config.json
	SeccompDir       string // holds the Localhost seccomp profiles

	// A zero timeout is the default.
	RequestTimeout  time.Duration // for one call to containerd
	CNITimeout      time.Duration // for one run of the CNI plugins
	RegistryTimeout time.Duration // for a registry's silence

	Cgroups *cgroups.Tree
	Log     *slog.Logger
}

// Runtime is a connection to containerd. Its methods are safe for concurrent use.
type Runtime struct {
	// Images shares the connection, and is closed and purged with the Runtime.
	Images *images.Store

	cfg     Config
	client  *containerd.Client
	logs    *keptLogs
	network *network.Network

	host       ocispec.Host
	accounts   accountCache
	turns      turns
	sharedShim *gate      // orders the calls to the one shim, with SharedShim
	podLocks   sync.Map   // types.UID to *podLocks
	hostsLock  sync.Mutex // so that the last write of an /etc/hosts has the latest lines

	resolvConfs resolvConfs
}

// Open resumes the copying of logs and returns without waiting for containerd. While containerd is
// down, calls fail and say so; the connection comes back by itself.
func Open(cfg Config) (*Runtime, error) {
	if cfg.Snapshotter == "" {
		cfg.Snapshotter = "overlayfs"
	}
	if cfg.Log == nil {
		cfg.Log = slog.Default()
	}
	cfg.RequestTimeout = cmp.Or(cfg.RequestTimeout, rpc.DefaultTimeout)
	host, err := ocispec.DetectHost()
	if err != nil {
		return nil, err
	}
	r := &Runtime{cfg: cfg, host: host, turns: newTurns(), sharedShim: newGate(shimSlots)}
	if err := r.prepareFolders(); err != nil {
		return nil, fmt.Errorf("prepare %s: %w", cfg.RunDir, err)
	}
	r.network, err = network.Open(network.Config{
		StateDir: cfg.StateDir, ConfDir: cfg.CNIConfDir, BinDirs: cfg.CNIBinDirs, PodCIDR: cfg.PodCIDR, Timeout: cfg.CNITimeout, Log: cfg.Log,
	})
	if err != nil {
		return nil, err
	}
	if r.client, err = rpc.Connect(cfg.Address, cfg.RequestTimeout); err != nil {
		return nil, err
	}
	if r.logs, err = openLogs(cfg.logsConfig()); err != nil {
		return nil, errors.Join(err, r.client.Close())
	}
	r.Images = images.New(r.client, images.Config{
		Snapshotter: cfg.Snapshotter, StateDir: cfg.StateDir,
		HostsDir: cfg.RegistryHostsDir, DockerConfig: cfg.DockerConfig, RegistryTimeout: cfg.RegistryTimeout, Log: cfg.Log,
	})
	r.endOrphanedExecs()
	return r, nil
}

func (r *Runtime) prepareFolders() error {
	if err := os.MkdirAll(r.sandboxRoot(), 0o700); err != nil {
		return err
	}
	if err := mount.SetTempMountLocation(r.imageMountRoot()); err != nil {
		return err
	}
	// An agent that was killed while it looked into an image has left that image mounted.
	failures, err := mount.CleanupTempMounts(unix.MNT_DETACH)
	points, _ := os.ReadDir(r.imageMountRoot()) // it has just been made
	for _, point := range points {
		failures = append(failures, files.RemoveIfPresent(filepath.Join(r.imageMountRoot(), point.Name())))
	}
	return errors.Join(append(failures, err)...)
}

// Version returns containerd's version, and so tells whether it answers.
func (r *Runtime) Version(ctx context.Context) (string, error) {
	version, err := r.client.Version(ctx)
	if err != nil {
		return "", fmt.Errorf("ask for containerd's version: %w", err)
	}
	return version.Version, nil
}

// Purge removes every trace: containers, sandboxes, images, the network and logs.
func (r *Runtime) Purge(ctx context.Context) error {
	pods, err := r.Sandboxes(ctx)
	if err != nil {
		return err
	}
	var removals errgroup.Group
	for _, uid := range pods {
		removals.Go(func() error { return r.RemoveSandbox(ctx, uid) })
	}
	if err := removals.Wait(); err != nil {
		return err
	}
	return errors.Join(
		r.Images.Purge(ctx), r.dropNamespace(ctx), r.network.Purge(ctx), r.logs.Purge(),
		os.RemoveAll(r.ociRoot()), files.RemoveIfPresent(r.sandboxRoot()), files.RemoveIfPresent(r.imageMountRoot()),
	)
}

// dropNamespace leaves one in which somebody else keeps things.
func (r *Runtime) dropNamespace(ctx context.Context) error {
	err := r.client.NamespaceService().Delete(ctx, rpc.Namespace)
	if rpc.IgnoreNotFound(err) != nil && !errdefs.IsFailedPrecondition(err) {
		return fmt.Errorf("delete containerd's namespace %s: %w", rpc.Namespace, err)
	}
	return nil
}

// Close lets go of containerd and of the logs. Pods run on.
func (r *Runtime) Close() error {
	r.network.Close()
	r.Images.Close()
	return errors.Join(r.logs.Close(), r.client.Close())
}

func (r *Runtime) sandboxRoot() string    { return filepath.Join(r.cfg.RunDir, "sandboxes") }
func (r *Runtime) imageMountRoot() string { return filepath.Join(r.cfg.RunDir, "image-mounts") }
func (r *Runtime) ociRoot() string        { return filepath.Join(r.cfg.RunDir, "oci") }
