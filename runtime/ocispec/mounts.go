package ocispec

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/internal/failure"
)

var (
	procMount = kernelMount("proc", "/proc", "noexec", "nodev")
	devMount  = kernelMount("tmpfs", "/dev", "strictatime", "mode=755", "size=65536k")
)

func kernelMount(kind, destination string, options ...string) specs.Mount {
	return specs.Mount{Type: kind, Source: kind, Destination: destination, Options: append(options, "nosuid")}
}

// BindMount mounts source, with all mounts below it, at destination.
func BindMount(source, destination string, options ...string) specs.Mount {
	return specs.Mount{Type: "bind", Source: source, Destination: path.Join("/", destination), Options: append([]string{"rbind"}, options...)}
}

func access(readOnly bool) string {
	if readOnly {
		return "ro"
	}
	return "rw"
}

// setMounts lets a volume take the place of any standard mount, and mounts parents before their
// children. The image's VOLUMEs are left to the caller.
func (p *Plan) setMounts(spec *specs.Spec) error {
	var volumes []specs.Mount
	for _, m := range p.Launch.Mounts {
		volume, err := p.volumeMount(m)
		if err != nil {
			return err
		}
		volumes = append(volumes, volume)
		switch {
		case m.Propagation == v1.MountPropagationBidirectional:
			spec.Linux.RootfsPropagation = "rshared"
		case m.Propagation == v1.MountPropagationHostToContainer && spec.Linux.RootfsPropagation == "":
			spec.Linux.RootfsPropagation = "rslave"
		}
	}
	standard := slices.DeleteFunc(slices.Concat(p.kernelMounts(), p.sandboxMounts()), func(m specs.Mount) bool {
		return slices.ContainsFunc(volumes, func(volume specs.Mount) bool {
			// A volume on /dev brings its own pts and mqueue.
			return volume.Destination == m.Destination || volume.Destination == "/dev" && m.Type != "bind" && path.Dir(m.Destination) == "/dev"
		})
	})
	spec.Mounts = slices.Concat(standard, volumes)
	slices.SortStableFunc(spec.Mounts, func(a, b specs.Mount) int {
		return cmp.Compare(strings.Count(a.Destination, "/"), strings.Count(b.Destination, "/"))
	})
	return nil
}

func (p *Plan) kernelMounts() []specs.Mount {
	return []specs.Mount{
		procMount,
		devMount,
		kernelMount("devpts", "/dev/pts", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"),
		kernelMount("mqueue", "/dev/mqueue", "noexec", "nodev"),
		kernelMount("sysfs", "/sys", "noexec", "nodev", access(!p.podIsPrivileged())),
		kernelMount("cgroup", "/sys/fs/cgroup", "noexec", "nodev", "relatime", access(!p.privileged())),
	}
}

func (p *Plan) sandboxMounts() []specs.Mount {
	shm := filepath.Join(p.Sandbox.Dir, "shm")
	if p.Pod.Spec.HostIPC {
		shm = "/dev/shm"
	}
	mounts := []specs.Mount{BindMount(shm, "/dev/shm", "rprivate", "rw")}
	etc := access(valueOf(p.security().ReadOnlyRootFilesystem))
	for _, name := range []string{"hostname", "hosts", "resolv.conf"} {
		mounts = append(mounts, BindMount(filepath.Join(p.Sandbox.Dir, name), "/etc/"+name, "rprivate", etc))
	}
	if destination := p.Container.TerminationMessagePath; destination != "" {
		mounts = append(mounts, BindMount(p.Sandbox.TerminationLog, destination, "rprivate", "rw"))
	}
	return mounts
}

func (p *Plan) volumeMount(m Mount) (specs.Mount, error) {
	propagation := "rprivate"
	switch m.Propagation {
	case v1.MountPropagationHostToContainer:
		propagation = "rslave"
	case v1.MountPropagationBidirectional:
		propagation = "rshared"
	case v1.MountPropagationNone:
	}
	volume := BindMount(m.Source, m.Destination, propagation, access(m.ReadOnly))
	switch {
	case m.RecursiveReadOnly == "" || m.RecursiveReadOnly == v1.RecursiveReadOnlyDisabled:
	case p.Host.recursiveReadOnly:
		volume.Options = append(volume.Options, "rro")
	case m.RecursiveReadOnly == v1.RecursiveReadOnlyEnabled:
		return specs.Mount{}, failure.Configf("the mount at %s has recursiveReadOnly: Enabled, which needs Linux 5.12 or later", m.Destination)
	}
	return volume, nil
}
