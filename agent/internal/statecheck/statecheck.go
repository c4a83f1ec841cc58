// Package statecheck keeps the agent from starting on a state directory that is not its node's.
package statecheck

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/dirs"
	"github.com/minilet/minilet/agent/internal/pod"
	"github.com/minilet/minilet/runtime"
)

// containerdPatience is how long a hung containerd can delay a node's first start.
const containerdPatience = 5 * time.Second

// Verify fails if the node has run before, and the state directory is not the one that it ran on. An agent would
// then remove the pods, give claims empty folders and run finished Jobs again. It changes nothing.
//
// containerd is the socket of the system's containerd, or "" with a private one.
func Verify(ctx context.Context, layout dirs.Layout, containerd string) error {
	recorded, unreadable := pod.Recorded(layout.StateDir)
	unused := errors.Is(unreadable, fs.ErrNotExist)
	sameAsRunDir, err := layout.Verify(!unused)
	if err != nil {
		return err
	}
	if !unused && (unreadable != nil || sameAsRunDir) {
		return unreadable // With the same state, a pod without a record is one whose record was damaged.
	}
	existing := runtime.StartedPods(layout.RunDir)
	if unused && len(existing) == 0 && containerd != "" && !layout.StateInMemory() {
		ctx, cancel := context.WithTimeout(ctx, containerdPatience)
		defer cancel()
		existing, _ = runtime.PodsInContainerd(ctx, containerd) // The agent starts while containerd is down.
	}
	if len(existing) > 0 && !slices.ContainsFunc(existing, func(uid types.UID) bool { return slices.Contains(recorded, uid) }) {
		return fmt.Errorf("%w: this host has minilet's containers, and %s has no record of them", dirs.ErrStateMissing, layout.StateDir)
	}
	return nil
}

// WithAdvice says what to do about a missing state.
func WithAdvice(err error) error {
	if !errors.Is(err, dirs.ErrStateMissing) {
		return err
	}
	return fmt.Errorf("%w. The pods are left as they are. Start again once the state is back, or run `minilet reset` if it is lost", err)
}
