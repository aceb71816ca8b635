// Package crontab edits users' crontabs in the layout that Salt gives them, so
// that a host can move between the two, and declares the cron execution functions.
package crontab

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Salt recognises its own entries by these.
const (
	marker       = "# Lines below here are managed by Salt, do not edit"
	idMark       = "SALT_CRON_IDENTIFIER:"
	disabledMark = "#DISABLED#"
)

// Outcome says what an edit came to, in the words that Salt's functions return.
type Outcome string

// The outcomes.
const (
	Present Outcome = "present"
	New     Outcome = "new"
	Updated Outcome = "updated"
	Absent  Outcome = "absent"
	Removed Outcome = "removed"
)

// Job is one entry. When is five fields, or one such as @daily.
type Job struct {
	When       []string
	Command    string
	Identifier string
	Comment    function.Opt[string]
	Disabled   bool
}

// Variable is one assignment.
type Variable struct {
	Name  string `salt:"name"`
	Value string `salt:"value"`
}

// Tab is a crontab: what stands above the marker, and what is managed below it.
type Tab struct {
	Above     []string
	Variables []Variable
	Jobs      []Job
	rest      []string // managed lines that are none of those
}

// Parse reads a crontab.
func Parse(text string) *Tab {
	t := &Tab{}
	var comments []string
	managed := false
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		entry, disabled := strings.CutPrefix(line, disabledMark)
		width, words := 5, strings.Fields(entry)
		if strings.HasPrefix(entry, "@") {
			width = 1
		}
		name, assigned, isVariable := strings.Cut(entry, "=")
		switch {
		case line == marker:
			managed = true
		case !managed:
			t.Above = append(t.Above, line)
		case len(words) == 0:
		case strings.HasPrefix(entry, "#"):
			comments = append(comments, strings.TrimLeft(entry, "# "))
		case isVariable && !disabled && len(strings.Fields(name)) == 1:
			t.Variables = append(t.Variables, Variable{strings.TrimSpace(name), strings.TrimSpace(assigned)})
		case len(words) > width:
			job := Job{When: words[:width], Disabled: disabled}
			for _, word := range job.When {
				_, entry, _ = strings.Cut(entry, word)
			}
			comment, id, _ := strings.Cut(strings.Join(comments, "\n"), idMark)
			job.Command, job.Identifier, job.Comment = strings.TrimSpace(entry), id, function.Some(strings.TrimSpace(comment))
			t.Jobs, comments = append(t.Jobs, job), nil
		default:
			t.rest = append(t.rest, line)
		}
	}
	for _, comment := range comments {
		t.rest = append(t.rest, "# "+comment)
	}
	return t
}

func (j Job) String() string {
	var b strings.Builder
	if j.Comment.Value != "" || j.Identifier != "" {
		b.WriteString("#")
		if j.Comment.Value != "" {
			b.WriteString(" " + strings.ReplaceAll(strings.TrimSpace(j.Comment.Value), "\n", "\n# "))
		}
		if j.Identifier != "" {
			b.WriteString(" " + idMark + j.Identifier)
		}
		b.WriteString("\n")
	}
	if j.Disabled {
		b.WriteString(disabledMark)
	}
	return b.String() + strings.Join(j.When, " ") + " " + j.Command
}

func (t *Tab) String() string {
	lines := append(slices.Clone(t.Above), marker)
	for _, v := range t.Variables {
		lines = append(lines, v.Name+"="+cmp.Or(v.Value, `""`))
	}
	for _, special := range []bool{false, true} {
		for _, job := range t.Jobs {
			if (len(job.When) == 1) == special {
				lines = append(lines, job.String())
			}
		}
	}
	return strings.Join(append(lines, t.rest...), "\n") + "\n"
}

// find goes by the identifier, and for an entry without one by the command.
func (t *Tab) find(cmd, identifier string) int {
	return slices.IndexFunc(t.Jobs, func(j Job) bool {
		return j.Identifier == identifier && identifier != "" || j.Identifier == "" && j.Command == cmd
	})
}

