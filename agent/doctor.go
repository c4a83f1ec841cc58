package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/minilet/minilet/cgroups"
)

// Severity is how much a Finding matters.
type Severity string

// With a Warning pods run, but something is missing or could not be checked. With a Fault they do not.
const (
	OK      Severity = "ok"
	Warning Severity = "warn"
	Fault   Severity = "FAULT"
)

// Finding is the outcome of one check of the host.
type Finding struct {
	Severity Severity
	Subject  string
	Detail   string
	Fix      string // empty when all is well
}

// diagnose judges the facts, and looks at nothing else.
func diagnose(c Config, f hostFacts) []Finding {
	findings := []Finding{checkConfig(c, f), checkContainerd(f)}
	for _, p := range f.programs {
		findings = append(findings, checkProgram(p))
	}
	findings = append(findings, checkCNI(c, f), checkFirewall(c, f.firewalls, f.firewallErr), checkCgroups(c, f), checkHugepages(c, f), checkSwap(f))
	for _, d := range f.directories {
		findings = append(findings, checkDirectory(d))
	}
	return findings
}

func checkConfig(c Config, f hostFacts) Finding {
	if f.configErr != nil {
		return Finding{Fault, "config", f.configErr.Error(), "correct the setting; see 'minilet run --help'"}
	}
	if c.File == "" {
		return Finding{OK, "config", "no file was read", ""}
	}
	return Finding{OK, "config", c.File, ""}
}

func checkContainerd(f hostFacts) Finding {
	const subject = "containerd"
	switch {
	case errors.Is(f.containerdErr, fs.ErrPermission):
		return Finding{Warning, subject, "not checked: " + f.containerdErr.Error(), "run as root"}
	case f.containerdErr != nil:
		return Finding{Fault, subject, f.containerdErr.Error(), "install containerd and start it (systemctl enable --now containerd), or set --containerd"}
	}
	v, err := utilversion.ParseGeneric(f.containerdVersion)
	switch {
	case err != nil:
		return Finding{Warning, subject, fmt.Sprintf("unknown version %q", f.containerdVersion), "make sure that it is 1.6 or later"}
	case v.LessThan(utilversion.MajorMinor(1, 6)):
		return Finding{Fault, subject, f.containerdVersion + " is too old", "upgrade to containerd 1.6 or later"}
	}
	return Finding{OK, subject, f.containerdVersion, ""}
}

func checkProgram(p program) Finding {
	if p.path == "" {
		return Finding{p.ifMissing, p.role, p.name + " was not found", "install " + p.provider}
	}
	return Finding{OK, p.role, p.path, ""}
}

func checkCNI(c Config, f hostFacts) Finding {
	switch {
	case errors.Is(f.cniErr, fs.ErrPermission):
		return Finding{Warning, "cni", "not checked: " + f.cniErr.Error(), "run as root"}
	case f.cniErr != nil:
		return Finding{Fault, "cni", f.cniErr.Error(), "put a valid network in --cni-conf-dir, or unset it to use the built-in bridge"}
	case len(f.missingPlugins) > 0:
		detail := fmt.Sprintf("no plugin %s in %s", strings.Join(f.missingPlugins, ", "), strings.Join(c.CNIBinDirs, ", "))
		return Finding{Fault, "cni", detail, "install containernetworking-plugins, or set --cni-bin-dirs"}
	}
	return Finding{OK, "cni", f.network, ""}
}

func checkCgroups(c Config, f hostFacts) Finding {
	const subject = "cgroups"
	if c.CgroupDriver == cgroups.Systemd && !f.systemd {
		return Finding{Fault, subject, "the driver is systemd, which is not this host's init", "set --cgroup-driver=cgroupfs"}
	}
	missing := slices.DeleteFunc([]string{"cpu", "memory", "pids"}, func(name string) bool { return slices.Contains(f.controllers, name) })
	if len(missing) > 0 {
		return Finding{Fault, subject, fmt.Sprintf("v%d lacks %s", f.cgroupVersion, strings.Join(missing, ", ")),
			fmt.Sprintf("boot with cgroup_enable=%s; in a container, delegate the controller to it", missing[0])}
	}
	return Finding{OK, subject, fmt.Sprintf("v%d with cpu, memory and pids; %s driver", f.cgroupVersion, c.CgroupDriver), ""}
}

func checkHugepages(c Config, f hostFacts) Finding {
	const subject = "hugepages"
	if f.poolsErr != nil {
		return Finding{Warning, subject, "not checked: " + f.poolsErr.Error(), "mount /sys"}
	}
	var sizes []int64
	var pools []string
	for _, pool := range f.pools {
		sizes = append(sizes, pool.PageSize)
		if pool.Total > 0 {
			pools = append(pools, fmt.Sprintf("%s: %d of %d free", binarySize(pool.PageSize), pool.Free, pool.Total))
		}
	}
	for size := range c.ReserveHugepages {
		if !slices.Contains(sizes, size) {
			return Finding{Fault, subject, "this host has no pages of " + binarySize(size), "take that size out of --reserve-hugepages"}
		}
	}
	switch {
	case len(pools) == 0:
		return Finding{OK, subject, "none reserved", ""}
	case !slices.Contains(f.controllers, "hugetlb"):
		return Finding{Warning, subject, "no hugetlb controller, so limits are not enforced", "use a kernel with CONFIG_CGROUP_HUGETLB, and mount the controller"}
	}
	return Finding{OK, subject, strings.Join(pools, ", "), ""}
}

func checkSwap(f hostFacts) Finding {
	switch {
	case f.swapBytes == 0:
		return Finding{OK, "swap", "off", ""}
	case f.swapAccounted:
		return Finding{OK, "swap", binarySize(f.swapBytes) + ", and cgroups can limit its use", ""}
	}
	return Finding{Warning, "swap", "on but not accounted, so pods can swap past their memory limits", "boot with swapaccount=1, or turn swap off"}
}

func checkDirectory(d directory) Finding {
	switch {
	case errors.Is(d.err, fs.ErrNotExist):
		return Finding{OK, d.flag, d.path + " does not exist yet", ""}
	case errors.Is(d.err, fs.ErrPermission):
		return Finding{Warning, d.flag, "not checked: " + d.err.Error(), "run as root"}
	case d.err != nil:
		return Finding{Fault, d.flag, d.err.Error(), "set --" + d.flag + " to a directory"}
	case !d.mode.IsDir():
		return Finding{Fault, d.flag, d.path + " is not a directory", "move it away, or set --" + d.flag}
	case d.mode.Perm()&0o002 != 0:
		return Finding{Fault, d.flag, d.path + " is writable by everyone", "run chmod o-w on it"}
	}
	return Finding{OK, d.flag, d.path, ""}
}
