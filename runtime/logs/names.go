package logs

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
)

// Run is one run of one container.
type Run struct {
	Namespace, Pod string
	UID            types.UID
	Container      string
	Attempt        int32
}

// folder names the pod's directory as the kubelet does, cutting a pod name that would not fit.
func (r Run) folder() string {
	room := max(0, unix.NAME_MAX-len(r.Namespace)-len(r.UID)-len("__"))
	return r.Namespace + "_" + r.Pod[:min(len(r.Pod), room)] + "_" + string(r.UID)
}

func (r Run) key() runKey {
	return runKey{r.UID, r.Container, r.Attempt}
}

type runKey struct {
	uid       types.UID
	container string
	attempt   int32
}

func (cfg Config) logPath(run Run) string {
	return filepath.Join(cfg.LogDir, run.folder(), run.Container, fmt.Sprintf("%d.log", run.Attempt))
}

// spoolBase is the path of a run's files in the spool, less their suffixes.
func (cfg Config) spoolBase(run Run) string {
	return filepath.Join(cfg.SpoolDir, run.folder(), fmt.Sprintf("%s.%d", run.Container, run.Attempt))
}

// leadingAttempt reads the 3 of "3.log".
func leadingAttempt(name string) (int32, bool) {
	digits, _, _ := strings.Cut(name, ".")
	attempt, err := strconv.ParseInt(digits, 10, 32)
	return int32(attempt), err == nil
}
