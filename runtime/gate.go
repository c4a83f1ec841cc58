package runtime

import (
	"context"
	goruntime "runtime"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// gateTimeout is how long a call may keep its place in a gate.
const gateTimeout = 3 * time.Second

// concurrencyLimits paces a burst of pods, so that they are finished one after another and not all at the end. More at once only
// makes each slower. And each pod adds to the mount table, which the OCI runtime reads several times for every
// container, so a sandbox should come as late as it can and go as early.
type concurrencyLimits struct {
	creates, removals *gate
	sandboxes         *gate // lets one new pod at a time queue with the creates of those before it
}

func newConcurrencyLimits() concurrencyLimits {
	creates := int64(max(4, 2*goruntime.NumCPU()))
	removals := 4 * creates // they spend most of their time waiting for the kernel
	return concurrencyLimits{creates: newGate(creates), removals: newGate(removals), sandboxes: newGate(1)}
}

func (t concurrencyLimits) awaitSandbox(ctx context.Context) (leave func(), err error) {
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
	lapse := time.AfterFunc(gateTimeout, release)
	return func() {
		lapse.Stop()
		release()
	}, nil
}
