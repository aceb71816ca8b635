package states

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/source"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

// existing returns the path of a file to edit.
func (a pathArg) existing() (string, error) {
	path, err := a.absolute()
	if err == nil && !fsedit.Exists(path) {
		return "", fmt.Errorf("%s: file not found", path)
	}
	return path, err
}

type backupArg struct {
	Backup function.Opt[fsedit.Suffix] `arg:"backup" default:".bak" doc:"Ending of a copy of the old file; False for none."`
}

type showArg struct {
	ShowChanges bool `arg:"show_changes" default:"true" doc:"Return a diff."`
}

const unchanged = "No changes needed to be made"

func (a showArg) report(e *Env, edited fsedit.Edited, would string) state.Result {
	switch {
	case !edited.Changed():
		return state.OK(unchanged)
	case e.Test:
		return state.Would("%s", would).With("diff", edited.Shown(a.ShowChanges))
	}
	return state.OK("Changes were made").With("diff", edited.Shown(a.ShowChanges))
}

func fileReplace(_ context.Context, e *Env, a struct {
	pathArg
	textedit.Replace
	backupArg
	showArg
	IgnoreMissing bool `arg:"ignore_if_missing" doc:"Succeed if there is no such file."`
}) (state.Result, error) {
	if a.IgnoreMissing && !fsedit.Exists(a.path()) {
		return state.OK(unchanged), nil
	}
	path, err := a.existing()
	if err != nil {
		return state.Result{}, err
	}
	edited, err := fsedit.EditIn(a.Encoding, path, a.Backup.Value, e.Test, a.Apply)
	return a.report(e, edited, "Changes would have been made"), err
}

func fileLine(ctx context.Context, e *Env, a struct {
	pathArg
	textedit.Line
	showArg
	ownerArgs
	Backup   bool        `arg:"backup" doc:"Keep a copy of the old file, with the time in its name."`
	Quiet    bool        `arg:"quiet" doc:"Has no effect."`
	Create   bool        `arg:"create" doc:"Make the file if it is missing."`
	FileMode fsedit.Mode `arg:"file_mode" doc:"Mode of the file."`
}) (state.Result, error) {
	made, err := managedArgs{placeArgs: placeArgs{pathArg: a.pathArg, ownerArgs: a.ownerArgs, Mode: a.FileMode, Create: a.Create, Follow: true}}.manage(ctx, e)
	if err != nil || made.Changes.Has("newfile") {
		return made, err
	}
	path, err := a.existing()
	if err != nil {
		return state.Result{}, err
	}
	edited, err := fsedit.Edit(path, fsedit.TimedSuffix(a.Backup), e.Test, a.Apply)
	if !edited.Changed() && made.Changed() {
		return made, err
	}
	return a.report(e, edited, "Changes would be made"), err
}

func fileKeyValue(_ context.Context, e *Env, a struct {
	pathArg
	Key    function.Opt[string] `arg:"key" doc:"One key."`
	Value  any                  `arg:"value" doc:"Its value."`
	Values *value.Dict          `arg:"key_values" doc:"Several keys and their values."`
	textedit.KeyValue
	showArg
	SearchOnly    bool `arg:"search_only" doc:"Has no effect."`
	IgnoreMissing bool `arg:"ignore_if_missing" doc:"Succeed if there is no such file."`
	Create        bool `arg:"create_if_missing" doc:"Make the file if it is missing."`
}) (state.Result, error) {
	if one := a.Key.Set && a.Value != nil; one && a.Values != nil {
		return state.Fail("file.keyvalue can not combine key_values with key and value"), nil
	} else if one {
		a.Values = value.NewDict(a.Key.Value, a.Value)
	} else if a.Values.Len() == 0 {
		return state.Fail("file.keyvalue key and value not supplied and key_values is empty"), nil
	}
	path := a.path()
	text, err := fsedit.ReadText(path)
	if missing := errors.Is(err, fs.ErrNotExist); missing && a.Create {
		a.Append = true
	} else if missing {
		return state.Result{Status: state.StatusOf(a.IgnoreMissing), Comment: "unable to open " + path}, nil
	} else if err != nil {
		return state.Result{}, err
	}
	edit := a.Apply(text, a.Values)
	if edit.Changed+edit.Deleted == 0 {
		return state.OK(""), nil
	}
	result := state.OK("Changed %d, deleted %d lines", edit.Changed, edit.Deleted)
	if e.Test {
		result = state.Would("File %s is set to be changed (%d lines modified, %d deleted)", path, edit.Changed, edit.Deleted)
	}
	if !a.ShowChanges {
		result = result.With("diff", hiddenDiff)
	} else if result = result.With("diff", strings.Join(edit.Diff, "")); e.Test {
		result.Comment += "\nPredicted diff:\n\r\t\t" + strings.Join(edit.Diff, "\r\t\t")
	}
	if e.Test {
		return result, nil
	}
	return result, fsedit.WriteText(path, edit.Text, fsedit.Perms{})
}

