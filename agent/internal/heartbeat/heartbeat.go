// Package heartbeat tells a loop that hangs from one that waits for work, or has much of it.
//
// A loop says when it works and when it gets on. Whoever asks only reads that, so no loop is woken to answer.
package heartbeat

import (
	"fmt"
	"sync"
	"time"
)

// Timeout is how long one step may take, such as a write to a slow disk.
const Timeout = time.Minute

// Heartbeat belongs to one loop, and anybody may Check it. Its zero value is at rest.
type Heartbeat struct {
	mu   sync.Mutex
	last time.Time // zero at rest
}

// Work says that a piece of work begins.
func (h *Heartbeat) Work() { h.set(time.Now()) }

// Rest says that the loop waits for more, or has ended.
func (h *Heartbeat) Rest() { h.set(time.Time{}) }

func (h *Heartbeat) set(last time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last = last
}

// Beat says that the work gets on. At rest it does nothing, so code that the loop shares with others may call it.
func (h *Heartbeat) Beat() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.last.IsZero() {
		h.last = time.Now()
	}
}

// Await rests during a call that has a heartbeat of its own, and may have to queue behind long work.
func (h *Heartbeat) Await(call func()) {
	h.Rest()
	call()
	h.Work()
}

// Check fails, with the loop's name, if its work has not got on for longer than timeout.
func (h *Heartbeat) Check(name string, timeout time.Duration) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if still := time.Since(h.last); !h.last.IsZero() && still > timeout {
		return fmt.Errorf("the %s loop has made no progress for %v", name, still.Round(time.Second))
	}
	return nil
}

// Mutex is a lock whose holder is at work, whichever goroutine that is.
type Mutex struct {
	Heartbeat
	held sync.Mutex
}

// Lock waits for the lock, and begins the work.
func (m *Mutex) Lock() {
	m.held.Lock()
	m.Work()
}

// Unlock ends the work.
func (m *Mutex) Unlock() {
	m.Rest()
	m.held.Unlock()
}
