package files

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs"
	"github.com/natron-salt/natron/internal/lang/fileserver/pyfs"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// Run updates gitfs and the back ends in Python at their intervals, and fires the events of fileserver_events, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	announce := func(update subject.FileUpdate) {
		if _, err := s.announce(ctx, update); err != nil {
			s.warnings.Warn(s.log, "update", "cannot tell which files of file_roots have changed", "error", err)
		}
	}
	var work sync.WaitGroup
	work.Go(func() {
		gitfs.RemotesOf(s.server).Run(ctx, func(o gitfs.Outcome) {
			announce(subject.FileUpdate{Backend: "gitfs", Changed: o.Changed})
		})
	})
	for _, backend := range s.server.Backends() {
		if python, ok := backend.(*pyfs.Backend); ok {
			work.Go(func() { s.keepUpdated(ctx, python) })
		}
	}
	if s.cfg.FileserverEvents && s.roots() != nil {
		for sleep.For(ctx, max(s.cfg.RootsUpdateInterval, time.Second)) {
			announce(subject.FileUpdate{Backend: "roots"})
		}
	}
	work.Wait()
	return nil
}

// keepUpdated updates a back end in Python at the interval of NAME_update_interval.
func (s *Service) keepUpdated(ctx context.Context, backend *pyfs.Backend) {
	seconds := 60.0
	_ = function.Convert(s.cfg.Opts.Get(backend.Name()+"_update_interval"), &seconds) // what is no number leaves that
	for {
		if err := backend.Update(ctx); err != nil && ctx.Err() == nil {
			s.warnings.Warn(s.log, "update "+backend.Name(), "cannot update a back end of the file server",
				"backend", backend.Name(), "error", err)
		}
		if !sleep.For(ctx, time.Duration(min(max(seconds, 1), 1e9)*float64(time.Second))) {
			return
		}
	}
}

// roots returns that back end, or nil.
func (s *Service) roots() *fileserver.Roots {
	for _, backend := range s.server.Backends() {
		if roots, ok := backend.(*fileserver.Roots); ok {
			return roots
		}
	}
	return nil
}

func (s *Service) announce(_ context.Context, update subject.FileUpdate) (rpc.None, error) {
	if !s.cfg.FileserverEvents {
		return rpc.None{}, nil
	}
	data := value.NewDict("changed", update.Changed, "backend", update.Backend)
	if roots := s.roots(); update.Backend == "roots" && roots != nil {
		files, err := s.changesOf(roots)
		if err != nil {
			return rpc.None{}, err
		}
		data.Set("changed", len(files.Added)+len(files.Changed)+len(files.Removed) > 0)
		data.Set("files", value.Of(files))
	}
	s.Events.Note(subject.NewEvent("salt/fileserver/"+update.Backend+"/update", data))
	return rpc.None{}, nil
}

// changes holds full paths.
type changes struct {
	Changed []string `salt:"changed"`
	Removed []string `salt:"removed"`
	Added   []string `salt:"added"`
}

// changesOf compares the roots with the last look at them. That is kept in Salt's own file, of lines PATH:MTIME,
// so that neither a restart nor a switch hides a change or makes one up.
func (s *Service) changesOf(roots *fileserver.Roots) (found changes, _ error) {
	s.scanning.Lock()
	defer s.scanning.Unlock()
	now, err := modificationTimes(roots)
	if err != nil {
		return found, err
	}
	path := filepath.Join(s.cfg.Cachedir, "roots", "mtime_map")
	saved, _ := os.ReadFile(path) // without it, every file is new
	before := map[string]string{}
	for line := range strings.SplitSeq(string(saved), "\n") {
		if i := strings.LastIndexByte(line, ':'); i > 0 {
			before[line[:i]] = line[i+1:]
		}
	}
	if maps.Equal(before, now) {
		return found, nil
	}
	var lines []byte
	for _, file := range slices.Sorted(maps.Keys(now)) {
		if old, known := before[file]; !known {
			found.Added = append(found.Added, file)
		} else if old != now[file] {
			found.Changed = append(found.Changed, file)
		}
		delete(before, file)
		lines = fmt.Appendf(lines, "%s:%s\n", file, now[file])
	}
	found.Removed = slices.Sorted(maps.Keys(before))
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return found, err
	}
	return found, atomicfile.Write(path, lines, 0o644)
}

// modificationTimes returns the time of each served file, as Python prints it, by the file's full path.
func modificationTimes(roots *fileserver.Roots) (map[string]string, error) {
	envs, err := roots.Envs()
	if err != nil {
		return nil, err
	}
	times := map[string]string{}
	for _, env := range envs {
		listing, err := roots.List(env, "")
		if err != nil {
			return nil, err
		}
		for _, dir := range roots.Dirs(env) {
			for _, name := range listing.Files {
				path := filepath.Join(dir, name)
				if info, err := os.Stat(path); err == nil && !strings.Contains(path, "\n") {
					at := info.ModTime()
					times[path] = value.FormatFloat(float64(at.Unix()) + float64(at.Nanosecond())*1e-9)
				}
			}
		}
	}
	return times, nil
}

// neverFetched answers subject.FileWarnings. Salt's protocol cannot tell a minion why its request has failed.
func (s *Service) neverFetched(context.Context, rpc.None) (warnings []string, _ error) {
	for _, remote := range gitfs.RemotesOf(s.server) {
		if err := remote.NeverFetched(); err != nil {
			warnings = append(warnings, "state runs fail: "+err.Error())
		}
	}
	return warnings, nil
}
