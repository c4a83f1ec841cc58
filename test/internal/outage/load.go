package outage

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/vishvananda/netns"
)

const maxExamples = 5

// client makes one call at a time, and repeats none that has failed.
type client interface {
	call() error
	close()
}

// kind is a way to call.
type kind struct {
	name    string
	looksUp bool
	netns   *netns.NsHandle // nil for the host's
	open    func() client
}

// A runningLoad is the clients at work.
type runningLoad struct {
	running sync.WaitGroup

	mu      sync.Mutex
	calls   []int // of each client
	outcome Outcome
}

func startLoad(ctx context.Context, load Load, kinds []kind) *runningLoad {
	c := &runningLoad{calls: make([]int, load.Clients*len(kinds))}
	for i := range c.calls {
		c.running.Go(func() { c.work(ctx, i, kinds[i%len(kinds)], load.Pause) })
	}
	return c
}

func (c *runningLoad) wait() { c.running.Wait() }

func (c *runningLoad) work(ctx context.Context, index int, k kind, pause time.Duration) {
	if k.netns != nil {
		runtime.LockOSThread() // and the thread ends with the goroutine
		if err := netns.Set(*k.netns); err != nil {
			c.count(index, k, err)
			return
		}
	}
	caller := k.open()
	defer caller.close()
	for ctx.Err() == nil {
		c.count(index, k, caller.call())
		time.Sleep(pause)
	}
}

// The main thread cannot end, and /proc/self follows it, so it must never be one that enters a pod.
func init() { runtime.LockOSThread() }

func (c *runningLoad) count(index int, k kind, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	tally := &c.outcome.Requests
	if k.looksUp {
		tally = &c.outcome.Lookups
	}
	c.calls[index]++
	tally.Calls++
	if err != nil {
		if tally.Failed++; tally.Failed <= maxExamples {
			tally.Examples = append(tally.Examples, fmt.Sprintf("%s %s: %v", time.Now().Format("15:04:05.000"), k.name, err))
		}
	}
}

// hasMade returns a check that every client has finished so many more calls. So none can pass a step by hanging.
func (c *runningLoad) hasMade(more int) func() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := append([]int(nil), c.calls...)
	return func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		for i, calls := range c.calls {
			if calls < before[i]+more {
				return fmt.Errorf("a client has made only %d of %d calls: %+v", calls-before[i], more, c.outcome)
			}
		}
		return nil
	}
}

// takeOutcome returns what has been counted since the last time.
func (c *runningLoad) takeOutcome(step string) (outcome Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	outcome, c.outcome = c.outcome, Outcome{}
	outcome.Step = step
	return outcome
}
