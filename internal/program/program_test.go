package program

import (
	"strings"
	"testing"
	"time"
)

func TestFailuresSayWhy(t *testing.T) {
	for script, want := range map[string]string{
		"echo no >&2; exit 3": "sh: exit status 3: no",
		"sleep 60 & wait":     "time limit of 300ms",
		"cat /dev/zero":       "output limit",
	} {
		timeout := time.Minute
		if strings.Contains(want, "time") {
			timeout = 300 * time.Millisecond
		}
		if _, err := Run(t.Context(), Spec{Args: []string{"sh", "-c", script}, Timeout: timeout}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", script, err)
		}
	}
}