// piecesArgs name files whose text an edit adds.
type piecesArgs struct {
	Source   string               `arg:"source" doc:"A file that holds the text."`
	Hash     string               `arg:"source_hash" doc:"Its digest."`
	Sources  []string             `arg:"sources" doc:"Several such files."`
	Hashes   []string             `arg:"source_hashes" doc:"Their digests."`
	Template function.Opt[string] `arg:"template" default:"jinja" doc:"Engine that renders those files."`
	templateArgs
}

func (a piecesArgs) texts(ctx context.Context, e *Env) (texts []string, err error) {
	if a.Source != "" && a.Sources != nil {
		return nil, errors.New("source and sources are mutually exclusive")
	} else if a.Source != "" {
		a.Sources, a.Hashes = []string{a.Source}, []string{a.Hash}
	}
	for i, location := range a.Sources {
		opts := source.Options{VerifySSL: true}
		if i < len(a.Hashes) && !strings.HasPrefix(location, "salt://") {
			opts.Hash = a.Hashes[i]
		}
		opts.UseETag = opts.Hash == ""
		from, err := source.Choose(ctx, e.Files, e.Saltenv, location, "", opts)
		if err != nil {
			return nil, err
		}
		text, err := renderSource(ctx, e, from, a.Template.Value, a.variables(nil))
		if err != nil {
			return nil, fmt.Errorf("Failed to load template file %s: %w", from, err)
		}
		texts = append(texts, text)
	}
	return texts, nil
}

func fileBlockReplace(ctx context.Context, e *Env, a struct {
	pathArg
	textedit.Block
	piecesArgs
	backupArg
	showArg
	Newline function.Opt[bool] `arg:"append_newline" doc:"Put a newline before the end marker; by default if the content lacks one."`
}) (state.Result, error) {
	path, err := a.existing()
	if err != nil {
		return state.Result{}, err
	}
	texts, err := a.texts(ctx, e)
	if err != nil {
		return state.Result{}, err
	}
	for _, line := range accumulatedLines(e, path) {
		if a.Content != "" {
			a.Content += "\n"
		}
		a.Content += line
	}
	a.Content += strings.Join(texts, "")
	edited, err := fsedit.Edit(path, a.Backup.Value, e.Test, func(text string) (string, error) {
		return a.Apply(text, a.Newline.Or(!strings.HasSuffix(a.Content, "\n")))
	})
	if err != nil {
		return state.Fail("Encountered error managing block: %v. See the log for details.", err), nil
	}
	return a.report(e, edited, "Changes would be made"), nil
}

// accumulators hold the texts of file.accumulated for one run.
type accumulators struct {
	sync.Mutex
	byFile  value.Dict             // of dicts of lists, by the accumulator's name
	readers map[[2]string][]string // the IDs that each file's accumulator is meant for
}

// accumulatorVariable returns the template variable "accumulator", if the file has any.
func accumulatorVariable(e *Env, path string) *value.Dict {
	all := state.PerRun[accumulators](e.Step)
	all.Lock()
	defer all.Unlock()
	if !all.byFile.Has(path) {
		return nil
	}
	return value.NewDict("accumulator", all.byFile.Dict(path).Copy())
}

