package modules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/serialize"
)

var errNotDicts = errors.New("Cannot update using non-dict types in dictupdate.update()")

type mergeOptions struct {
	Strategy   string `arg:"strategy" default:"smart"`
	Renderer   string `arg:"renderer" default:"yaml"`
	MergeLists bool   `arg:"merge_lists"`
}

type treePathArgs struct {
	Path    string `arg:"path,required"`
	Saltenv string `arg:"saltenv" default:"base"`
}

func slsutilFunctions() []*env.Func {
	exists := func(listings ...files.Listing) func(context.Context, *Env, treePathArgs) (bool, error) {
		return func(ctx context.Context, e *Env, a treePathArgs) (bool, error) { return inTree(ctx, e, a, listings...) }
	}
	return []*env.Func{
		function.Define("slsutil.renderer", "Render a file or a text, with further keywords as variables.", slsutilRenderer),
		function.Define("slsutil.update", "Merge one dict into another, in place.", func(_ context.Context, _ *Env, a struct {
			Dest       *value.Dict `arg:"dest,required"`
			Upd        *value.Dict `arg:"upd,required"`
			Recursive  bool        `arg:"recursive_update" default:"true"`
			MergeLists bool        `arg:"merge_lists"`
		}) (*value.Dict, error) {
			if a.Dest == nil || a.Upd == nil {
				return nil, errNotDicts
			} else if a.Recursive {
				value.MergeInto(a.Dest, a.Upd, value.Recurse, a.MergeLists)
			} else {
				a.Dest.Update(a.Upd)
			}
			return a.Dest, nil
		}),
		function.Define("slsutil.merge", "Return two dicts merged.", func(_ context.Context, _ *Env, a struct {
			A *value.Dict `arg:"obj_a,required"`
			B *value.Dict `arg:"obj_b,required"`
			mergeOptions
		}) (*value.Dict, error) {
			return value.Merge(a.A, a.B, value.Strategy(a.Strategy), a.MergeLists), nil
		}),
		function.Define("slsutil.merge_all", "Return a list of dicts merged.", func(_ context.Context, _ *Env, a struct {
			Dicts []*value.Dict `arg:"lst,required"`
			mergeOptions
		}) (*value.Dict, error) {
			merged := value.NewDict()
			for _, d := range a.Dicts {
				merged = value.Merge(merged, d, value.Strategy(a.Strategy), a.MergeLists)
			}
			return merged, nil
		}),
		function.Define("slsutil.serialize", "Write data as yaml, json, configparser, toml or python.", slsutilSerialize),
		function.Define("slsutil.deserialize", "Read yaml, json or configparser.", func(_ context.Context, _ *Env, a struct {
			Format string `arg:"serializer,required"`
			Text   string `arg:"stream_or_string,required"`
		}) (any, error) {
			if a.Format == "yaml" {
				return yaml.Load(a.Text)
			}
			return serialize.Load(a.Format, a.Text, nil)
		}),
		function.Define("slsutil.boolstr", "Return one of two texts by a value's truth.", func(_ context.Context, _ *Env, a struct {
			Value any    `arg:"value,required"`
			True  string `arg:"true" default:"true"`
			False string `arg:"false" default:"false"`
		}) (string, error) {
			if value.Truth(a.Value) {
				return a.True, nil
			}
			return a.False, nil
		}),
		function.Define("slsutil.banner", "Return a comment box that says a file is managed.", slsutilBanner),
		function.Define("slsutil.file_exists", "Tell whether the state tree holds a file.", exists(files.ListFiles)),
		function.Define("slsutil.dir_exists", "Tell whether the state tree holds a folder.", exists(files.ListDirs)),
		function.Define("slsutil.path_exists", "Tell whether the state tree holds a file or folder.", exists(files.ListFiles, files.ListDirs)),
		function.Define("slsutil.findup", "Find a file in a folder of the state tree or above it.", slsutilFindup),
		function.Define("defaults.merge", "Merge src over dest.", defaultsMerge),
		function.Define("defaults.update", "Merge defaults below each value of a dict.", defaultsUpdate),
		function.Define("defaults.deepcopy", "Return a deep copy.", func(_ context.Context, _ *Env, a struct {
			Source any `arg:"source,required"`
		}) (any, error) {
			return value.Copy(a.Source), nil
		}),
		function.Define("defaults.get", "Return formula:key from that formula's defaults.yaml or defaults.json.", defaultsGet),
	}
}

