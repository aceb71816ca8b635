package modules

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/source"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

type editOptions struct {
	Backup      function.Opt[fsedit.Suffix] `arg:"backup" default:".bak" doc:"Ending of a copy of the old file; False for none."`
	DryRun      bool                        `arg:"dry_run"`
	ShowChanges bool                        `arg:"show_changes,keyword" default:"true" doc:"Return a diff, not a boolean."`
}

type linesArgs struct {
	onePath
	Lines []string `arg:"*args"`
	Given []string `arg:"args" doc:"The lines, for those that would read as keywords."`
}

// holds declares a function that tests a file's text. A missing file holds nothing.
func holds[A interface{ path() string }](name, doc string, test func(a A, text string) (bool, error)) *env.Func {
	return plain(name, doc, func(a A) (bool, error) {
		text, err := fsedit.ReadText(a.path())
		if errors.Is(err, fs.ErrNotExist) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		return test(a, text)
	})
}

func (a onePath) path() string { return string(a.Path) }

func fileTextFunctions() []*env.Func {
	writing := func(name, doc, verb string, combine func(old, added string) string) *env.Func {
		return plain(name, doc, func(a linesArgs) (string, error) {
			old, err := fsedit.ReadText(a.path())
			if err != nil && !errors.Is(err, fs.ErrNotExist) && name != "file.write" {
				return "", err
			}
			lines := slices.Concat(a.Lines, a.Given)
			return fmt.Sprintf(`%s %d lines to "%s"`, verb, len(lines), a.Path),
				fsedit.WriteText(a.path(), combine(old, strings.Join(append(lines, ""), "\n")), fsedit.Perms{})
		})
	}
	commenting := func(name, doc string, comment bool) *env.Func {
		return plain(name, doc, func(a struct {
			onePath
			Regex   string                      `arg:"regex,required"`
			Char    string                      `arg:"char" default:"#"`
			Comment function.Opt[bool]          `arg:"cmnt,keyword"`
			Backup  function.Opt[fsedit.Suffix] `arg:"backup" default:".bak"`
		}) (any, error) {
			edited, err := fsedit.Edit(a.path(), a.Backup.Value, false, func(text string) (string, error) {
				return textedit.Comment(text, a.Regex, a.Char, !a.Comment.Or(comment))
			})
			var before, after []string // Salt's diff is of the changed lines alone
			was, is := textedit.Lines(edited.Before), textedit.Lines(edited.After)
			for i := range min(len(was), len(is)) {
				if was[i] != is[i] {
					before, after = append(before, was[i]), append(after, is[i])
				}
			}
			if !edited.Changed() {
				return false, err
			}
			return strings.Join(textedit.Unified(before, after, "", ""), ""), err
		})
	}
	return []*env.Func{
		plain("file.read", "Return a file's content.", func(a struct {
			onePath
			Binary bool `arg:"binary"`
		}) (any, error) {
			text, err := fsedit.ReadText(a.path())
			if a.Binary {
				return value.Bytes(text), err
			}
			return value.TextOrBytes(text), err
		}),
		writing("file.write", "Replace a file's content by lines.", "Wrote", func(_, added string) string { return added }),
		writing("file.append", "Add lines at a file's end.", "Wrote", func(old, added string) string { return textedit.EndLine(old) + added }),
		writing("file.prepend", "Add lines at a file's start.", "Prepended", func(old, added string) string { return added + old }),
		commenting("file.comment", "Comment out the lines that match.", true).Alias("file.comment_line"),
		commenting("file.uncomment", "Restore the commented lines that match.", false),
		holds("file.contains", "Tell whether a file holds a text.", func(a struct {
			onePath
			Text string `arg:"text,required"`
		}, text string) (bool, error) {
			return strings.Contains(text, strings.TrimSpace(a.Text)), nil
		}),
		holds("file.contains_glob", "Tell whether a file's text matches a glob.", func(a struct {
			onePath
			Glob string `arg:"glob_expr,required"`
		}, text string) (bool, error) {
			return fnmatch.Match(a.Glob, text), nil
		}),
		holds("file.contains_regex", "Tell whether a line of a file matches.", func(a struct {
			onePath
			Regex string `arg:"regex,required"`
			Strip string `arg:"lchar"`
		}, text string) (bool, error) {
			for line := range strings.Lines(text) {
				if found, err := textedit.Search(a.Regex, 0, strings.TrimLeft(line, a.Strip)); found || err != nil {
					return found, err
				}
			}
			return false, nil
		}),
		plain("file.search", "Tell whether a regular expression occurs in a file.", func(a struct {
			onePath
			Pattern       string         `arg:"pattern,required"`
			Flags         textedit.Flags `arg:"flags" default:"8"`
			BufSize       any            `arg:"bufsize" doc:"Has no effect."`
			IgnoreMissing bool           `arg:"ignore_if_missing"`
			Multiline     bool           `arg:"multiline"`
		}) (bool, error) {
			if a.Multiline {
				a.Flags |= textedit.Flags(pyre.Multiline)
			}
			return searchFile(a.path(), textedit.Replace{Pattern: a.Pattern, Flags: a.Flags}, a.IgnoreMissing)
		}),
		plain("file.replace", "Replace the matches of a regular expression in a file.", fileReplace),
		function.Define("file.patch", "Run the patch program, and return what cmd.run_all does.", filePatch),
		plain("file.blockreplace", "Replace the text between two markers.", func(a struct {
			onePath
			textedit.Block
			editOptions
			Newline bool `arg:"append_newline,keyword"`
		}) (any, error) {
			edited, err := fsedit.Edit(a.path(), a.Backup.Value, a.DryRun, func(text string) (string, error) { return a.Apply(text, a.Newline) })
			return edited.Shown(a.ShowChanges), err
		}),
		function.Define("file.line", "Add, replace or delete one line.", func(_ context.Context, e *Env, a struct {
			onePath
			textedit.Line
			ShowChanges bool `arg:"show_changes" default:"true"`
			Backup      bool `arg:"backup"`
			Quiet       bool `arg:"quiet" doc:"Return False for a missing file."`
		}) (any, error) {
			if a.Quiet && !fsedit.IsFile(a.path()) {
				return false, nil
			}
			edited, err := fsedit.Edit(a.path(), fsedit.TimedSuffix(a.Backup), e.Opts.Get("test") == true, a.Apply)
			return edited.Shown(a.ShowChanges && edited.Changed()), err
		}),
		function.Define("file.grep", "Run grep, and return what cmd.run_all does.", func(ctx context.Context, e *Env, a struct {
			onePath
			Pattern string   `arg:"pattern,required"`
			Options []string `arg:"*opts"`
		}) (any, error) {
			paths, _ := filepath.Glob(a.path())
			if paths == nil {
				paths = []string{a.path()}
			}
			words := slices.Concat([]string{"grep"}, strings.Fields(strings.Join(a.Options, " ")), []string{"-e", a.Pattern, "--"}, paths)
			return e.Call(ctx, "cmd.run_all", []any{value.StringList(words)}, value.NewDict("ignore_retcode", true))
		}),
		function.Define("file.get_diff", "Return the diff of two files, local or remote.", fileGetDiff),
		function.Define("file.source_list", "Return the first source that exists, and its digest.", func(ctx context.Context, e *Env, a struct {
			Source  any    `arg:"source,required"`
			Hash    string `arg:"source_hash,required"`
			Saltenv string `arg:"saltenv,required"`
		}) (any, error) {
			chosen, err := source.Choose(ctx, e.Files, e.SaltenvOr(a.Saltenv), a.Source, "", source.Options{Hash: a.Hash, VerifySSL: true})
			if err != nil {
				return nil, err
			}
			return value.Tuple{chosen.Location, chosen.Hash}, nil
		}),
		function.Define("file.apply_template_on_contents", "Render a text.", func(ctx context.Context, e *Env, a struct {
			Text     string      `arg:"contents,required"`
			Engine   string      `arg:"template,required"`
			Context  *value.Dict `arg:"context"`
			Defaults *value.Dict `arg:"defaults"`
			Saltenv  string      `arg:"saltenv"`
		}) (string, error) {
			vars := a.Defaults.Clone()
			vars.Update(a.Context)
			return e.Scope().Template(ctx, a.Engine, render.Source{Text: a.Text, Name: "contents", Saltenv: e.SaltenvOr(a.Saltenv), Vars: vars})
		}),
	}
}

