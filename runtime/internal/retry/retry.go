// Package retry spaces out the tries of a loop.
package retry

import (
	"context"
	"time"
)

// Pause waits between two tries, and returns ctx's error if that ends first.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
