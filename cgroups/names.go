package cgroups

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	podPrefix   = "pod"
	scopePrefix = "minilet"
)

var (
	qosClasses = []v1.PodQOSClass{v1.PodQOSGuaranteed, v1.PodQOSBurstable, v1.PodQOSBestEffort}

	rootPattern = regexp.MustCompile(`^[A-Za-z0-9][\w-]*(/[A-Za-z0-9][\w-]*)*$`)
	uidPattern  = regexp.MustCompile(`^[\w.-]+$`)

	// In a slice's name a dash separates the levels.
	sliceEscaper   = strings.NewReplacer("-", "_", "_", `\x5f`)
	sliceUnescaper = strings.NewReplacer("_", "-", `\x5f`, "_")
)

// A group names a cgroup by its levels, whatever the driver: {"minilet", "burstable", "pod1234"}.
type group []string

func parseRoot(root string) (group, error) {
	trimmed := strings.Trim(root, "/")
	if !rootPattern.MatchString(trimmed) {
		return nil, fmt.Errorf("%q cannot name the root cgroup: use letters, digits, - and _, with / between levels, as in %q", root, "minilet")
	}
	if slices.Contains([]string{"init", "system", "user", "machine"}, trimmed) {
		return nil, fmt.Errorf("the cgroup %q belongs to the host: choose a name for pods alone, such as %q", root, "minilet")
	}
	return strings.Split(trimmed, "/"), nil
}

func checkUID(uid types.UID) error {
	const maxUIDLength = 128 // as a count in the pattern, it would compile to 100 KiB
	if len(uid) > maxUIDLength || !uidPattern.MatchString(string(uid)) {
		return fmt.Errorf("pod UID %q cannot name a cgroup: use at most 128 letters, digits, dots, - and _", uid)
	}
	return nil
}

func (g group) child(name string) group {
	return append(slices.Clip(g), name)
}

// slice returns the group's systemd unit: minilet-burstable-pod1234.slice.
func (g group) slice() string {
	levels := make([]string, len(g))
	for i, level := range g {
		levels[i] = sliceEscaper.Replace(level)
	}
	return strings.Join(levels, "-") + ".slice"
}

// path returns where the driver puts g within a hierarchy.
func (d Driver) path(g group) string {
	if d == Cgroupfs {
		return "/" + strings.Join(g, "/")
	}
	var nested strings.Builder
	for i := range g {
		nested.WriteString("/" + g[:i+1].slice())
	}
	return nested.String()
}

// containerPath returns where the OCI runtime puts a container within a hierarchy.
func (d Driver) containerPath(pod group, id string) string {
	if d == Systemd {
		id = scopePrefix + "-" + id + ".scope"
	}
	return path.Join(d.path(pod), id)
}

// podUID is the reverse of path: it tells which pod a folder in the QoS level belongs to, if any.
func (d Driver) podUID(level group, folder string) (types.UID, bool) {
	prefix := strings.TrimSuffix(path.Base(d.path(level.child(podPrefix))), ".slice")
	uid, found := strings.CutPrefix(folder, prefix)
	if d == Systemd {
		uid = sliceUnescaper.Replace(strings.TrimSuffix(uid, ".slice"))
	}
	return types.UID(uid), found && checkUID(types.UID(uid)) == nil
}

func (t *Tree) qosGroup(class v1.PodQOSClass) group {
	switch class {
	case v1.PodQOSBurstable:
		return t.root.child("burstable")
	case v1.PodQOSBestEffort:
		return t.root.child("besteffort")
	default:
		return t.root
	}
}

func (t *Tree) podGroup(class v1.PodQOSClass, uid types.UID) group {
	return t.qosGroup(class).child(podPrefix + string(uid))
}

func (t *Tree) podPath(pod *v1.Pod) string {
	return t.driver.path(t.podGroup(QOSClass(pod), pod.UID))
}

func (t *Tree) containerPath(pod *v1.Pod, id string) string {
	return t.driver.containerPath(t.podGroup(QOSClass(pod), pod.UID), id)
}
