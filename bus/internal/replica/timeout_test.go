package replica

import (
	"testing"
	"time"
)

func TestALostPullIsSoonRepeatedAndASlowOneGetsLonger(t *testing.T) {
	for took, want := range map[time.Duration]time.Duration{
		0:                2 * time.Second,
		pullWait:         2 * time.Second,
		2 * time.Second:  6 * time.Second,
		18 * time.Second: 30 * time.Second,
	} {
		if got := timeoutAfter(took); got != want {
			t.Errorf("after a pull of %v the timeout is %v, want %v", took, got, want)
		}
	}
}
