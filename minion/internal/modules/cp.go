package modules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/files"
)

type sourceArgs struct {
	Path    string `arg:"path,required" doc:"A salt, http, https or file URL, or a local path."`
	Saltenv string `arg:"saltenv"`
}

type listArgs struct {
	Saltenv string `arg:"saltenv"`
	Prefix  string `arg:"prefix" default:""`
}

type getArgs struct {
	Path     string `arg:"path,required"`
	Dest     string `arg:"dest,required"`
	Saltenv  string `arg:"saltenv"`
	Makedirs bool   `arg:"makedirs"`
	Template string `arg:"template" doc:"Render path and dest with this engine."`
	Gzip     any    `arg:"gzip" doc:"Accepted; transfers are not compressed."`
}

type cacheDirArgs struct {
	sourceArgs
	IncludeEmpty bool   `arg:"include_empty"`
	Include      string `arg:"include_pat" doc:"A glob, or E@ and a regular expression."`
	Exclude      string `arg:"exclude_pat"`
}

// orAbsent gives Salt's answer for a missing file, which is a value and no error.
func orAbsent(v any, err error, absent any) (any, error) {
	if errors.Is(err, fs.ErrNotExist) {
		return absent, nil
	}
	return v, err
}

func cpFunctions() []*env.Func {
	list := func(listing files.Listing) func(context.Context, *Env, listArgs) ([]string, error) {
		return func(ctx context.Context, e *Env, a listArgs) ([]string, error) {
			return e.Files.Source.List(ctx, listing, e.SaltenvOr(a.Saltenv), a.Prefix)
		}
	}
	return append(cpTransferFunctions(),
		function.Define("cp.envs", "Return the environments of the file server.", func(ctx context.Context, e *Env, _ none) ([]string, error) {
			return e.Files.Source.Envs(ctx)
		}),
		function.Define("cp.list_master", "Return the files of the file server.", list(files.ListFiles)),
		function.Define("cp.list_master_dirs", "Return the folders of the file server.", list(files.ListDirs)),
		function.Define("cp.list_master_symlinks", "Return the links of the file server, and their targets.", func(ctx context.Context, e *Env, a listArgs) (map[string]string, error) {
			return e.Files.Source.Symlinks(ctx, e.SaltenvOr(a.Saltenv), a.Prefix)
		}),
		function.Define("cp.list_states", "Return the names of the SLS files.", cpListStates),
		function.Define("cp.cache_file", "Fetch a file into the cache and return its path, or False.", cpCacheFile).Lacks("source_hash"),
		function.Define("cp.cache_files", "Fetch several files into the cache and return their paths.", func(ctx context.Context, e *Env, a struct {
			Paths   []string `arg:"paths,required,comma"`
			Saltenv string   `arg:"saltenv"`
		}) ([]any, error) {
			cached := make([]any, len(a.Paths))
			for i, location := range a.Paths {
				var err error
				if cached[i], err = cpCacheFile(ctx, e, cacheFileArgs{sourceArgs{location, a.Saltenv}, true, false}); err != nil {
					return nil, err
				}
			}
			return cached, nil
		}),
		function.Define("cp.cache_dir", "Fetch a folder into the cache and return its files.", cpCacheDir),
		function.Define("cp.cache_master", "Fetch a whole environment into the cache.", func(ctx context.Context, e *Env, a listArgs) ([]string, error) {
			return cpCacheDir(ctx, e, cacheDirArgs{sourceArgs: sourceArgs{"salt://", a.Saltenv}})
		}),
		function.Define("cp.is_cached", "Return the path of a file's cached copy, or ''.", func(_ context.Context, e *Env, a sourceArgs) (any, error) {
			cached, err := e.Files.CachePath(a.Path, e.SaltenvOr(a.Saltenv))
			if err == nil {
				_, err = os.Stat(cached)
			}
			return orAbsent(cached, err, "")
		}),
		function.Define("cp.hash_file", "Return a file's hash and its type.", func(ctx context.Context, e *Env, a sourceArgs) (any, error) {
			hash, err := e.Files.Hash(ctx, a.Path, e.SaltenvOr(a.Saltenv))
			return orAbsent(hash, err, "")
		}),
		function.Define("cp.stat_file", "Return the mode of a file on the file server.", cpStatFile),
		function.Define("cp.get_file_str", "Return a file's content, or False.", func(ctx context.Context, e *Env, a sourceArgs) (any, error) {
			text, _, err := e.Files.Text(ctx, a.Path, e.SaltenvOr(a.Saltenv))
			return orAbsent(value.TextOrBytes(text), err, false)
		}),
		function.Define("cp.get_file", "Copy a file from the file server, and return where to, or ''.", cpGetFile),
		function.Define("cp.get_dir", "Copy a folder from the file server into dest.", cpGetDir),
		function.Define("cp.get_url", "Copy a URL to dest, or into the cache; with dest=None return its content.", cpGetURL).Lacks("source_hash"),
		function.Define("cp.get_template", "Render a file into dest, with further keywords as variables.", cpGetTemplate),
	)
}