func searchFile(path string, search textedit.Replace, ignoreMissing bool) (found bool, err error) {
	if ignoreMissing && !fsedit.Exists(path) {
		return false, nil
	}
	_, err = fsedit.EditIn(search.Encoding, path, "", true, func(text string) (_ string, err error) {
		found, err = textedit.Search(search.Pattern, search.RegexFlags(), text)
		return text, err
	})
	return found, err
}

func fileReplace(a struct {
	onePath
	textedit.Replace
	editOptions
	SearchOnly    bool `arg:"search_only,keyword"`
	IgnoreMissing bool `arg:"ignore_if_missing,keyword"`
	PreserveInode bool `arg:"preserve_inode,keyword" doc:"Has no effect: the file is replaced in one step."`
}) (any, error) {
	if a.SearchOnly || a.IgnoreMissing && !fsedit.Exists(a.path()) {
		return searchFile(a.path(), a.Replace, a.IgnoreMissing)
	}
	edited, err := fsedit.EditIn(a.Encoding, a.path(), a.Backup.Value, a.DryRun, a.Apply)
	return edited.Shown(a.ShowChanges), err
}

func fileGetDiff(ctx context.Context, e *Env, a struct {
	First       string `arg:"file1,required"`
	Second      string `arg:"file2,required"`
	Saltenv     string `arg:"saltenv"`
	ShowNames   bool   `arg:"show_filenames" default:"true"`
	ShowChanges bool   `arg:"show_changes" default:"true"`
	Template    bool   `arg:"template" doc:"Hide the diff if the option obfuscate_templates is set."`
	FirstHash   string `arg:"source_hash_file1" doc:"Has no effect: a file on the web is fetched anew."`
	SecondHash  string `arg:"source_hash_file2" doc:"The same."`
	textedit.Ignore
}) (any, error) {
	before, firstPath, err := e.Files.Text(ctx, a.First, e.SaltenvOr(a.Saltenv))
	after, secondPath, otherErr := e.Files.Text(ctx, a.Second, e.SaltenvOr(a.Saltenv))
	switch err = errors.Join(err, otherErr); {
	case err != nil:
		return nil, err
	case before == after && a.IgnoresAny():
		return value.Tuple{false, ""}, nil
	case before == after:
		return "", nil
	case a.Template && value.Truth(configValue(e, "obfuscate_templates", nil)):
		return "<Obfuscated Template>", nil
	case !a.ShowChanges:
		return "<show_changes=False>", nil
	}
	diff := textedit.Describe(before, after)
	if body, unified := strings.CutPrefix(diff, "--- \n+++ \n"); unified && a.ShowNames {
		diff = "--- " + firstPath + "\n+++ " + secondPath + "\n" + body
	}
	if a.IgnoresAny() {
		return value.Tuple{!a.Alike(before, after), diff}, nil
	}
	return diff, nil
}
