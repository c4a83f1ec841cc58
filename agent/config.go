// Package agent wires minilet's parts into the daemon, and into the commands that work without one.
package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/minilet/minilet/agent/internal/admit"
	"github.com/minilet/minilet/agent/internal/api"
	"github.com/minilet/minilet/agent/internal/dirs"
	"github.com/minilet/minilet/agent/internal/source/directory"
	"github.com/minilet/minilet/cgroups"
)

// privateContainerd is the Config.Containerd that has the agent start and supervise a containerd of its own.
const privateContainerd = "private"

// Config is everything that can be set. Each field is a flag of `minilet run`, whose help describes it.
type Config struct {
	File string // the configuration file that was read, if any

	Manifests string
	StateDir  string
	RunDir    string
	LogDir    string
	ImageDir  string

	Containerd     string // a socket, or "private"
	Snapshotter    string
	SharedShim     bool
	OCIRuntime     string
	RuntimeClasses map[string]string

	RegistryHostsDir string
	DockerConfig     string

	RuntimeRequestTimeout time.Duration
	RegistryTimeout       time.Duration
	CNITimeout            time.Duration

	CNIConfDir  string
	CNIBinDirs  []string
	PodCIDR     netip.Prefix // not valid: chosen
	ServiceCIDR netip.Prefix // the same
	ResolvConf  string

	CgroupRoot   string
	CgroupDriver cgroups.Driver
	PodMaxPids   int64

	NodeName         string
	NodeIP           netip.Addr
	MaxPods          int64
	SystemReserved   v1.ResourceList
	ReserveHugepages map[int64]int64 // the number of pages for each size in bytes

	RestartBackoff      time.Duration
	RestartBackoffMax   time.Duration
	ShutdownGracePeriod time.Duration
	StopPodsOnExit      bool

	ContainerLogMaxSize  resource.Quantity
	ContainerLogMaxFiles int

	PodSecurity          string
	AllowedUnsafeSysctls []string
	SeccompDir           string

	Node          NodeConfig
	Report        ReportConfig
	Cluster       ClusterConfig
	MetricsListen string

	Eviction EvictionConfig

	API APIConfig

	LogLevel slog.Level
}

func (c Config) socket() string { return filepath.Join(c.RunDir, "minilet.sock") }

func (c Config) layout() dirs.Layout {
	return dirs.Layout{StateDir: c.StateDir, RunDir: c.RunDir, LogDir: c.LogDir}
}

// systemContainerd is the socket of the system's containerd, or "" with a private one.
func (c Config) systemContainerd() string {
	if c.Containerd == privateContainerd {
		return ""
	}
	return c.Containerd
}

// ownDirs are those that the settings may put inside one another.
func (c Config) ownDirs() []string { return []string{c.StateDir, c.RunDir, c.ImageDir, c.LogDir} }

// Validate names, by its flag, each setting that cannot work.
func (c Config) Validate() error {
	faults := []error{
		c.Node.validate(), c.Eviction.validate(), c.Report.Validate(), c.Cluster.validate(), c.validateServiceCIDR(), c.validateLayout(),
		api.ValidateListen("api-listen", c.API.Listen, 6443), api.ValidateListen("metrics-listen", c.MetricsListen, 10249),
	}
	if err := cgroups.ValidateRoot(c.CgroupRoot); err != nil {
		faults = append(faults, fmt.Errorf("cgroup-root: %w", err))
	}
	require := func(ok bool, flag, rule string) {
		if !ok {
			faults = append(faults, fmt.Errorf("%s: %s", flag, rule))
		}
	}
	nameFaults := validation.IsDNS1123Subdomain(c.NodeName)
	require(len(nameFaults) == 0, "node-name", strings.Join(nameFaults, "; "))
	require(c.Containerd == privateContainerd || filepath.IsAbs(c.Containerd), "containerd", `must be the absolute path of a socket, or "private"`)
	require(c.CgroupDriver == cgroups.Cgroupfs || c.CgroupDriver == cgroups.Systemd, "cgroup-driver", "must be cgroupfs or systemd")
	require(slices.Contains([]string{"privileged", "baseline", "restricted"}, c.PodSecurity), "pod-security", "must be privileged, baseline or restricted")
	require(c.MaxPods > 0, "max-pods", "must be at least 1")
	require(c.PodMaxPids > 0 || c.PodMaxPids == -1, "pod-max-pids", "must be at least 1, or -1 for no limit")
	require(c.RuntimeRequestTimeout >= time.Second, "runtime-request-timeout", "must be at least 1s")
	require(c.RegistryTimeout >= time.Second, "registry-timeout", "must be at least 1s")
	require(c.CNITimeout >= time.Second, "cni-timeout", "must be at least 1s")
	require(c.RestartBackoff > 0, "restart-backoff", "must be positive")
	require(c.RestartBackoffMax > 0, "restart-backoff-max", "must be positive")
	require(c.ShutdownGracePeriod >= 0, "shutdown-grace-period", "must not be negative")
	require(c.ContainerLogMaxSize.Value() >= 64<<10, "container-log-max-size", "must be at least 64Ki")
	require(c.ContainerLogMaxFiles >= 2, "container-log-max-files", "must be at least 2")
	for name := range c.SystemReserved {
		reservable := []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage, "pid"}
		require(slices.Contains(reservable, name), "system-reserved", fmt.Sprintf("%q is not cpu, memory, ephemeral-storage or pid", name))
	}
	for _, dir := range []struct{ flag, path string }{
		{"manifests", c.Manifests}, {"state-dir", c.StateDir}, {"run-dir", c.RunDir}, {"log-dir", c.LogDir}, {"image-dir", c.ImageDir},
	} {
		require(filepath.IsAbs(dir.path) && filepath.Clean(dir.path) != "/", dir.flag, "must be the absolute path of a directory other than /")
	}
	return errors.Join(faults...)
}

func (c Config) validateLayout() error {
	switch {
	case dirs.Within(c.StateDir, c.Manifests) || dirs.Within(c.RunDir, c.Manifests):
		return errors.New("manifests: must lie outside state-dir and run-dir, in which minilet deletes things")
	case c.readForManifests(c.StateDir) || c.readForManifests(c.RunDir):
		return errors.New("manifests: must not hold state-dir or run-dir, or what a pod writes to its volumes would be run")
	case c.StateDir == c.RunDir:
		return errors.New("run-dir: must differ from state-dir")
	default:
		return nil
	}
}

// readForManifests reports whether dir lies in the manifest directory, with no hidden folder on the way.
func (c Config) readForManifests(dir string) bool {
	relative, _ := filepath.Rel(c.Manifests, dir)
	return dirs.Within(c.Manifests, dir) && !strings.Contains("/"+relative, "/.")
}

func (c Config) manifestOptions() directory.Options { return directory.Options{Policy: c.policy()} }

func (c Config) policy() admit.Policy {
	return admit.Policy{
		PodSecurity:          c.PodSecurity,
		RuntimeClasses:       slices.Sorted(maps.Keys(c.RuntimeClasses)),
		AllowedUnsafeSysctls: c.AllowedUnsafeSysctls,
	}
}
