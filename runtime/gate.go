package runtime

import (
	"context"
	goruntime "runtime"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// gatePatience is how long a call may keep its place in a gate.
	gatePatience = 3 * time.Second
	// shimSlots is more than the creates that can ever be under way in one shim.
	shimSlots = 1 << 20
)

// turns paces a burst of pods, so that they are finished one after another and not all at the end. More at once only
// makes each slower. And each pod adds to the mount table, which the OCI runtime reads several times for every
// container, so a sandbox should come as late as it can and go as early.
type turns struct {
	creates, removals *gate
	sandboxes         *gate // lets one new pod at a time queue with the creates of those before it
}

func newTurns() turns {
	creates := int64(max(4, 2*goruntime.NumCPU()))
	removals := 4 * creates // they spend most of their time waiting for the kernel
	return turns{creates: newGate(creates), removals: newGate(removals), sandboxes: newGate(1)}
}

func (t turns) awaitSandbox(ctx context.Context) (leave func(), err error) {
	leave, err = t.sandboxes.enter(ctx)
	if err != nil {
		return nil, err
	}
	pass, err := t.creates.enter(ctx)
	if err != nil {
		leave()
		return nil, err
	}
	pass()
	return leave, nil
}

// A gate is a semaphore whose places lapse: a call that is stuck in containerd goes on waiting
// there, but stops holding up the calls behind it.
type gate struct {
	slots *semaphore.Weighted
	size  int64
}

func newGate(size int64) *gate {
	return &gate{slots: semaphore.NewWeighted(size), size: size}
}

func (g *gate) enter(ctx context.Context) (leave func(), err error) { return g.take(ctx, 1) }

func (g *gate) enterAlone(ctx context.Context) (leave func(), err error) { return g.take(ctx, g.size) }

func (g *gate) take(ctx context.Context, n int64) (leave func(), err error) {
	if err := g.slots.Acquire(ctx, n); err != nil {
		return nil, err
	}
	release := sync.OnceFunc(func() { g.slots.Release(n) })
	lapse := time.AfterFunc(gatePatience, release)
	return func() {
		lapse.Stop()
		release()
	}, nil
}

// podLocks orders the calls that the containers of one pod make at the same time.
type podLocks struct {
	shim   *gate
	holder *semaphore.Weighted
}

func (r *Runtime) locks(uid types.UID) *podLocks {
	locks, _ := r.podLocks.LoadOrStore(uid, &podLocks{shim: newGate(shimSlots), holder: semaphore.NewWeighted(1)})
	return locks.(*podLocks)
}

// shimGate keeps a shim's creates apart from its deletes. A shim exits with its last task, and a
// create that reaches it just then fails. Creates enter together; a delete enters alone.
func (r *Runtime) shimGate(uid types.UID) *gate {
	if r.cfg.SharedShim {
		return r.sharedShim
	}
	return r.locks(uid).shim
}

// shimGroup names the shim that serves a pod.
func (r *Runtime) shimGroup(uid types.UID) string {
	if r.cfg.SharedShim {
		return "shared"
	}
	return string(uid)
}
