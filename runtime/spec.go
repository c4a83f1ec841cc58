package runtime

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/cgroups"
)

// ociVersion is the newest that Debian 12's crun accepts. No runtime holds back later fields for it.
const ociVersion = "1.0.2"

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A specPlan is all that a run's OCI spec depends on.
type specPlan struct {
	pod       *v1.Pod
	container *v1.Container
	launch    Launch
	accounts  accounts // the image's

	hostname  string
	sandbox   sandbox
	runDir    runDir
	holderPID uint32 // with shareProcessNamespace

	placement  cgroups.Placement
	host       hostFeatures
	seccompDir string
}

// spec builds the OCI spec, and changes nothing on the host.
//
// It starts from nothing. containerd's default spec would limit open files to 1024, forbid new
// privileges and hide the image's /run, and pods expect none of that.
func (p *specPlan) spec() (*specs.Spec, error) {
	spec := newSpec(p.placement)
	for _, apply := range []func(*specs.Spec) error{
		p.setCommand,
		p.setUser,
		p.setEnv, // HOME follows from the user
		p.setNamespaces,
		p.setMounts,
		p.setCapabilities,
		p.setConfinement,
		p.setSeccomp, // the default profile follows from the capabilities
		p.setAppArmor,
		p.setSELinux,
	} {
		if err := apply(spec); err != nil {
			return nil, err
		}
	}
	return spec, nil
}

// newSpec places a container in its cgroup, with no device but the few that the OCI runtime always allows.
func newSpec(placement cgroups.Placement) *specs.Spec {
	resources := valueOf(placement.Resources)
	resources.Devices = []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}
	annotations := map[string]string{}
	maps.Copy(annotations, placement.Annotations)
	return &specs.Spec{
		Version:     ociVersion,
		Annotations: annotations,
		Root:        &specs.Root{Path: "rootfs"},
		Process:     &specs.Process{Cwd: "/", OOMScoreAdj: placement.OOMScoreAdj},
		Linux:       &specs.Linux{CgroupsPath: placement.Path, Resources: &resources},
	}
}

// setCommand follows Kubernetes: command replaces the image's entrypoint and its arguments, args only the latter.
func (p *specPlan) setCommand(spec *specs.Spec) error {
	image := &p.launch.Image.config
	command, args := p.launch.Command, p.launch.Args
	if len(command) == 0 {
		// Docker writes a cleared entrypoint as one empty word.
		if !slices.Equal(image.Entrypoint, []string{""}) {
			command = image.Entrypoint
		}
		if len(args) == 0 {
			args = image.Cmd
		}
	}
	spec.Process.Args = slices.Concat(command, args)
	if len(spec.Process.Args) == 0 {
		return configErrorf("image %s names no program to run: give the container a command", p.launch.Image.Name)
	}
	spec.Process.Cwd = path.Join("/", cmp.Or(p.container.WorkingDir, image.WorkingDir))
	spec.Process.Terminal = p.container.TTY
	return nil
}

// setEnv lays the container's variables over the image's, and those over the defaults.
func (p *specPlan) setEnv(spec *specs.Spec) error {
	home := cmp.Or(p.accounts.userByID(int(spec.Process.User.UID)).Home, "/")
	defaults := []string{"PATH=" + defaultPath, "HOME=" + home}
	if p.container.TTY {
		defaults = append(defaults, "TERM=xterm")
	}
	position := map[string]int{}
	for _, variable := range slices.Concat(defaults, p.launch.Image.config.Env, []string{"HOSTNAME=" + p.hostname}, p.launch.Env) {
		name, _, assigns := strings.Cut(variable, "=")
		if strings.ContainsRune(variable, 0) {
			// runc would refuse it too, and quote the value.
			return configErrorf("environment variable %q holds a NUL byte: mount binary data as a file", name)
		}
		if !assigns || name == "" {
			continue
		}
		if i, seen := position[name]; seen {
			spec.Process.Env[i] = variable
			continue
		}
		position[name] = len(spec.Process.Env)
		spec.Process.Env = append(spec.Process.Env, variable)
	}
	return nil
}

func (p *specPlan) setNamespaces(spec *specs.Spec) error {
	if hostUsers := p.pod.Spec.HostUsers; hostUsers != nil && !*hostUsers {
		return configErrorf("hostUsers: false is unsupported: minilet makes no user namespaces")
	}
	namespaces := append(p.sandbox.ociNamespaces(p.pod), specs.LinuxNamespace{Type: specs.MountNamespace})
	switch {
	case p.holderPID != 0:
		namespaces = append(namespaces, specs.LinuxNamespace{Type: specs.PIDNamespace, Path: fmt.Sprintf("/proc/%d/ns/pid", p.holderPID)})
	case !p.pod.Spec.HostPID:
		namespaces = append(namespaces, specs.LinuxNamespace{Type: specs.PIDNamespace})
	}
	if p.host.cgroupV2 && !p.privileged() {
		namespaces = append(namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
	spec.Linux.Namespaces = namespaces
	return nil
}

func (s sandbox) ociNamespaces(pod *v1.Pod) []specs.LinuxNamespace {
	var pinned []specs.LinuxNamespace
	for _, ns := range ownNamespaces(pod) {
		pinned = append(pinned, specs.LinuxNamespace{Type: ns.oci, Path: s.path(ns.file)})
	}
	return pinned
}

// valueOf returns what p points at, or the zero value.
func valueOf[T any](p *T) T {
	if p == nil {
		var zero T
		return zero
	}
	return *p
}
