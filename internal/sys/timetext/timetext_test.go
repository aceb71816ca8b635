package timetext

import (
	"testing"
	"time"
)

func TestDurations(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"0": 0, "5": 5 * time.Second, "0.5": time.Second / 2, "250ms": time.Second / 4, "1h30m": 90 * time.Minute,
		"7d": 7 * day, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour, "2w": 14 * day, "1w1d1s": 8*day + time.Second,
	} {
		if got, err := Duration(text); got != want || err != nil {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "d", "-1", "-1d", "1d-1h", "1.2.3d", "soon", "1h1d", "NaN", "99999999w", "1d5"} {
		if got, err := Duration(text); err == nil {
			t.Errorf("%q is read as %v", text, got)
		}
	}
}
