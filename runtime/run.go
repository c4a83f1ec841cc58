package runtime

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/internal/failure"
	"github.com/minilet/minilet/runtime/logs"
)

// Run is one run of one container. A restart is another Run, with the next Attempt.
type Run struct {
	Pod       *v1.Pod
	Container *v1.Container
	Attempt   int32 // the container's restartCount during this run
}

// ID is the run's name in containerd. It follows from the pod's UID, the container's name and the
// attempt, so a run is found again after a crash without any record.
func (run Run) ID() string { return containerID(run.Pod.UID, run.Container.Name, run.Attempt) }

// Log names the run's log.
func (run Run) Log() logs.Run {
	return logs.Run{Namespace: run.Pod.Namespace, Pod: run.Pod.Name, UID: run.Pod.UID, Container: run.Container.Name, Attempt: run.Attempt}
}

// LoggedID is the ID of the run that has this log.
func LoggedID(log logs.Run) string { return containerID(log.UID, log.Container, log.Attempt) }

func containerID(pod types.UID, container string, attempt int32) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%d", pod, container, attempt))
	return hex.EncodeToString(sum[:])
}

// Exit is how a run ended.
type Exit struct {
	Code    int32
	At      time.Time
	Reason  string // Completed, Error, OOMKilled, ContainerStatusUnknown or LogWriteFailed
	Message string
}

// The errors that callers tell apart with errors.Is. Any other error may pass, and the call is worth repeating.
var (
	// ErrConfig means that the spec cannot be honoured with this image or on this host.
	ErrConfig = failure.ErrConfig
	// ErrStart means that the OCI runtime refused the run, as it does a missing executable.
	ErrStart = errors.New("the container could not be started")
	// ErrLost means that containerd has no task for the run.
	ErrLost = errors.New("containerd does not know the container")
)
