package node

import (
	"os"
	"regexp"
	goruntime "runtime"
	"strings"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// kubernetesVersion is the release whose API minilet is built with: that of k8s.io/api in go.mod.
const kubernetesVersion = "v1.37.2"

var (
	prettyName        = regexp.MustCompile(`(?m)^PRETTY_NAME=["']?(.*?)["']?\r?$`)
	versionIdentifier = regexp.MustCompile(`[0-9A-Za-z-]+`)
)

// kubeletVersion is a semantic version of Kubernetes, which is what its readers compare, with minilet's as the build.
func kubeletVersion(own string) string {
	return kubernetesVersion + "+" + strings.Join(versionIdentifier.FindAllString("minilet."+own, -1), ".")
}

// systemInfo leaves empty what the machine does not tell: many boards have no DMI table, and images no machine ID.
func systemInfo(version string) v1.NodeSystemInfo {
	read := func(path string) string {
		content, _ := os.ReadFile(path)
		return strings.TrimSpace(string(content))
	}
	var kernel unix.Utsname
	_ = unix.Uname(&kernel) // it fails only on a bad address
	info := v1.NodeSystemInfo{
		MachineID:       read("/etc/machine-id"),
		SystemUUID:      read("/sys/class/dmi/id/product_uuid"),
		BootID:          read("/proc/sys/kernel/random/boot_id"),
		KernelVersion:   unix.ByteSliceToString(kernel.Release[:]),
		KubeletVersion:  kubeletVersion(version),
		OperatingSystem: goruntime.GOOS,
		Architecture:    goruntime.GOARCH,
	}
	if name := prettyName.FindStringSubmatch(read("/etc/os-release")); name != nil {
		info.OSImage = name[1]
	}
	return info
}

func wellKnownLabels(name string) map[string]string {
	const longestValue = 63
	return map[string]string{
		v1.LabelHostname:          strings.TrimRight(name[:min(len(name), longestValue)], "-."),
		v1.LabelOSStable:          goruntime.GOOS,
		v1.LabelArchStable:        goruntime.GOARCH,
		"beta.kubernetes.io/os":   goruntime.GOOS,
		"beta.kubernetes.io/arch": goruntime.GOARCH,
	}
}
