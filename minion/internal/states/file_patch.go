package states

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/output"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/source"
)

type patchArgs struct {
	pathArg
	Source any `arg:"source,required" doc:"The patch, or a list of which the first that exists counts."`
	source.Options
	Template string `arg:"template" doc:"Render the patch with this engine: jinja."`
	templateArgs
	Flags      string            `arg:"options" doc:"Further options of the patch program."`
	RejectFile string            `arg:"reject_file" doc:"Where to keep the hunks that do not apply."`
	Strip      function.Opt[int] `arg:"strip" doc:"For a folder: leading parts to drop from each path in the patch."`
}

// flags returns the options of the patch program that every pass gets.
func (a patchArgs) flags(isFolder bool) (flags []string, err error) {
	words, err := command.Split(a.Flags)
	if err != nil {
		return nil, fmt.Errorf("options: %w", err)
	}
	var refused []string
	for i := 0; i < len(words); i++ {
		word := words[i]
		begins := func(prefix string) bool { return strings.HasPrefix(word, prefix) }
		number := ""
		switch {
		case slices.ContainsFunc([]string{"-N", "--forward", "-r", "--reject-file", "-o", "--output"}, begins):
			refused = append(refused, word)
			continue
		case word == "--strip" && i+1 < len(words):
			i++
			number = words[i]
		case begins("--strip"):
			_, number, _ = strings.Cut(word, "=")
		case begins("-p"):
			number = word[len("-p"):]
		default:
			flags = append(flags, word)
			continue
		}
		if a.Strip.Value, err = strconv.Atoi(number); err != nil {
			return nil, fmt.Errorf("Invalid format for '%s' CLI option. Consider using the 'strip' option for this state.",
				either(begins("-p"), "-p", "-strip"))
		}
	}
	if refused != nil {
		return nil, errors.New("The following CLI options are not allowed: " + strings.Join(refused, ", "))
	}
	if isFolder {
		flags = append(flags, "-p"+strconv.Itoa(a.Strip.Value))
	}
	return flags, nil
}

func (a patchArgs) check(e *Env) error {
	switch {
	case e.Runner.Which("patch") == "":
		return errors.New("patch executable not found on minion")
	case !filepath.IsAbs(a.path()):
		return fmt.Errorf("%s is not an absolute path", a.path())
	case !fsedit.Exists(a.path()):
		return fmt.Errorf("%s does not exist", a.path())
	case a.RejectFile == "":
	case !filepath.IsAbs(a.RejectFile):
		return fmt.Errorf("'%s' is not an absolute path", a.RejectFile)
	case !fsedit.IsDir(filepath.Dir(a.RejectFile)):
		return fmt.Errorf("Parent directory for reject_file '%s' either does not exist, or is not a directory", a.RejectFile)
	}
	return nil
}

// fetch writes the rendered patch to a file.
func (a patchArgs) fetch(ctx context.Context, e *Env, path string) error {
	from, err := source.Choose(ctx, e.Files, e.Saltenv, a.Source, "", a.Options)
	if err != nil {
		return err
	}
	defer from.Release()
	text, err := renderSource(ctx, e, from, a.Template, a.variables(nil))
	if err != nil {
		return fmt.Errorf("Unable to manage file: %w", err)
	}
	return os.WriteFile(path, []byte(text), 0o600)
}

func filePatch(ctx context.Context, e *Env, a patchArgs) (state.Result, error) {
	if err := a.check(e); err != nil {
		return state.Result{}, err
	}
	flags, err := a.flags(fsedit.IsDir(a.path()))
	if err != nil {
		return state.Result{}, err
	}
	scratch, err := os.MkdirTemp("", "natron-patch")
	if err != nil {
		return state.Result{}, err
	}
	defer os.RemoveAll(scratch)
	if err := a.fetch(ctx, e, scratch+"/patch"); err != nil {
		return state.Result{}, err
	}
	pass := func(more ...string) (*value.Dict, error) {
		keywords := value.NewDict("options", value.StringList(slices.Concat(flags, more)), "ignore_retcode", true)
		answer, err := e.Call(ctx, "file.patch", []any{a.path(), scratch + "/patch"}, keywords)
		ran, _ := answer.(*value.Dict)
		return ran, err
	}

	// The trial writes elsewhere, so that a patch which fails halfway changes nothing.
	rejects := cmp.Or(a.RejectFile, scratch+"/rejects")
	trial, err := pass("-N", "-r", rejects, "-o", scratch+"/output")
	switch {
	case err != nil:
		return state.Result{}, err
	case trial.Get("retcode") == 0 && e.Test:
		return state.Would("The patch would be applied").WithChanges(trial), nil
	case trial.Get("retcode") == 0:
		ran, err := pass()
		if ran.Get("retcode") != 0 {
			return state.Fail("Failed to apply patch").WithChanges(ran), err
		}
		return state.OK("Patch successfully applied").WithChanges(ran), err
	}
	// Salt reverses only the rejected hunks, and so takes a patch that is half applied for one that is applied.
	if reversed, err := pass("-R", "-f", "--dry-run"); err != nil || reversed.Get("retcode") == 0 {
		return state.OK("Patch was already applied"), err
	}
	if trial.Get("retcode") == 2 && trial.Text("stderr") != "" {
		return state.Fail("%s", trial.Text("stderr")), nil
	}
	comment := "Patch would not apply cleanly, no changes made. Results of dry-run are below."
	if a.RejectFile == "" {
		comment += " Run state again using the reject_file option to save rejects to a persistent file."
	}
	details, err := output.Format("nested", trial, output.Options{NestedIndent: 14})
	return state.Fail("%s\n\n%s", comment, details), err
}
