package auth

import (
	"context"
	"sync"
)

// streams are the open watches, logs and execs that a token has let in.
type streams struct {
	mu   sync.Mutex
	open map[*claims]context.CancelFunc // each request has claims of its own
}

// whileAlive returns a context that ends when a token expires, or loses its account, pod or Secret.
func (a *Access) whileAlive(ctx context.Context, token *claims) (_ context.Context, done func()) {
	ctx, cancel := context.WithTimeout(ctx, a.signer.lifeLeft(token))
	s := &a.streams
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[*claims]context.CancelFunc{}
	}
	s.open[token] = cancel
	if !a.isAlive(token) { // since it was verified
		cancel()
	}
	return ctx, func() {
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, token)
	}
}

func (s *streams) endUnless(alive func(*claims) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for token, cancel := range s.open {
		if !alive(token) {
			cancel()
		}
	}
}
