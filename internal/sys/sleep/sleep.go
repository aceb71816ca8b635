// Package sleep sleeps under a context.
package sleep

import (
	"context"
	"time"
)

// For waits until d has passed or ctx has ended, and reports whether ctx is still alive.
func For(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return true
	}
}
