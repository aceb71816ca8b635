package states

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

// byteSize is a number of bytes, or a text such as 10MB or 1GiB.
type byteSize int

func (s *byteSize) UnmarshalValue(v any) error {
	text := strings.ToUpper(value.Str(v))
	digits := strings.TrimRight(text, " KMGTPIB")
	n, err := strconv.ParseFloat(digits, 64)
	if err != nil {
		return fmt.Errorf("must be a size such as 4096 or 10MB")
	}
	unit, step := strings.TrimSpace(text[len(digits):])+"B", 1024.0
	if len(unit) == 3 && unit[1] == 'B' {
		step = 1000
	}
	for range strings.IndexByte("BKMGTP", unit[0]) {
		n *= step
	}
	*s = byteSize(n)
	return nil
}

type tidyArgs struct {
	pathArg
	Age      int      `arg:"age" doc:"Remove what is at least this many days old."`
	Matches  []string `arg:"matches" default:".*" doc:"Regular expressions of the names to remove."`
	RmDirs   bool     `arg:"rmdirs" doc:"Remove folders too."`
	Size     byteSize `arg:"size" doc:"Remove what is at least this large."`
	Exclude  []string `arg:"exclude" doc:"Regular expressions of the names to spare."`
	FullPath bool     `arg:"full_path_match" doc:"Match whole paths."`
	Follow   bool     `arg:"followlinks" doc:"Also tidy the folders that links lead to."`
	Time     string   `arg:"time_comparison" default:"atime" doc:"atime, ctime or mtime."`
	Operator string   `arg:"age_size_logical_operator" default:"OR" doc:"AND or OR."`
	Only     string   `arg:"age_size_only" doc:"age or size, to judge by that alone."`
	RmLinks  bool     `arg:"rmlinks" default:"true" doc:"Remove links too."`
}

func matchesAtStart(expressions []string, text string) (bool, error) {
	for _, expression := range expressions {
		if found, err := textedit.Search(`\A(?:`+expression+")", 0, text); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

func (a tidyArgs) due(path string) (bool, error) {
	var st syscall.Stat_t
	if err := syscall.Lstat(path, &st); err != nil {
		return false, err
	}
	kind, stamp := st.Mode&syscall.S_IFMT, st.Atim
	switch strings.ToLower(a.Time) {
	case "ctime":
		stamp = st.Ctim
	case "mtime":
		stamp = st.Mtim
	}
	if kind != syscall.S_IFREG {
		st.Size = 0
	}
	old, large := daysSince(time.Unix(stamp.Unix())) >= a.Age, st.Size >= int64(a.Size)
	// Salt takes a limit that is not given for one that every file exceeds, and then removes them all.
	due := old && (a.Age > 0 || a.Size == 0) || large && a.Size > 0
	switch only := strings.ToLower(a.Only); {
	case only == "age":
		due = old
	case only == "size":
		due = large
	case strings.EqualFold(a.Operator, "AND"):
		due = old && large
	}
	if !due || kind == syscall.S_IFDIR && !a.RmDirs || kind == syscall.S_IFLNK && !a.RmLinks {
		return false, nil
	}
	if !a.FullPath {
		path = filepath.Base(path)
	}
	if spared, err := matchesAtStart(a.Exclude, path); spared || err != nil {
		return false, err
	}
	return matchesAtStart(a.Matches, path)
}

// find lists what is due below a folder. seen holds the real paths of the folders entered, so that links cannot loop.
func (a tidyArgs) find(folder string, seen map[string]bool) (doomed []string, err error) {
	enter := func(path string) bool {
		resolved, _ := filepath.EvalSymlinks(path)
		isNew := !seen[resolved]
		seen[resolved] = true
		return isNew
	}
	if !enter(folder) {
		return nil, nil
	}
	var links []string
	err = walk(folder, function.Opt[int]{}, func(path string, isFolder bool) error {
		if a.Follow && isFolder && fsedit.IsLink(path) {
			links = append(links, path)
		} else if a.Follow && isFolder {
			enter(path)
		}
		due, err := a.due(path)
		if due {
			doomed = append(doomed, path)
		} else if os.IsNotExist(err) {
			return nil
		}
		return err
	})
	for _, link := range links {
		more, problem := a.find(link, seen)
		doomed, err = append(doomed, more...), cmp.Or(err, problem)
	}
	return doomed, err
}

func fileTidied(_ context.Context, e *Env, a tidyArgs) (state.Result, error) {
	root, err := a.absolute()
	if err != nil {
		return state.Result{}, err
	} else if !fsedit.IsDir(root) {
		return state.Fail("%s does not exist or is not a directory.", root), nil
	}
	doomed, err := a.find(root, map[string]bool{})
	slices.Reverse(doomed)
	switch {
	case err != nil || doomed == nil:
		return state.OK("Nothing to remove from directory %s", root), err
	case e.Test:
		return state.Would("%s is set for tidy", root).With("removed", doomed), nil
	}
	for i, path := range doomed {
		if err := os.RemoveAll(path); err != nil {
			return state.Fail("%v", err).With("removed", doomed[:i]), nil
		}
	}
	return state.OK("Removed %d files or directories from directory %s", len(doomed), root).With("removed", doomed), nil
}

func filePruned(ctx context.Context, e *Env, a struct {
	pathArg
	Recurse      bool `arg:"recurse" doc:"Remove the empty folders below it first."`
	IgnoreErrors bool `arg:"ignore_errors" doc:"Recurse, and accept folders that are not empty."`
	OlderThan    int  `arg:"older_than" doc:"Remove only folders unchanged for this many days."`
}) (state.Result, error) {
	root := a.path()
	if !fsedit.IsDir(root) {
		return state.OK("Directory %s is not present", root), nil
	} else if e.Test {
		return state.Would("Directory %s is set for removal", root).With("deleted", root), nil
	}
	recurse := a.Recurse || a.IgnoreErrors
	answer, err := e.Call(ctx, "file.rmdir", []any{root}, value.NewDict("recurse", recurse, "verbose", true, "older_than", a.OlderThan))
	report, _ := answer.(*value.Dict)
	removed, _ := report.Delete("result")
	deleted := lines(report.Get("deleted"))
	switch slices.Sort(deleted); {
	case err != nil || removed != true && !a.IgnoreErrors && value.Truth(report.Get("errors")):
		return state.Fail("Failed to remove directory %s", root).WithChanges(report), err
	case len(deleted) == 0:
		return state.OK("Nothing to remove from directory %s", root), nil
	case recurse:
		return state.OK("Recursively removed empty directories under %s", root).With("deleted", deleted), nil
	}
	return state.OK("Removed directory %s", root).With("deleted", root), nil
}
