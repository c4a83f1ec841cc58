package server

import (
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"
)

const (
	// quietAfter is how long the process must have had no collection and no snapshot to count as idle.
	quietAfter = 3 * time.Second
	// gcPercent is twice Go's own. The live heap is so small that a busy proxy would collect hundreds of times a second.
	gcPercent = 200
)

// memoryReturner hands the garbage of a burst back to the kernel. It learns of bursts from the collector, so requests pay
// nothing for it, and an idle process has no timer.
type memoryReturner struct {
	quiet    *time.Timer
	watching atomic.Bool
}

func newMemoryReturner() *memoryReturner {
	debug.SetGCPercent(gcPercent)
	runtime.MemProfileRate = 0 // Nobody reads this profile, and its table is never given back.
	m := new(memoryReturner)
	m.quiet = time.AfterFunc(quietAfter, m.giveBack)
	return m
}

// soon returns the memory once the process is quiet.
func (m *memoryReturner) soon() { m.quiet.Reset(quietAfter) }

func (m *memoryReturner) giveBack() {
	m.watching.Store(false) // Its own collections are no burst.
	runtime.GC()            // Pools are emptied by two collections.
	debug.FreeOSMemory()
	m.watching.Store(true)
	m.watchCollection()
}

func (m *memoryReturner) watchCollection() {
	runtime.AddCleanup(new(*byte), func(m *memoryReturner) {
		if m.watching.Load() {
			m.soon()
			m.watchCollection()
		}
	}, m)
}
