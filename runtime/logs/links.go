package logs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// linkDir has a link to each run's log, from whose name log shippers tell the pod and the container. Only the kubelet's
// own LogDir has it for a neighbour: beside any other, a folder of that name could be somebody else's.
func (cfg Config) linkDir() string {
	if filepath.Clean(cfg.LogDir) == "/var/log/pods" {
		return "/var/log/containers"
	}
	return filepath.Join(cfg.LogDir, "containers")
}

// link does what it can: a log that no shipper finds is no reason to keep a container from starting.
func (cfg Config) link(run Run) {
	if cfg.ContainerID == nil {
		return
	}
	const suffix = ".log"
	name := run.Pod + "_" + run.Namespace + "_" + run.Container + "-" + cfg.ContainerID(run)
	path := filepath.Join(cfg.linkDir(), name[:min(len(name), unix.NAME_MAX-len(suffix))]+suffix)
	err := os.MkdirAll(cfg.linkDir(), 0o755)
	if err == nil {
		err = os.Symlink(cfg.logPath(run), path)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		cfg.Log.Warn("Cannot link to a container's log", "error", err)
	}
}

// unlink removes the links to some of the logs in a pod's folder. It goes by their targets, so it needs no record of
// them, and leaves those of a kubelet alone.
func (cfg Config) unlink(folder string, chosen func(target string) bool) error {
	entries, _ := os.ReadDir(cfg.linkDir()) // link has reported a folder that cannot be made
	_, pod, _ := strings.Cut(folder, "_")
	pod, _, _ = strings.Cut(pod, "_")
	var faults []error
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), pod) {
			continue
		}
		path := filepath.Join(cfg.linkDir(), entry.Name())
		if target, _ := os.Readlink(path); filepath.Base(filepath.Dir(filepath.Dir(target))) == folder && chosen(target) {
			faults = append(faults, os.RemoveAll(path))
		}
	}
	return errors.Join(faults...)
}
