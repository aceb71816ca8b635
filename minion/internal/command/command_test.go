package command

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestRun(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		spec Spec
		want Result
	}{
		{Spec{Line: "cat; echo e >&2; exit 3", Stdin: "in \n"}, Result{Retcode: 3, Stdout: "in", Stderr: "e"}},
		{Spec{Line: "echo e >&2", MergeStderr: true, KeepSpace: true}, Result{Stdout: "e\n"}},
		{Spec{Args: []string{"echo", "$HOME; x"}}, Result{Stdout: "$HOME; x"}},
		{Spec{Line: "umask; pwd; echo $A $LC_TIME", Umask: "027", Dir: dir, Env: []string{"A=1"}}, Result{Stdout: "0027\n" + dir + "\n1 C"}},
		{Spec{Line: "kill -9 $$"}, Result{Retcode: -9}},
		{Spec{Line: "sleep 60 & sleep 60", Timeout: 50 * time.Millisecond}, Result{Retcode: 1, TimedOut: true}},
	} {
		c.spec.Shell = "/bin/sh"
		got, err := Host{}.Run(t.Context(), c.spec)
		if got.PID = 0; err != nil || got != c.want {
			t.Errorf("%+v: got %+v, %v", c.spec, got, err)
		}
	}
}

func TestOutputIsBounded(t *testing.T) {
	got, err := Host{}.Run(t.Context(), Spec{Args: []string{"head", "-c", "33554442", "/dev/zero"}})
	if err != nil || !strings.HasPrefix(got.Stdout[MaxOutput:], "\n[10 further bytes") {
		t.Errorf("%d bytes, %v", len(got.Stdout), err)
	}
}

func TestContextEndsTheProgram(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := (Host{}).Run(ctx, Spec{Args: []string{"sleep", "600"}}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestAnotherUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	got, err := Host{}.Run(t.Context(), Spec{Line: "id -un; echo $USER", User: "daemon", Shell: "/bin/sh"})
	if err != nil || got.Stdout != "daemon\ndaemon" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestSplitUndoesQuote(t *testing.T) {
	words := []string{"a b", "", "it's", `"\`, "plain/1"}
	var quoted []string
	for _, word := range words {
		quoted = append(quoted, Quote(word))
	}
	got, err := Split(strings.Join(quoted, " ") + ` "x\n\"" y\ z`)
	if err != nil || !slices.Equal(got, append(words, `x\n"`, "y z")) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := Split("'open"); err == nil {
		t.Error("an open quote passes")
	}
}
