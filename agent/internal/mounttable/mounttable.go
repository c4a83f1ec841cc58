// Package mounttable tells when the host mounts, unmounts or remounts something, which inotify does not.
package mounttable

import (
	"context"
	"fmt"
	"os"
	"time"
)

// Each container's start changes the table several times.
const shortestInterval = 50 * time.Millisecond

// Watch calls changed at once and after the table has changed, until that fails or ctx ends.
func Watch(ctx context.Context, changed func() error) error {
	table, err := os.Open("/proc/self/mountinfo")
	if err != nil {
		return fmt.Errorf("watch the host's mounts: %w", err)
	}
	defer table.Close()
	defer context.AfterFunc(ctx, func() { _ = table.Close() })()
	raw, err := table.SyscallConn()
	if err != nil {
		return fmt.Errorf("watch the host's mounts: %w", err)
	}
	var failure error
	// The kernel wakes whoever polls this file at each change. Nothing needs to be read.
	err = raw.Read(func(uintptr) bool {
		if failure = changed(); failure == nil {
			time.Sleep(shortestInterval)
		}
		return failure != nil
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("watch the host's mounts: %w", err)
	}
	return failure
}
