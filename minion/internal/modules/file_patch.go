package modules

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

func filePatch(ctx context.Context, e *Env, a struct {
	Original      string `arg:"originalfile,required" doc:"The file or folder to change."`
	Patch         string `arg:"patchfile,required"`
	Options       any    `arg:"options" default:"" doc:"Options of the patch program, as a text or a list."`
	DryRun        bool   `arg:"dry_run"`
	IgnoreRetcode bool   `arg:"ignore_retcode,keyword" doc:"Keep a failure out of the log."`
}) (any, error) {
	if e.Runner.Which("patch") == "" {
		return nil, errors.New("patch executable not found. Is the distribution's patch package installed?")
	}
	var options []string
	var err error
	if text, isText := a.Options.(string); isText {
		options, err = command.Split(text)
	} else {
		err = function.Convert(a.Options, &options)
	}
	if err != nil {
		return nil, function.Invalid("options: %v", err)
	}
	// unless adds an option, unless the caller has given it in its short or long form.
	unless := func(short, long, option string) {
		given := func(word string) bool { return strings.HasPrefix(word, short) || strings.HasPrefix(word, long) }
		if !slices.ContainsFunc(options, given) {
			options = append(options, option)
		}
	}
	if a.DryRun {
		options = append(options, "--dry-run")
	}
	unless("-N", "--forward", "--forward")
	unless("-r", "--reject-file", "--reject-file=-")
	target := []string{"--", a.Original}
	if fsedit.IsDir(a.Original) {
		unless("-p", "--strip", "--strip=0")
		target = []string{"-d", a.Original}
	}
	words := slices.Concat([]string{"patch"}, options, []string{"-i", a.Patch}, target)
	keywords := value.NewDict("ignore_retcode", a.IgnoreRetcode)
	result, err := e.Invoke(ctx, "cmd.run_all", function.Args{Positional: []any{value.StringList(words)}, Keywords: keywords})
	function.SetRetcode(ctx, result.Retcode)
	return result.Value, err
}
