package states

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/codecs"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/source"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

type templateArgs struct {
	Context  *value.Dict `arg:"context" doc:"Variables of the template."`
	Defaults *value.Dict `arg:"defaults" doc:"Variables of the template, where context lacks them."`
}

// variables returns base, and on top of it defaults and context.
func (a templateArgs) variables(base *value.Dict) *value.Dict {
	vars := base.Clone()
	vars.Update(a.Defaults)
	vars.Update(a.Context)
	return vars
}

func renderSource(ctx context.Context, e *Env, from *source.File, engine string, vars *value.Dict) (string, error) {
	path, err := from.Path(ctx)
	if err != nil {
		return "", err
	}
	text, err := fsedit.ReadText(path)
	if err != nil || engine == "" {
		return text, err
	}
	return e.Scope().Template(ctx, engine, render.Source{Text: text, Name: from.String(), Path: path, Saltenv: e.Saltenv, Vars: vars})
}

type contentArgs struct {
	Contents   any    `arg:"contents" doc:"The content: a text, or a list of lines."`
	Pillar     any    `arg:"contents_pillar" doc:"Pillar key of the content, or a list of keys."`
	Grains     any    `arg:"contents_grains" doc:"Grain that is the content, or a list of grains."`
	Newline    bool   `arg:"contents_newline" default:"true" doc:"End the content with a newline."`
	Delimiter  string `arg:"contents_delimiter" default:":" doc:"Separates the parts of a pillar key or grain."`
	AllowEmpty bool   `arg:"allow_empty" default:"true" doc:"Accept empty content."`
}

func (a contentArgs) count() (n int) {
	for _, given := range []any{a.Contents, a.Pillar, a.Grains} {
		if given != nil {
			n++
		}
	}
	return n
}

// text returns the content that the arguments spell out.
func (a contentArgs) text(e *Env) (string, error) {
	content, origin := a.Contents, "'contents'"
	for _, from := range []struct {
		keys          any
		data          func() *value.Dict
		label, option string
	}{{a.Pillar, e.Pillar, "Pillar", "contents_pillar "}, {a.Grains, e.Grains, "Grain", "contents_grains "}} {
		if from.keys == nil {
			continue
		}
		var parts []string
		for _, key := range lines(from.keys) {
			var found bool
			if content, found = value.Traverse(from.data(), key, a.Delimiter); !found {
				return "", fmt.Errorf("%s %s does not exist", from.label, key)
			}
			parts = append(parts, lines(content)...)
		}
		if _, several := value.Items(from.keys); several {
			content = strings.Join(parts, "\n")
		}
		origin = from.option + value.Str(from.keys)
	}
	if !a.AllowEmpty && !value.Truth(content) {
		return "", fmt.Errorf("%s value would result in empty contents. Set allow_empty to True to allow the managed file to be empty.", origin)
	}
	if binary, ok := content.(value.Bytes); ok && !utf8.ValidString(string(binary)) {
		return string(binary), nil
	}
	if content == nil {
		return "", fmt.Errorf("%s is None; give it a value, or '' for an empty file", origin)
	}
	var text strings.Builder
	for _, part := range lines(content) {
		for _, line := range pytext.SplitLines(part, false) {
			text.WriteString(line + "\n")
		}
	}
	if !a.Newline {
		return strings.TrimRight(text.String(), "\n"), nil
	}
	return text.String(), nil
}

type managedArgs struct {
	placeArgs
	Source any `arg:"source" doc:"A salt://, http, https or local file, or a list of which the first that exists counts."`
	source.Options
	source.Signatures
	labelArgs
	textedit.Ignore
	contentArgs
	Template string `arg:"template" doc:"Render the content with this engine: jinja."`
	templateArgs
	Replace bool        `arg:"replace" default:"true" doc:"False leaves the content of an existing file alone."`
	Kwargs  *value.Dict `arg:"**kwargs" doc:"Further variables of a template."`
}

