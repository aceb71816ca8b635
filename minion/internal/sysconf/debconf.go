package sysconf

import (
	"cmp"
	"context"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Answer is the answer to one of a package's questions.
type Answer struct {
	Package  string `arg:"package,required"`
	Question string `arg:"question,required"`
	Type     string `arg:"type,required"`
	Value    string `arg:"value,required"`
}

// Stored reports whether debconf holds the answer. It asks debconf itself, so debconf-utils is not needed.
func (a Answer) Stored(ctx context.Context, e *env.Env) (bool, error) {
	if err := a.check(); err != nil {
		return false, err
	}
	result, err := e.Run(ctx, command.Spec{Args: []string{"debconf-communicate"}, Stdin: "GET " + a.Question + "\n"})
	return result.Stdout == strings.TrimSpace("0 "+a.Value), err
}

func (a Answer) check() error {
	if len(strings.Fields(a.Package+" "+a.Question+" "+a.Type)) != 3 || strings.Contains(a.Value, "\n") {
		return function.Invalid("the answer to %s must be one line, and its package, question and type one word each", a.Question)
	}
	return nil
}

// Store gives debconf the answer.
func (a Answer) Store(ctx context.Context, e *env.Env) error {
	if err := a.check(); err != nil {
		return err
	}
	return SetSelections(ctx, e, strings.Join([]string{a.Package, a.Question, a.Type, a.Value}, " ")+"\n")
}

// SetSelections gives debconf answers in the format of debconf-set-selections.
func SetSelections(ctx context.Context, e *env.Env, text string) error {
	result, err := e.Run(ctx, command.Spec{Args: []string{"debconf-set-selections"}, Stdin: text})
	return cmp.Or(err, result.Err("debconf-set-selections"))
}

func debconfFunctions() []*env.Func {
	return []*env.Func{
		function.Define("debconf.set", "Answer a package's question.", func(ctx context.Context, e *env.Env, a Answer) (bool, error) { return true, a.Store(ctx, e) }),
		function.Define("debconf.set_file", "Give debconf the answers in a file.", func(ctx context.Context, e *env.Env, a struct {
			Path    string `arg:"path,required"`
			Saltenv string `arg:"saltenv"`
		}) (bool, error) {
			text, _, err := e.Files.Text(ctx, a.Path, e.SaltenvOr(a.Saltenv))
			if err != nil {
				return false, err
			}
			return true, SetSelections(ctx, e, text)
		}),
		function.Define("debconf.show", "Return a package's questions, types and answers, or None. It needs debconf-utils.", func(ctx context.Context, e *env.Env, a nameArgs) (any, error) {
			text, err := e.Output(ctx, "debconf-get-selections")
			var answers [][]string
			for line := range strings.Lines(text) {
				if f := append(strings.SplitN(strings.TrimSuffix(line, "\n"), "\t", 4), ""); len(f) >= 4 && f[0] == a.Name {
					answers = append(answers, f[1:4])
				}
			}
			if answers == nil {
				return nil, err
			}
			return answers, err
		}),
	}
}