// accumulatedLines returns the texts meant for this state, or else all for the file.
func accumulatedLines(e *Env, path string) []string {
	all := state.PerRun[accumulators](e.Step)
	all.Lock()
	defer all.Unlock()
	var own, every []string
	for name, texts := range all.byFile.Dict(path).All() {
		if every = append(every, lines(texts)...); slices.Contains(all.readers[[2]string{path, value.Str(name)}], e.Step.ID) {
			own = append(own, lines(texts)...)
		}
	}
	if own == nil {
		return every
	}
	return own
}

func fileAccumulated(_ context.Context, e *Env, a struct {
	named
	Filename  string `arg:"filename,required" doc:"The file that the text is for."`
	Text      []any  `arg:"text,required" doc:"One text, or a list."`
	RequireIn []any  `arg:"require_in" doc:"The file state that uses the text."`
	WatchIn   []any  `arg:"watch_in" doc:"The same."`
}) (state.Result, error) {
	var readers []string
	for _, entry := range slices.Concat(a.RequireIn, a.WatchIn) {
		if d, isDict := entry.(*value.Dict); !isDict {
			readers = append(readers, value.Str(entry))
		} else if d.Has("file") {
			readers = append(readers, value.Str(d.Get("file")))
		}
	}
	if a.Text == nil {
		return state.Fail("No text supplied for accumulator"), nil
	} else if readers == nil {
		return state.Fail("Orphaned accumulator %s in %s:%s", a.Name, e.Step.SLS, e.Step.ID), nil
	}
	all := state.PerRun[accumulators](e.Step)
	all.Lock()
	defer all.Unlock()
	if all.readers == nil {
		all.readers = map[[2]string][]string{}
	}
	key := [2]string{a.Filename, a.Name}
	all.readers[key] = append(all.readers[key], readers...)
	if !all.byFile.Has(a.Filename) {
		all.byFile.Set(a.Filename, value.NewDict())
	}
	texts, _ := value.Items(all.byFile.Dict(a.Filename).Get(a.Name))
	result := state.OK("")
	for _, text := range a.Text {
		if !slices.ContainsFunc(texts, func(have any) bool { return value.Equal(have, text) }) {
			texts, result = append(texts, text), state.OK("Accumulator %s for file %s was charged by text", a.Name, a.Filename)
		}
	}
	all.byFile.Dict(a.Filename).Set(a.Name, value.NewList(texts...))
	return result, nil
}

type addArgs struct {
	pathArg
	Text     any  `arg:"text" doc:"One text, or a list; each is added unless the file holds it."`
	MakeDirs bool `arg:"makedirs" doc:"Make missing parent folders."`
	piecesArgs
	showArg
}

// add finds the lines of the chunks that the file lacks, and has put place them.
func (a addArgs) add(ctx context.Context, e *Env, verb string, has func(text, chunk string) (bool, error),
	put func(text string, added []string) string, diff func(fsedit.Edited) string,
) (state.Result, error) {
	path, err := a.absolute()
	if err != nil {
		return state.Result{}, err
	}
	chunks, err := a.texts(ctx, e)
	if chunks == nil && a.Text != nil {
		chunks = lines(a.Text)
	}
	if err != nil || chunks == nil {
		return state.Fail("No text found to add. Give text, source or sources."), err
	}
	if !fsedit.Exists(path) {
		if !e.Test && !a.MakeDirs && !fsedit.IsDir(filepath.Dir(path)) {
			return state.Fail("%s: file not found", path), nil
		}
		if made, err := fileTouch(ctx, e, touchArgs{pathArg: a.pathArg, MakeDirs: a.MakeDirs}); e.Test || err != nil {
			return made, err
		}
	}
	var added []string
	edited, err := fsedit.Edit(path, "", e.Test, func(text string) (string, error) {
		for _, chunk := range chunks {
			if present, err := has(text, chunk); err != nil {
				return "", err
			} else if !present {
				added = append(added, pytext.SplitLines(chunk, false)...)
			}
		}
		if added == nil {
			return text, nil
		}
		return put(text, added), nil
	})
	result := state.OK("%s %d lines", verb, len(added))
	if !edited.Changed() {
		return state.OK("File %s is in correct state", path), err
	} else if e.Test {
		result = state.Would("File %s is set to be updated", path)
	}
	if !a.ShowChanges {
		return result.With("diff", hiddenDiff), err
	}
	return result.With("diff", diff(edited)), err
}