func slsutilRenderer(ctx context.Context, e *Env, a struct {
	Path     string      `arg:"path"`
	Text     string      `arg:"string"`
	Renderer string      `arg:"default_renderer" default:"jinja|yaml"`
	Saltenv  string      `arg:"saltenv,keyword" default:"base"`
	SLS      string      `arg:"sls,keyword"`
	Vars     *value.Dict `arg:"**kwargs"`
}) (any, error) {
	source := render.Source{Text: a.Text, Name: files.Redact(a.Path), Saltenv: a.Saltenv, SLS: a.SLS, Renderer: a.Renderer, Vars: templateVars(a.Vars)}
	switch {
	case a.Path == "" && a.Text == "":
		return nil, function.Invalid("Must pass path or string.")
	case a.Path != "" && a.Text != "":
		return nil, function.Invalid("Must not pass both path and string.")
	case a.Path != "":
		var err error
		if source.Text, source.Path, err = e.Files.Text(ctx, a.Path, a.Saltenv); errors.Is(err, fs.ErrNotExist) {
			e.Log.Error("Template does not exist: " + source.Name) // and renders as {}, which formulas rely on
		} else if err != nil {
			return nil, err
		}
	}
	return e.Scope().Render(ctx, source)
}

func slsutilSerialize(_ context.Context, _ *Env, a struct {
	Format        string             `arg:"serializer,required"`
	Data          any                `arg:"obj,required"`
	FlowStyle     any                `arg:"default_flow_style,keyword"`
	AllowUnicode  bool               `arg:"allow_unicode,keyword"`
	Indent        function.Opt[int]  `arg:"indent,keyword"`
	Width         int                `arg:"width,keyword"`
	SortKeys      function.Opt[bool] `arg:"sort_keys,keyword"`
	ExplicitStart bool               `arg:"explicit_start,keyword"`
	EnsureASCII   bool               `arg:"ensure_ascii,keyword"`
}) (string, error) {
	switch a.Format {
	case "yaml":
		text, err := yaml.Dump(a.Data, yaml.DumpOptions{Style: yaml.StyleOf(a.FlowStyle), Indent: a.Indent.Value, Width: a.Width,
			ASCII: !a.AllowUnicode, KeepOrder: !a.SortKeys.Or(true), ExplicitStart: a.ExplicitStart})
		return strings.TrimSuffix(strings.TrimSuffix(text, "\n...\n"), "\n"), err
	case "json":
		return pyjson.Dumps(a.Data, pyjson.Options{Indent: strings.Repeat(" ", max(0, min(a.Indent.Value, 64))), Lines: a.Indent.Set,
			SortKeys: a.SortKeys.Value, ASCII: a.EnsureASCII})
	}
	return serialize.Dump(a.Format, a.Data, nil)
}

func slsutilBanner(_ context.Context, _ *Env, a struct {
	Width   int                  `arg:"width" default:"72"`
	Comment string               `arg:"commentchar" default:"#"`
	Border  string               `arg:"borderchar" default:"#"`
	Start   function.Opt[string] `arg:"blockstart"`
	End     function.Opt[string] `arg:"blockend"`
	Title   string               `arg:"title" default:"THIS FILE IS MANAGED BY SALT - DO NOT EDIT"`
	Text    string               `arg:"text" default:"The contents of this file are managed by Salt. Any changes to this file may be overwritten automatically and without warning."`
	Newline bool                 `arg:"newline"`
}) (string, error) {
	left, right := strings.TrimRight(a.Comment, " \t"), strings.TrimSpace(a.Comment)
	inner := a.Width - len(left) - len(right) - 2
	if inner <= 0 || a.Width > 10000 {
		return "", function.Invalid("Width is too small to render banner")
	}
	pad := func(n int) string { return strings.Repeat(" ", max(n, 0)) }
	first, _ := utf8.DecodeRuneInString(cmp.Or(a.Border, " "))
	border := a.Comment + strings.Repeat(string(first), inner+2) + right
	spacer := a.Comment + pad(a.Width-2*len(a.Comment)) + a.Comment
	var lines []string
	box := func(text string, centred bool) {
		for line := range strings.Lines(pytext.Fill(text, inner, "")) {
			line = strings.TrimSuffix(line, "\n")
			gap, before := inner-utf8.RuneCountInString(line), 0
			if centred {
				before = gap/2 + gap&inner&1 // as Python's str.center rounds
			}
			lines = append(lines, left+" "+pad(before)+line+pad(gap-before)+" "+right)
		}
	}
	if a.Start.Set {
		lines = append(lines, a.Start.Value)
	}
	lines = append(lines, border, spacer)
	box(a.Title, true)
	lines = append(lines, spacer)
	box(a.Text, false)
	lines = append(lines, border)
	if a.End.Set {
		lines = append(lines, a.End.Value)
	}
	if a.Newline {
		lines = append(lines, "")
	}
	return strings.Join(lines, "\n"), nil
}

