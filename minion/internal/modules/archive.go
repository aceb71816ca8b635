package modules

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/unpack"
)

type packArgs struct {
	Cwd   string `arg:"cwd,keyword"`
	Runas string `arg:"runas,keyword"`
}

// lines runs an archiver and returns what it prints.
func (a packArgs) lines(ctx context.Context, e *Env, args ...string) ([]string, error) {
	ran, err := e.Run(ctx, command.Spec{Args: args, Dir: a.Cwd, User: a.Runas, MergeStderr: true})
	return strings.FieldsFunc(ran.Stdout, func(r rune) bool { return r == '\n' }), cmp.Or(err, ran.Err(args[0]))
}

func expandGlobs(patterns []string) (paths []string) {
	for _, pattern := range patterns {
		if found, _ := filepath.Glob(pattern); filepath.IsAbs(pattern) && found != nil {
			paths = append(paths, found...)
		} else {
			paths = append(paths, pattern)
		}
	}
	return paths
}

func archiveFunctions() []*env.Func {
	compressor := func(program string) *env.Func {
		return function.Define("archive."+program, "Run "+program+" on a file.", func(ctx context.Context, e *Env, a struct {
			Path    string     `arg:"sourcefile,required,alias=gzipfile"`
			Options shellWords `arg:"options,keyword"`
			packArgs
		}) ([]string, error) {
			return a.lines(ctx, e, slices.Concat([]string{program}, a.Options, []string{"--", a.Path})...)
		}).Lacks("template")
	}
	return []*env.Func{
		compressor("gzip"), compressor("gunzip"),
		function.Define("archive.list", "List a tar or zip archive, local or remote.", archiveList).Lacks("options", "source_hash"),
		function.Define("archive.tar", "Run tar.", func(ctx context.Context, e *Env, a struct {
			Options shellWords `arg:"options,required" doc:"Such as czf; the archive follows them."`
			Path    string     `arg:"tarfile,required"`
			Sources []string   `arg:"sources,comma"`
			Dest    string     `arg:"dest" doc:"Folder to extract into."`
			packArgs
		}) ([]string, error) {
			args := slices.Concat([]string{"tar"}, a.Options, []string{a.Path})
			if a.Dest != "" {
				args = append(args, "-C", a.Dest)
			}
			return a.lines(ctx, e, slices.Concat(args, []string{"--"}, expandGlobs(a.Sources))...)
		}).Lacks("template"),
		function.Define("archive.zip", "Make a zip file with the zip program.", func(ctx context.Context, e *Env, a struct {
			Path    string   `arg:"zip_file,required"`
			Sources []string `arg:"sources,required,comma"`
			packArgs
		}) ([]string, error) {
			return a.lines(ctx, e, slices.Concat([]string{"zip", "-r", a.Path, "--"}, expandGlobs(a.Sources))...)
		}).Alias("archive.cmd_zip").Lacks("template"),
		function.Define("archive.unzip", "Extract a zip file, and list it.", func(ctx context.Context, _ *Env, a struct {
			Path     localPath `arg:"zip_file,required"`
			Dest     localPath `arg:"dest,required"`
			Excludes []string  `arg:"excludes,comma"`
			Password string    `arg:"password,keyword"`
			Modes    bool      `arg:"extract_perms,keyword" default:"true"`
		}) ([]string, error) {
			if err := os.MkdirAll(string(a.Dest), 0o777); err != nil {
				return nil, err
			}
			skip := func(name string) bool { return slices.Contains(a.Excludes, name) }
			return unpack.Archive{Path: string(a.Path), Format: unpack.Zip, Password: a.Password, NoModes: !a.Modes, Skip: skip}.Extract(ctx, string(a.Dest))
		}).Alias("archive.cmd_unzip").Lacks("options", "runas", "template"),
	}
}

func archiveList(ctx context.Context, e *Env, a struct {
	Location string `arg:"name,required"`
	Format   string `arg:"archive_format"`
	Strip    int    `arg:"strip_components,keyword"`
	Verbose  bool   `arg:"verbose,keyword" doc:"Sort the names by kind."`
	Saltenv  string `arg:"saltenv,keyword"`
}) (any, error) {
	path, err := e.Files.Path(ctx, a.Location, e.SaltenvOr(a.Saltenv))
	if err != nil {
		return nil, err
	}
	format := cmp.Or(unpack.Format(a.Format), unpack.Guess(path))
	contents, err := unpack.Archive{Path: path, Format: format, Strip: max(a.Strip, 0)}.List(ctx)
	if format == unpack.Tar { // for a zip file, Salt lists the implied folders too
		contents.Dirs = slices.DeleteFunc(contents.Dirs, func(name string) bool { return !contents.Members[name] })
	}
	if a.Verbose {
		return contents, err
	}
	return slices.Sorted(slices.Values(slices.Concat(contents.Dirs, contents.Files, contents.Links))), err
}
