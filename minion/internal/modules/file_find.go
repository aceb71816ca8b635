package modules

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

// maxFound bounds the result of file.find.
const maxFound = 1_000_000

// limit is a size such as +10m, or an age such as -1w2d: at least, at most, or else exactly so much.
type limit struct {
	sign   byte
	amount float64
	set    bool
}

func parseLimit(text string, units map[byte]float64, bare float64) (limit, error) {
	l, rest := limit{set: text != ""}, strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if rest != "" && (rest[0] == '+' || rest[0] == '-') {
		l.sign, rest = rest[0], rest[1:]
	}
	for rest != "" {
		after := strings.TrimLeft(rest, "0123456789.")
		n, err := strconv.ParseFloat(rest[:len(rest)-len(after)], 64)
		unit := bare
		if rest = after; rest != "" {
			unit, rest = units[rest[0]], rest[1:]
		}
		if l.amount += n * unit; err != nil || unit == 0 {
			return l, function.Invalid("invalid size or interval %q", text)
		}
	}
	return l, nil
}

func (l limit) admits(amount float64) bool {
	return !l.set || l.sign == '+' && amount >= l.amount || l.sign == '-' && amount <= l.amount || amount == l.amount
}

type findArgs struct {
	onePath
	Actions  []string          `arg:"*args" doc:"delete or print, without a value."`
	Name     string            `arg:"name" doc:"Glob of the file's name."`
	IName    string            `arg:"iname" doc:"The same in any case."`
	Regex    string            `arg:"regex" doc:"Regular expression of the file's name."`
	IRegex   string            `arg:"iregex" doc:"The same in any case."`
	Type     string            `arg:"type" doc:"Letters of the types: b c d f l p s."`
	Owner    []fsedit.Owner    `arg:"owner,comma"`
	Group    []fsedit.Owner    `arg:"group,comma"`
	Size     string            `arg:"size" doc:"Such as +10m or -1k."`
	Mtime    string            `arg:"mtime" doc:"Age, such as +30d or -1w2d."`
	Grep     string            `arg:"grep" doc:"Regular expression of the content."`
	MinDepth int               `arg:"mindepth"`
	MaxDepth function.Opt[int] `arg:"maxdepth"`
	Print    []string          `arg:"print,comma" doc:"Any of path, name, size, type, mode, mtime, user, group and md5."`
	Delete   any               `arg:"delete" doc:"Remove what is found."`
	Exec     string            `arg:"exec" doc:"A command to run for each path, which replaces {}. Its output is the result."`

	size, age limit
}

func (a findArgs) matches(path string, st *syscall.Stat_t) (bool, error) {
	name, letter := filepath.Base(path), fileType(st.Mode)[:1]
	owned := func(owners []fsedit.Owner, number func(fsedit.Owner) (int, bool), have uint32) bool {
		return owners == nil || slices.ContainsFunc(owners, func(o fsedit.Owner) bool {
			id, _ := number(o)
			return id == int(have)
		})
	}
	if a.Name != "" && !fnmatch.Match(a.Name, name) || a.IName != "" && !fnmatch.Match(strings.ToLower(a.IName), strings.ToLower(name)) ||
		a.Type != "" && !strings.Contains(a.Type, letter) || !a.size.admits(float64(st.Size)) ||
		!a.age.admits(time.Since(time.Unix(st.Mtim.Unix())).Seconds()) ||
		!owned(a.Owner, fsedit.Owner.UID, st.Uid) || !owned(a.Group, fsedit.Owner.GID, st.Gid) {
		return false, nil
	}
	for flags, regex := range map[pyre.Flags]string{0: a.Regex, pyre.IgnoreCase: a.IRegex} {
		if regex == "" {
			continue
		} else if found, err := textedit.Search(`\A(?:`+regex+")", flags, name); !found {
			return false, err
		}
	}
	if a.Grep == "" || letter != "f" {
		return a.Grep == "", nil
	}
	text, err := fsedit.ReadText(path)
	if err != nil {
		return false, err
	}
	return textedit.Search(a.Grep, pyre.Multiline, text)
}

func (a findArgs) describe(path string, st *syscall.Stat_t) (any, error) {
	var fields []any
	for _, field := range a.Print {
		v, known := map[string]any{
			"path": path, "name": filepath.Base(path), "size": int(st.Size), "type": fileType(st.Mode)[:1], "mtime": int(st.Mtim.Sec),
			"user": nil, "group": nil, "mode": nil, "md5": "",
		}[field]
		switch {
		case !known:
			return nil, function.Invalid("print has no field %q", field)
		case field == "user":
			v = fsedit.User(int(st.Uid)).Value()
		case field == "group":
			v = fsedit.Group(int(st.Gid)).Value()
		case field == "mode":
			v, _ = strconv.Atoi(fmt.Sprintf("%o", st.Mode&0o777))
		case field == "md5" && fileType(st.Mode) == "file":
			digest, err := files.HashFile(path, field)
			if v = digest.Sum; err != nil {
				return nil, err
			}
		}
		fields = append(fields, v)
	}
	if len(fields) > 1 {
		return value.NewList(fields...), nil
	}
	return append(fields, path)[0], nil
}