func inTree(ctx context.Context, e *Env, a treePathArgs, listings ...files.Listing) (bool, error) {
	for _, listing := range listings {
		if paths, err := e.Files.Source.List(ctx, listing, a.Saltenv, ""); err != nil || slices.Contains(paths, a.Path) {
			return err == nil, err
		}
	}
	return false, nil
}

func slsutilFindup(ctx context.Context, e *Env, a struct {
	Start   string   `arg:"startpath,required"`
	Names   []string `arg:"filenames,required"`
	Saltenv string   `arg:"saltenv" default:"base"`
}) (string, error) {
	exists := func(name string) (bool, error) {
		return inTree(ctx, e, treePathArgs{name, a.Saltenv}, files.ListFiles, files.ListDirs)
	}
	dir := path.Clean(a.Start)
	if ok, err := exists(dir); err != nil || !ok && dir != "." {
		return "", cmp.Or(err, function.Invalid("Starting path not found in the state tree: %s", dir))
	}
	for ; ; dir = path.Dir(dir) {
		for _, name := range a.Names {
			if ok, err := exists(path.Join(dir, name)); ok || err != nil {
				return path.Join(dir, name), err
			}
		}
		if dir == "." {
			return "", errors.New("File pattern(s) not found in path ancestry")
		}
	}
}

func destination(dest *value.Dict, inPlace bool) (*value.Dict, error) {
	if !inPlace {
		return dest.Copy(), nil
	} else if dest == nil {
		return nil, &function.ArgumentError{Message: "Can't perform in-place merge into NoneType"}
	}
	return dest, nil
}

func defaultsMerge(_ context.Context, _ *Env, a struct {
	Dest        *value.Dict `arg:"dest,required"`
	Src         *value.Dict `arg:"src,required"`
	MergeLists  bool        `arg:"merge_lists"`
	InPlace     bool        `arg:"in_place" default:"true"`
	ConvertNone bool        `arg:"convert_none" default:"true"`
}) (*value.Dict, error) {
	dest, err := destination(a.Dest, a.InPlace)
	if err == nil {
		value.MergeInto(dest, a.Src, value.Recurse, a.MergeLists)
	}
	return dest, err
}

func defaultsUpdate(_ context.Context, _ *Env, a struct {
	Dest        *value.Dict `arg:"dest,required"`
	Defaults    *value.Dict `arg:"defaults,required"`
	MergeLists  bool        `arg:"merge_lists" default:"true"`
	InPlace     bool        `arg:"in_place" default:"true"`
	ConvertNone bool        `arg:"convert_none" default:"true"`
}) (*value.Dict, error) {
	dest, err := destination(a.Dest, a.InPlace)
	for key, v := range dest.All() {
		own, ok := v.(*value.Dict)
		if !ok && v != nil {
			return nil, errNotDicts
		}
		dest.Set(key, value.Merge(a.Defaults, own, value.Recurse, a.MergeLists))
	}
	return dest, err
}

func defaultsGet(ctx context.Context, e *Env, a struct {
	keyArgs
	Default any `arg:"default" default:""`
}) (any, error) {
	formula, key, nested := strings.Cut(a.Key, ":")
	var defaults any
	for _, name := range []string{"defaults.yaml", "defaults.json"} {
		text, _, err := e.Files.Text(ctx, "salt://"+formula+"/"+name, e.SaltenvOr(""))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err == nil && path.Ext(name) == ".json" {
			defaults, err = pyjson.Loads(text)
		} else if err == nil {
			defaults, err = yaml.Load(text)
		}
		if err != nil {
			return nil, fmt.Errorf("%s/%s: %w", formula, name, err)
		}
		break
	}
	if nested {
		return lookup(defaults, key, "", a.Default), nil
	}
	return defaults, nil
}