func fileManaged(ctx context.Context, e *Env, a managedArgs) (state.Result, error) {
	result, err := a.manage(ctx, e)
	if err != nil {
		result = state.Fail("%v", err)
	}
	for key := range a.Kwargs.All() {
		if key == "file_mode" {
			result.Warnings = append(result.Warnings, "The 'file_mode' argument will be ignored.  Please use 'mode' instead to set file permissions.")
		} else if a.Template == "" && (!e.Step.Low.Has("unless") && !e.Step.Low.Has("onlyif") || !state.IsCommandOption(value.Str(key))) {
			result.Warnings = append(result.Warnings, state.Ignored("file.managed", value.Repr(key)))
		}
	}
	if location := value.Str(a.Source); a.Hash != "" && strings.HasPrefix(location, "salt://") {
		result.Warnings = append(result.Warnings, "source_hash has no effect on a salt:// source, which the file server vouches for.")
	}
	return result, nil
}

func (a managedArgs) check() error {
	const spelled = "'contents', 'contents_pillar', or 'contents_grains'"
	switch n := a.count(); {
	case n > 0 && value.Truth(a.Source):
		return errors.New("'source' cannot be used in combination with " + spelled)
	case n > 0 && a.Mode.Keep:
		return errors.New("Mode preservation cannot be used in combination with " + spelled)
	case n > 1:
		return errors.New("Only one of 'contents', 'contents_pillar', and 'contents_grains' is permitted")
	}
	return nil
}

func (a managedArgs) manage(ctx context.Context, e *Env) (result state.Result, err error) {
	if err := a.check(); err != nil {
		return result, err
	}
	var wanted content
	if a.count() > 0 {
		if wanted.text, err = a.text(e); err == nil && a.Template != "" {
			wanted.text, err = e.Scope().Template(ctx, a.Template, render.Source{
				Text: wanted.text, Name: "contents", Saltenv: e.Saltenv, Vars: a.variables(accumulatorVariable(e, a.path())),
			})
		}
		if err == nil {
			wanted.text, err = codecs.Encode(wanted.text, a.Encoding, a.EncodingErrors)
		}
	}
	if err != nil {
		return result, err
	}
	if early, err := a.admit(e); early != nil || err != nil {
		return *cmp.Or(early, &result), err
	}
	wanted.empty = a.count() == 0 && !value.Truth(a.Source)
	if (wanted.empty || !a.Replace) && fsedit.Exists(a.path()) {
		return a.onlyMetadata(ctx, e)
	}
	if value.Truth(a.Source) {
		from, err := source.Choose(ctx, e.Files, e.Saltenv, a.Source, a.path(), a.Options)
		if err == nil {
			defer from.Release()
			from.Require(a.Signatures, e)
			wanted, err = a.fromSource(ctx, e, from)
		}
		if errors.As(err, new(*source.MismatchError)) || errors.As(err, new(source.SignatureError)) {
			return result, a.explain(from, err)
		} else if err != nil && e.Test && from != nil && !errors.Is(err, errOwnSource) {
			return result, err
		} else if err != nil {
			return result, fmt.Errorf("Unable to manage file: %w", err)
		}
		if from.IsWeb() && from.Hash != "" && wanted.file != nil && wanted.equals(a.path()) {
			return a.onlyMetadata(ctx, e)
		}
	}
	muted := a.IgnoresAny() && a.changeIsIgnored(ctx, wanted)
	if result, err = a.place(ctx, e, wanted); err != nil {
		return result, a.explain(wanted.file, err)
	}
	result, err = a.label(ctx, e, a.path(), true, result)
	if muted && result.Changed() {
		result.Extra = value.NewDict("skip_req", true)
	}
	return result, err
}

var errOwnSource = errors.New("Source file cannot be the same as destination")

