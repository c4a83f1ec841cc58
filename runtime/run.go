package runtime

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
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

func containerID(pod types.UID, container string, attempt int32) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%d", pod, container, attempt))
	return hex.EncodeToString(sum[:])
}

// Launch is what the caller has resolved for a run.
type Launch struct {
	Image         *Image
	Command, Args []string // expanded
	Env           []string // NAME=value
	Mounts        []Mount
}

// Mount binds a path of the host into a container.
type Mount struct {
	Source, Destination string
	ReadOnly            bool
	RecursiveReadOnly   v1.RecursiveReadOnlyMode // needs ReadOnly
	Propagation         v1.MountPropagationMode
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
	ErrConfig = errors.New("the container's configuration cannot be honoured")
	// ErrStart means that the OCI runtime refused the run, as it does a missing executable.
	ErrStart = errors.New("the container could not be started")
	// ErrLost means that containerd has no task for the run.
	ErrLost = errors.New("containerd does not know the container")
)

// classified is an error of one of the kinds above, whose text is the cause alone: it is shown
// beside a reason that already names the kind.
type classified struct{ kind, cause error }

func (e classified) Error() string   { return e.cause.Error() }
func (e classified) Unwrap() []error { return []error{e.kind, e.cause} }

func configErrorf(format string, args ...any) error {
	return classified{ErrConfig, fmt.Errorf(format, args...)}
}
