package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/minilet/minilet/agent/internal/dirs"
	"github.com/minilet/minilet/agent/internal/writable"
	"github.com/minilet/minilet/cgroups"
)

// severity is how much a finding matters.
type severity string

// With a warning pods run, but something is missing or could not be checked. With a fault they do not.
const (
	healthy severity = "ok"
	warning severity = "warn"
	fault   severity = "FAULT"
)

const mendDisk = "look for disk errors in dmesg, check the file system with fsck, and mount it read-write"

// finding is the outcome of one check of the host.
type finding struct {
	severity severity
	subject  string
	detail   string
	fix      string // empty when all is well
}

// diagnose judges the facts, and looks at nothing else.
func diagnose(c Config, f hostFacts) []finding {
	findings := []finding{checkConfig(c), checkContainerd(f)}
	for _, p := range f.programs {
		findings = append(findings, checkProgram(p))
	}
	findings = append(findings, checkCNI(c, f), checkFirewall(c, f.firewalls, f.firewallErr), checkCgroups(c, f), checkHugepages(c, f), checkSwap(f))
	findings = append(findings, checkRanges(c)...)
	findings = append(findings, checkResolvers(c, f.resolvers, f.resolversErr), checkNetworkPolicy(c, f.bridgeNetfilterErr))
	for _, d := range f.directories {
		findings = append(findings, checkDirectory(d))
	}
	if c.MissingState != nil {
		findings = append(findings, finding{fault, "state", c.MissingState.Error(), "bring the state back, or run 'minilet reset' if it is lost"})
	}
	return findings
}

func checkConfig(c Config) finding {
	if c.Invalid != nil {
		return finding{fault, "config", c.Invalid.Error(), "correct the setting; see 'minilet run --help'"}
	}
	if c.File == "" {
		return finding{healthy, "config", "no file was read", ""}
	}
	return finding{healthy, "config", c.File, ""}
}

func checkContainerd(f hostFacts) finding {
	const subject = "containerd"
	switch {
	case errors.Is(f.containerdErr, fs.ErrPermission):
		return finding{warning, subject, "not checked: " + f.containerdErr.Error(), "run as root"}
	case f.containerdErr != nil:
		return finding{fault, subject, f.containerdErr.Error(), "install containerd and start it (systemctl enable --now containerd), or set --containerd"}
	case f.imageStoreErr != nil:
		return finding{fault, subject, f.imageStoreErr.Error(), mendDisk}
	}
	v, err := utilversion.ParseGeneric(f.containerdVersion)
	switch {
	case err != nil:
		return finding{warning, subject, fmt.Sprintf("unknown version %q", f.containerdVersion), "make sure that it is 1.6 or later"}
	case v.LessThan(utilversion.MajorMinor(1, 6)):
		return finding{fault, subject, f.containerdVersion + " is too old", "upgrade to containerd 1.6 or later"}
	}
	return finding{healthy, subject, f.containerdVersion, ""}
}

func checkProgram(p program) finding {
	if p.path == "" {
		return finding{p.ifMissing, p.role, p.name + " was not found", "install " + p.provider}
	}
	return finding{healthy, p.role, p.path, ""}
}

func checkCNI(c Config, f hostFacts) finding {
	switch {
	case errors.Is(f.cniErr, fs.ErrPermission):
		return finding{warning, "cni", "not checked: " + f.cniErr.Error(), "run as root"}
	case f.cniErr != nil:
		return finding{fault, "cni", f.cniErr.Error(), "put a valid network in --cni-conf-dir, or unset it to use the built-in bridge"}
	case len(f.missingPlugins) > 0:
		detail := fmt.Sprintf("no plugin %s in %s", strings.Join(f.missingPlugins, ", "), strings.Join(c.CNIBinDirs, ", "))
		return finding{fault, "cni", detail, "install containernetworking-plugins, or set --cni-bin-dirs"}
	}
	return finding{healthy, "cni", f.network, ""}
}

func checkCgroups(c Config, f hostFacts) finding {
	const subject = "cgroups"
	if c.CgroupDriver == cgroups.Systemd && !f.systemd {
		return finding{fault, subject, "the driver is systemd, which is not this host's init", "set --cgroup-driver=cgroupfs"}
	}
	missing := slices.DeleteFunc([]string{"cpu", "memory", "pids"}, func(name string) bool { return slices.Contains(f.controllers, name) })
	if len(missing) > 0 {
		return finding{fault, subject, fmt.Sprintf("v%d lacks %s", f.cgroupVersion, strings.Join(missing, ", ")),
			fmt.Sprintf("boot with cgroup_enable=%s; in a container, delegate the controller to it", missing[0])}
	}
	return finding{healthy, subject, fmt.Sprintf("v%d with cpu, memory and pids; %s driver", f.cgroupVersion, c.CgroupDriver), ""}
}

func checkHugepages(c Config, f hostFacts) finding {
	const subject = "hugepages"
	if f.poolsErr != nil {
		return finding{warning, subject, "not checked: " + f.poolsErr.Error(), "mount /sys"}
	}
	var sizes []int64
	var pools []string
	for _, pool := range f.pools {
		sizes = append(sizes, pool.PageSize)
		if pool.Total > 0 {
			pools = append(pools, fmt.Sprintf("%s: %d of %d free", binarySize(pool.PageSize), pool.Free, pool.Total))
		}
	}
	for _, size := range slices.Sorted(maps.Keys(c.ReserveHugepages)) {
		if !slices.Contains(sizes, size) {
			return finding{fault, subject, "this host has no pages of " + binarySize(size), "take that size out of --reserve-hugepages"}
		}
	}
	switch {
	case len(pools) == 0:
		return finding{healthy, subject, "none reserved", ""}
	case !slices.Contains(f.controllers, "hugetlb"):
		return finding{warning, subject, "no hugetlb controller, so limits are not enforced", "use a kernel with CONFIG_CGROUP_HUGETLB, and mount the controller"}
	}
	return finding{healthy, subject, strings.Join(pools, ", "), ""}
}

func checkSwap(f hostFacts) finding {
	switch {
	case f.swapBytes == 0:
		return finding{healthy, "swap", "off", ""}
	case f.swapAccounted:
		return finding{healthy, "swap", binarySize(f.swapBytes) + ", and cgroups can limit its use", ""}
	}
	return finding{warning, "swap", "on but not accounted, so pods can swap past their memory limits", "boot with swapaccount=1, or turn swap off"}
}

func checkDirectory(d directory) finding {
	switch {
	case errors.Is(d.err, fs.ErrNotExist):
		return finding{healthy, d.flag, d.path + " does not exist yet", ""}
	case errors.Is(d.err, fs.ErrPermission):
		return finding{warning, d.flag, "not checked: " + d.err.Error(), "run as root"}
	case errors.Is(d.err, writable.ErrUnwritable):
		return finding{fault, d.flag, d.err.Error(), mendDisk}
	case errors.Is(d.err, dirs.ErrForeign):
		return finding{fault, d.flag, d.err.Error(), "set --" + d.flag + " to a directory that minilet can have to itself"}
	case d.err != nil:
		return finding{fault, d.flag, d.err.Error(), "set --" + d.flag + " to a directory"}
	case !d.mode.IsDir():
		return finding{fault, d.flag, d.path + " is not a directory", "move it away, or set --" + d.flag}
	case d.mode.Perm()&0o002 != 0:
		return finding{fault, d.flag, d.path + " is writable by everyone", "run chmod o-w on it"}
	}
	return finding{healthy, d.flag, d.path, ""}
}