// explain words the failure of a source's checks as Salt does.
func (a managedArgs) explain(from *source.File, err error) error {
	if mismatch, ok := errors.AsType[*source.MismatchError](err); ok && from != nil && fsedit.Exists(a.path()) {
		mismatch.Subject = from.String()
		return fmt.Errorf("%w. If the 'source_hash' value refers to a remote file with multiple possible matches, "+
			"then it may be necessary to set 'source_hash_name'.", mismatch)
	}
	if errors.As(err, new(source.SignatureError)) {
		return fmt.Errorf("Failed checking new file's signature: %w", err)
	}
	return err
}

// changeIsIgnored reports whether the file differs from what is wanted only in ways that the state ignores.
func (a managedArgs) changeIsIgnored(ctx context.Context, wanted content) bool {
	if wanted.equals(a.path()) {
		return true
	}
	before, err := head(os.Open(a.path()))
	if err != nil {
		return false
	}
	after, err := head(wanted.open(ctx))
	return err == nil && max(len(before), len(after)) <= textedit.MaxDiff && a.Alike(before, after)
}

// onlyMetadata manages all of an existing file but its content.
func (a managedArgs) onlyMetadata(ctx context.Context, e *Env) (state.Result, error) {
	result, err := a.onlyPerms(e)
	if err != nil || !a.Follow && fsedit.IsLink(a.path()) {
		return result, err
	}
	return a.label(ctx, e, a.path(), false, result)
}

// fromSource also settles "mode: keep".
func (a *managedArgs) fromSource(ctx context.Context, e *Env, from *source.File) (wanted content, err error) {
	if !from.IsWeb() && !from.IsLocal() {
		from.Hash = ""
	}
	if a.Mode.Keep {
		if a.Mode, err = from.Mode(ctx); err != nil {
			return wanted, err
		}
	}
	if wanted.sourced = true; a.Template == "" {
		wanted.file = from
		wanted.digest, err = from.Digest(ctx)
		return wanted, err
	}
	if from.IsTarget() {
		return wanted, errOwnSource
	}
	vars := value.NewDict("name", a.path(), "source", from.Location, "user", a.User.Value(), "group", a.Group.Value(), "mode", nil, "attrs", nil)
	if a.Mode.Set {
		vars.Set("mode", a.Mode.String())
	}
	if a.Attrs.Set {
		vars.Set("attrs", a.Attrs.Value)
	}
	vars.Update(a.Kwargs)
	vars.Update(accumulatorVariable(e, a.path()))
	wanted.text, err = renderSource(ctx, e, from, a.Template, a.variables(vars))
	return wanted, err
}

// admit checks the path and the owner. It returns a result if there is nothing more to do.
func (a placeArgs) admit(e *Env) (*state.Result, error) {
	if !a.Create && !fsedit.IsFile(a.path()) {
		return new(state.OK("File %s is not present and is not set for creation", a.path())), nil
	}
	if err := a.check(e); err != nil {
		return nil, err
	}
	path, err := a.absolute()
	if fsedit.IsDir(path) {
		return nil, fmt.Errorf("Specified target %s is a directory", path)
	}
	return nil, err
}

func (a placeArgs) onlyPerms(e *Env) (state.Result, error) {
	path := a.path()
	have, _ := fsedit.Stat(path, a.Follow)
	changes, err := a.with(a.Mode).Apply(path, a.Follow, e.Test)
	switch {
	case e.Test && changes.Has("mode"):
		return state.Would("File %s will be updated with permissions %s from its current state of %s", path, a.Mode, have.Mode).WithChanges(changes), err
	case e.Test && changes.Len() > 0:
		return state.Would("File %s not updated", path).WithChanges(changes), err
	case e.Test:
		return state.OK("File %s not updated", path), err
	case changes.Len() > 0:
		return state.OK("").WithChanges(changes), err
	}
	return state.OK("File %s exists with proper permissions. No changes made.", path), err
}
