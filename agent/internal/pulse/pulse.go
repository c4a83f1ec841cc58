// Package pulse tells a loop that hangs from one that waits for work, or has much of it.
//
// A loop says when it works and when it gets on. Whoever asks only reads that, so no loop is woken to answer.
package pulse

import (
	"fmt"
	"sync"
	"time"
)

// Patience is how long one step may take, such as a write to a slow disk.
const Patience = time.Minute

// Pulse belongs to one loop, and anybody may Check it. Its zero value is at rest.
type Pulse struct {
	mu   sync.Mutex
	last time.Time // zero at rest
}

// Work says that a piece of work begins.
func (p *Pulse) Work() { p.set(time.Now()) }

// Rest says that the loop waits for more, or has ended.
func (p *Pulse) Rest() { p.set(time.Time{}) }

func (p *Pulse) set(last time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.last = last
}

// Beat says that the work gets on. At rest it does nothing, so code that the loop shares with others may call it.
func (p *Pulse) Beat() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.last.IsZero() {
		p.last = time.Now()
	}
}

// Await rests during a call that has a pulse of its own, and may have to queue behind long work.
func (p *Pulse) Await(call func()) {
	p.Rest()
	call()
	p.Work()
}

// Check fails, with the loop's name, if its work has not got on for longer than patience.
func (p *Pulse) Check(name string, patience time.Duration) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if still := time.Since(p.last); !p.last.IsZero() && still > patience {
		return fmt.Errorf("the %s loop has made no progress for %v", name, still.Round(time.Second))
	}
	return nil
}

// Mutex is a lock whose holder is at work, whichever goroutine that is.
type Mutex struct {
	Pulse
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
