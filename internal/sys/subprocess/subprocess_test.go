package subprocess

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestAScriptThatCannotStartSaysWhy(t *testing.T) {
	for text, want := range map[string]string{
		"#!/bin/sh\r\necho\r\n": "Unix line ends", "#!/bin/sh\recho\r": "Unix line ends", "\uFEFF#!/bin/sh\necho\n": "byte order mark",
		"#! /no/python -u\n": `interpreter "/no/python" is missing`,
	} {
		path := filepath.Join(t.TempDir(), "script")
		if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
		if _, err := Run(t.Context(), Spec{Args: []string{path}, Timeout: time.Minute}); !Is(path) || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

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