func fileAppend(ctx context.Context, e *Env, a struct {
	addArgs
	IgnoreWhitespace bool `arg:"ignore_whitespace" default:"true" doc:"False looks for each text as a regular expression."`
}) (state.Result, error) {
	has := textedit.HasLines
	if !a.IgnoreWhitespace {
		has = func(text, chunk string) (bool, error) {
			if strings.Contains(text, chunk) {
				return true, nil
			}
			return textedit.Search(chunk, pyre.Multiline, text)
		}
	}
	put := func(text string, added []string) string {
		return textedit.EndLine(text) + strings.Join(added, "\n") + "\n"
	}
	return a.add(ctx, e, "Appended", has, put, func(edited fsedit.Edited) string {
		return strings.Join(textedit.Unified(pytext.SplitLines(edited.Before, false), pytext.SplitLines(edited.After, false), "", ""), "\n")
	})
}

func filePrepend(ctx context.Context, e *Env, a struct {
	addArgs
	Header bool `arg:"header" doc:"Add the text unless the file starts with it."`
}) (state.Result, error) {
	has := textedit.HasLines
	if a.Header {
		has = func(string, string) (bool, error) { return false, nil }
	}
	return a.add(ctx, e, "Prepended", has, func(text string, added []string) string {
		preface := strings.Join(added, "\n") + "\n"
		if strings.HasPrefix(textedit.EndLine(text), preface) {
			return text
		}
		return preface + text
	}, fsedit.Edited.Diff)
}

type commentArgs struct {
	pathArg
	Regex string `arg:"regex,required" doc:"Python regular expression of the lines, without the comment mark."`
	Char  string `arg:"char" default:"#" doc:"The comment mark."`
	backupArg
}

// toggle comments or uncomments if the pattern todo is in the file. The pattern done tells that it has happened.
func (a commentArgs) toggle(e *Env, undo bool, todo, done string) (result state.Result, found bool, err error) {
	path, err := a.existing()
	if err != nil {
		return result, false, err
	}
	var due, settled bool
	edited, err := fsedit.Edit(path, a.Backup.Value, e.Test, func(text string) (string, error) {
		if due, err = textedit.Search(todo, pyre.Multiline, text); due {
			text, err = textedit.Comment(text, a.Regex, a.Char, undo)
		}
		if err == nil {
			settled, err = textedit.Search(done, pyre.Multiline, text)
		}
		return text, err
	})
	word, title := "commented", "Commented"
	if undo {
		word, title = "uncommented", "Uncommented"
	}
	switch {
	case !edited.Changed() && (settled || !due):
		return state.OK("Pattern already %s", word), settled, err
	case !edited.Changed():
		return state.Fail("Expected %s lines not found", word), true, err
	case e.Test:
		return state.Would("File %s is set to be updated", path).With(path, "updated"), true, err
	}
	return state.OK("%s lines successfully", title).With("diff", edited.Diff()), true, err
}

var anchors = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:\(\?[iLmsux]\))?\^?(.*?)\$?$`) })

func fileComment(_ context.Context, e *Env, a struct {
	commentArgs
	IgnoreMissing bool `arg:"ignore_missing" doc:"Succeed if no line matches."`
}) (state.Result, error) {
	bare := anchors().ReplaceAllString(a.Regex, "$1")
	result, found, err := a.toggle(e, false, `^(?!\s*`+a.Char+`)\s*`+bare, a.Char+bare)
	if !found && a.IgnoreMissing {
		return state.OK("Pattern not found and ignore_missing set to True"), err
	} else if !found {
		return state.Fail("%s: Pattern not found", bare), err
	}
	return result, err
}

func fileUncomment(_ context.Context, e *Env, a commentArgs) (state.Result, error) {
	bare := strings.TrimLeft(a.Regex, "^")
	result, found, err := a.toggle(e, true, a.Char+"[ \t]*"+bare, "^[ \t]*"+bare)
	if !found {
		return state.Fail("%s: Pattern not found", a.Regex), err
	}
	return result, err
}