type cacheFileArgs struct {
	sourceArgs
	VerifySSL bool `arg:"verify_ssl,keyword" default:"true"`
	UseETag   bool `arg:"use_etag,keyword"`
}

func cpCacheFile(ctx context.Context, e *Env, a cacheFileArgs) (any, error) {
	if files.IsWeb(a.Path) {
		return e.Files.Download(ctx, a.Path, e.SaltenvOr(a.Saltenv), files.WebOptions{SkipVerify: !a.VerifySSL, UseETag: a.UseETag})
	}
	cached, err := e.Files.Cache(ctx, a.Path, e.SaltenvOr(a.Saltenv))
	return orAbsent(cached, err, false)
}

func cpListStates(ctx context.Context, e *Env, a listArgs) ([]string, error) {
	paths, err := e.Files.Source.List(ctx, files.ListFiles, e.SaltenvOr(a.Saltenv), "")
	var names []string
	for _, file := range paths {
		if name, ok := strings.CutSuffix(file, ".sls"); ok {
			names = append(names, strings.ReplaceAll(strings.TrimSuffix(name, "/init"), "/", "."))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func cpStatFile(ctx context.Context, e *Env, a struct {
	sourceArgs
	Octal bool `arg:"octal" default:"true"`
}) (any, error) {
	saltenv, name, _ := files.ParseSalt(a.Path, e.SaltenvOr(a.Saltenv))
	mode, err := e.Files.Source.Mode(ctx, saltenv, name)
	if a.Octal {
		return orAbsent(fmt.Sprintf("%04o", mode&0o7777), err, nil)
	}
	return orAbsent(mode, err, nil)
}

// listDir returns the environment and folder of a salt:// URL, and what lies below it.
func listDir(ctx context.Context, e *Env, a sourceArgs, listing files.Listing) (saltenv, dir string, paths []string, err error) {
	saltenv, dir, isSalt := files.ParseSalt(a.Path, e.SaltenvOr(a.Saltenv))
	if !isSalt {
		return "", "", nil, function.Invalid("Unsupported path: %s", files.Redact(a.Path))
	}
	dir = strings.TrimRight(dir, "/")
	paths, err = e.Files.Source.List(ctx, listing, saltenv, strings.TrimPrefix(dir+"/", "/"))
	if slices.ContainsFunc(paths, func(name string) bool { return !filepath.IsLocal(name) }) {
		return "", "", nil, fmt.Errorf("the file server lists a path outside %s", a.Path)
	}
	return saltenv, dir, paths, err
}

func matchesPattern(pattern, name string) (bool, error) {
	expression, isRegex := strings.CutPrefix(pattern, "E@")
	if !isRegex {
		return fnmatch.Match(pattern, name), nil
	}
	re, err := pyre.Compile(expression, 0)
	if err != nil {
		return false, err
	}
	match, err := re.Search(name)
	return match != nil, err
}

func cpCacheDir(ctx context.Context, e *Env, a cacheDirArgs) ([]string, error) {
	saltenv, _, paths, err := listDir(ctx, e, a.sourceArgs, files.ListFiles)
	if err != nil {
		return nil, err
	}
	var cached []string
	for _, name := range paths {
		included, includeErr := matchesPattern(cmp.Or(a.Include, "*"), name)
		excluded, excludeErr := matchesPattern(a.Exclude, name)
		if err := cmp.Or(includeErr, excludeErr); err != nil {
			return nil, err
		} else if !included || excluded {
			continue
		}
		local, err := e.Files.Cache(ctx, "salt://|"+name, saltenv)
		if err != nil {
			return nil, err
		}
		cached = append(cached, local)
	}
	if a.IncludeEmpty {
		_, _, paths, err = listDir(ctx, e, a.sourceArgs, files.ListEmptyDirs)
		for _, name := range paths {
			local, pathErr := e.Files.CachePath("salt://|"+name, saltenv)
			err = cmp.Or(err, pathErr, os.MkdirAll(local, 0o700))
			cached = append(cached, local)
		}
	}
	return cached, err
}

func (a *getArgs) renderNames(ctx context.Context, e *Env) (err error) {
	for _, text := range []*string{&a.Path, &a.Dest} {
		if a.Template != "" && err == nil {
			*text, err = e.Scope().Template(ctx, a.Template, render.Source{Text: *text, Saltenv: e.SaltenvOr(a.Saltenv)})
		}
	}
	return err
}

// writeInto replaces dest with what r holds, in one step. An existing file keeps its mode and owner.
func writeInto(dest string, r io.Reader, makedirs bool) error {
	if target, err := filepath.EvalSymlinks(dest); err == nil {
		dest = target
	}
	if makedirs {
		if err := os.MkdirAll(filepath.Dir(dest), 0o755); err != nil {
			return err
		}
	}
	old, err := os.Stat(dest)
	if err == nil && !old.Mode().IsRegular() {
		return fmt.Errorf("%s exists and is not a regular file", dest)
	}
	temp, err := os.CreateTemp(filepath.Dir(dest), ".natron-")
	if err != nil {
		return fmt.Errorf("cannot write %s: %s; create its folder, or pass makedirs=True", dest, errors.Unwrap(err).Error())
	}
	defer os.Remove(temp.Name())
	_, err = io.Copy(temp, r)
	mode := fs.FileMode(0o644)
	if old != nil {
		owner := old.Sys().(*syscall.Stat_t)
		mode, err = old.Mode(), cmp.Or(err, temp.Chown(int(owner.Uid), int(owner.Gid)))
	}
	if err := cmp.Or(err, temp.Chmod(mode), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), dest)
}

func fetchInto(ctx context.Context, e *Env, location, saltenv, dest string, makedirs bool) (string, error) {
	if dest == "" {
		return e.Files.Cache(ctx, location, e.SaltenvOr(saltenv))
	}
	local, err := e.Files.Path(ctx, location, e.SaltenvOr(saltenv))
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(dest); err == nil && info.IsDir() || strings.HasSuffix(dest, "/") {
		dest = filepath.Join(dest, filepath.Base(local))
	}
	source, err := os.Open(local)
	if err != nil {
		return "", err
	}
	defer source.Close()
	return dest, writeInto(dest, source, makedirs)
}

func cpGetFile(ctx context.Context, e *Env, a getArgs) (any, error) {
	if err := a.renderNames(ctx, e); err != nil {
		return nil, err
	}
	dest, err := fetchInto(ctx, e, a.Path, a.Saltenv, a.Dest, a.Makedirs)
	return orAbsent(dest, err, "")
}

func cpGetDir(ctx context.Context, e *Env, a getArgs) ([]string, error) {
	if err := a.renderNames(ctx, e); err != nil {
		return nil, err
	}
	var written []string
	for _, listing := range []files.Listing{files.ListFiles, files.ListEmptyDirs} {
		saltenv, dir, paths, err := listDir(ctx, e, sourceArgs{a.Path, a.Saltenv}, listing)
		for i := 0; i < len(paths) && err == nil; i++ {
			dest := filepath.Join(a.Dest, strings.TrimPrefix(paths[i], path.Dir(dir)+"/"))
			if written = append(written, dest); listing == files.ListFiles {
				_, err = fetchInto(ctx, e, "salt://|"+paths[i], saltenv, dest, true)
			} else {
				err = os.MkdirAll(dest, 0o755)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(written)
	return written, nil
}

func cpGetURL(ctx context.Context, e *Env, a struct {
	Path     string               `arg:"path,required"`
	Dest     function.Opt[string] `arg:"dest" default:""`
	Saltenv  string               `arg:"saltenv"`
	Makedirs bool                 `arg:"makedirs"`
}) (any, error) {
	var result string
	var err error
	if a.Dest.Set {
		result, err = fetchInto(ctx, e, a.Path, a.Saltenv, a.Dest.Value, a.Makedirs)
	} else {
		result, _, err = e.Files.Text(ctx, a.Path, e.SaltenvOr(a.Saltenv))
	}
	if files.IsWeb(a.Path) {
		return result, err
	}
	return orAbsent(result, err, false)
}

func cpGetTemplate(ctx context.Context, e *Env, a struct {
	Path     string      `arg:"path,required"`
	Dest     string      `arg:"dest,required"`
	Template string      `arg:"template" default:"jinja"`
	Saltenv  string      `arg:"saltenv"`
	Makedirs bool        `arg:"makedirs"`
	Vars     *value.Dict `arg:"**kwargs"`
}) (any, error) {
	saltenv := e.SaltenvOr(a.Saltenv)
	text, local, err := e.Files.Text(ctx, a.Path, saltenv)
	if err != nil {
		return orAbsent(nil, err, "")
	}
	text, err = e.Scope().Template(ctx, a.Template, render.Source{Text: text, Name: files.Redact(a.Path), Path: local, Saltenv: saltenv, Vars: templateVars(a.Vars)})
	if err != nil {
		return nil, err
	}
	if a.Dest == "" {
		a.Dest, a.Makedirs = filepath.Join(e.Config.Cachedir, "extrn_files", filepath.Base(saltenv), filepath.Base(local)), true
	}
	return a.Dest, writeInto(a.Dest, strings.NewReader(text), a.Makedirs)
}
