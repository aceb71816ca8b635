package harness

import (
	"testing"
	"time"
)

var slow bool

// Slow skips the test unless -slow is given, and otherwise runs it beside the others.
func Slow(t *testing.T) {
	t.Helper()
	if !slow {
		t.Skip("it takes long: add -slow")
	}
	t.Parallel()
}

// AwaitLimit is Await for what a time limit brings about. The limit's clock must have started after since.
// The test fails if the condition holds too soon.
func AwaitLimit(t testing.TB, what string, since time.Time, limit time.Duration, condition func() error) {
	t.Helper()
	for ; time.Since(since) < limit; time.Sleep(limit / 20) {
		if condition() == nil {
			if took := time.Since(since); took < limit {
				t.Fatalf("%s came after %v, before the limit of %v", what, took, limit)
			}
		}
	}
	Await(t, what, condition)
}
