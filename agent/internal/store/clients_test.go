package store

import (
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// blockedIn counts the goroutines that wait for a mutex within a function.
func blockedIn(function string) (count int) {
	stacks := make([]byte, 4<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		if strings.Contains(stack, "[sync.Mutex.Lock") && strings.Contains(stack, function) {
			count++
		}
	}
	return count
}

func TestOnlyOneClientWaitsAheadOfAController(t *testing.T) {
	const clients = 100
	s := New(slog.New(slog.DiscardHandler), "box")
	var writers sync.WaitGroup
	defer writers.Wait()
	s.writing.Lock()
	defer s.writing.Unlock()
	for range clients {
		writers.Go(func() {
			if err := s.UpdateForClient(func(*Tx) error { return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	for blockedIn("UpdateForClient") < clients {
		runtime.Gosched()
	}
	if queued := blockedIn("(*Store).transact"); queued != 1 {
		t.Errorf("%d clients wait for the store itself", queued)
	}
}