// SetJob adds or changes an entry. A field of "random" is drawn once, and then stays.
func (t *Tab) SetJob(job Job) (Outcome, error) {
	if strings.Contains(job.Command+job.Identifier, "\n") || len(strings.Fields(strings.Join(job.When, " "))) != len(job.When) {
		return "", function.Invalid("a cron entry is one line, and each of its time fields one word")
	}
	i, old := t.find(job.Command, job.Identifier), Job{}
	if i >= 0 {
		old = t.Jobs[i]
	}
	job.When, job.Comment.Value = slices.Clone(job.When), job.Comment.Or(old.Comment.Value)
	for n, field := range job.When {
		if job.When[n] = strings.ToLower(field); job.When[n] != "random" {
			continue
		} else if len(old.When) == len(job.When) && old.When[n] != "*" {
			job.When[n] = old.When[n]
		} else {
			job.When[n] = strconv.Itoa([]int{0, 0, 1, 1, 0}[n] + rand.N([]int{60, 24, 28, 12, 7}[n]))
		}
	}
	switch {
	case i < 0:
		t.Jobs = append(t.Jobs, job)
		return New, nil
	case old.String() == job.String():
		return Present, nil
	}
	t.Jobs = append(slices.Delete(t.Jobs, i, i+1), job) // Salt moves it to the end too
	return Updated, nil
}

// RemoveJob removes an entry.
func (t *Tab) RemoveJob(cmd, identifier string) (Outcome, error) {
	if i := t.find(cmd, identifier); i >= 0 {
		t.Jobs = slices.Delete(t.Jobs, i, i+1)
		return Removed, nil
	}
	return Absent, nil
}

// SetVariable adds or changes an assignment.
func (t *Tab) SetVariable(v Variable) (Outcome, error) {
	switch i := slices.IndexFunc(t.Variables, func(old Variable) bool { return old.Name == v.Name }); {
	case strings.Contains(v.Value, "\n") || strings.ContainsAny(v.Name, "= \t\n"):
		return "", function.Invalid("a cron variable is one line, and its name one word")
	case i < 0:
		t.Variables = append(t.Variables, v)
		return New, nil
	case cmp.Or(t.Variables[i].Value, `""`) == cmp.Or(strings.TrimSpace(v.Value), `""`):
		return Present, nil
	default:
		t.Variables[i] = v
		return Updated, nil
	}
}

// RemoveVariable removes an assignment.
func (t *Tab) RemoveVariable(name string) (Outcome, error) {
	before := len(t.Variables)
	if t.Variables = slices.DeleteFunc(t.Variables, func(v Variable) bool { return v.Name == name }); len(t.Variables) < before {
		return Removed, nil
	}
	return Absent, nil
}

func program(user string, args ...string) []string {
	if os.Geteuid() != 0 && user == account.Current().Name { // only root may say -u
		return append([]string{"crontab"}, args...)
	}
	return append([]string{"crontab", "-u", user}, args...)
}

// Read returns a user's crontab, which is empty if there is none.
func Read(ctx context.Context, e *env.Env, user string) (string, error) {
	result, err := e.Run(ctx, command.Spec{Args: program(user, "-l"), KeepSpace: true})
	if strings.Contains(result.Stderr, "no crontab for") {
		return "", nil
	}
	return result.Stdout, cmp.Or(err, result.Err("crontab"))
}

// Edit changes a user's crontab, or if dry is true only works out what would come of it.
func Edit(ctx context.Context, e *env.Env, user string, dry bool, change func(*Tab) (Outcome, error)) (Outcome, error) {
	editing := env.Memo[struct{ sync.Mutex }](e) // parallel states may share a crontab
	editing.Lock()
	defer editing.Unlock()
	var text string
	// An earlier state may be about to create the user, or to install cron.
	if _, exists := account.UserNamed(user); exists && (!dry || e.Runner.Which("crontab") != "") {
		var err error
		if text, err = Read(ctx, e, user); err != nil {
			return "", err
		}
	}
	tab := Parse(text)
	outcome, err := change(tab)
	if err != nil || dry || outcome == Present || outcome == Absent {
		return outcome, err
	}
	return outcome, Write(ctx, e, user, tab.String())
}

// Write replaces a user's crontab.
func Write(ctx context.Context, e *env.Env, user, text string) error {
	result, err := e.Run(ctx, command.Spec{Args: program(user, "-"), Stdin: text})
	if err == nil && result.Retcode != 0 {
		err = fmt.Errorf("%s", cmp.Or(result.Stderr, result.Stdout))
	}
	return err
}