// execute runs the command of exec for one path. The path is put in after the split, so it stays one word.
func (a findArgs) execute(ctx context.Context, e *Env, path string) (string, error) {
	words, err := command.Split(a.Exec)
	if err != nil {
		return "", function.Invalid("exec: %v", err)
	}
	for i := range words {
		words[i] = strings.ReplaceAll(words[i], "{}", path)
	}
	ran, err := e.Run(ctx, command.Spec{Args: words, KeepSpace: true})
	if err == nil && ran.Retcode != 0 {
		function.SetRetcode(ctx, ran.Retcode)
	}
	return strings.ReplaceAll(a.Exec, "{}", path) + ":\n" + ran.Stdout + "\n", err
}

func fileFind(ctx context.Context, e *Env, a findArgs) (found []any, err error) {
	if a.size, err = parseLimit(a.Size, map[byte]float64{'b': 1, 'k': 1 << 10, 'm': 1 << 20, 'g': 1 << 30, 't': 1 << 40}, 1); err != nil {
		return nil, err
	}
	if a.age, err = parseLimit(a.Mtime, map[byte]float64{'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's': 1}, 86400); err != nil {
		return nil, err
	} else if a.age.sign == 0 {
		a.age.sign = '+'
	}
	roots, _ := filepath.Glob(string(a.Path))
	var doomed []string
	for _, root := range roots {
		err := filepath.WalkDir(strings.TrimSuffix(root, "/")+map[bool]string{true: "/"}[fsedit.IsDir(root)], func(path string, entry fs.DirEntry, _ error) error {
			var st syscall.Stat_t
			relative, _ := filepath.Rel(root, path)
			depth := strings.Count(relative, "/") + 1
			if relative == "." {
				path, depth = root, 0
			}
			if present := syscall.Stat(path, &st) == nil || syscall.Lstat(path, &st) == nil; !present {
				return nil
			}
			if ok, err := a.matches(path, &st); err != nil {
				return err
			} else if ok && depth >= a.MinDepth {
				item, err := a.describe(path, &st)
				if found, doomed = append(found, item), append(doomed, path); err != nil {
					return err
				}
			}
			if len(found) > maxFound {
				return fmt.Errorf("more than %d paths match; narrow the search", maxFound)
			} else if entry.IsDir() && a.MaxDepth.Set && depth >= a.MaxDepth.Value {
				return filepath.SkipDir
			}
			return ctx.Err()
		})
		if err != nil {
			return nil, err
		}
	}
	for i, path := range doomed {
		if a.Exec != "" {
			if found[i], err = a.execute(ctx, e, path); err != nil {
				return nil, err
			}
		}
		if value.Truth(a.Delete) || slices.Contains(a.Actions, "delete") {
			if err := os.RemoveAll(path); err != nil {
				return nil, err
			}
		}
	}
	slices.SortFunc(found, func(x, y any) int {
		order, _ := value.Compare(x, y)
		return order
	})
	return found, nil
}

func fileRmdir(a struct {
	Path      absolutePath `arg:"path,required"`
	Recurse   bool         `arg:"recurse" doc:"Remove the empty folders below it first."`
	Verbose   bool         `arg:"verbose" doc:"Return what was deleted, and the errors."`
	OlderThan int          `arg:"older_than" doc:"Remove only folders unchanged for this many days."`
}) (any, error) {
	if !fsedit.IsDir(string(a.Path)) {
		return nil, function.Invalid("A valid directory was not specified.")
	}
	var due []string
	err := filepath.WalkDir(string(a.Path), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if info, err := entry.Info(); err == nil && (a.OlderThan == 0 || time.Since(info.ModTime()).Hours() > 24*float64(a.OlderThan)) {
			due = append(due, path)
		}
		if !a.Recurse {
			return filepath.SkipDir
		}
		return nil
	})
	deleted, failures := value.NewList(), value.NewList()
	for _, path := range slices.Backward(due) {
		if err := syscall.Rmdir(path); err != nil {
			failures.Append(value.NewList(path, osErrorText(err, path)))
		} else {
			deleted.Append(path)
		}
	}
	result := failures.Len() == 0 && (a.Recurse || deleted.Len() > 0)
	if !a.Verbose {
		return result, err
	}
	return value.NewDict("deleted", deleted, "errors", failures, "result", result), err
}

// osErrorText words the error of a system call as Python's OSError does.
func osErrorText(err error, path string) string {
	errno, _ := errors.AsType[syscall.Errno](err)
	text := errno.Error()
	return fmt.Sprintf("[Errno %d] %s%s: %s", int(errno), strings.ToUpper(text[:1]), text[1:], value.Repr(path))
}
