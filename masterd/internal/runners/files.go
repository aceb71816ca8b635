package runners

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

func fileRunners() []runner {
	runners := []runner{
		function.Define("fileserver.envs", "List the environments.", envs),
		function.Define("fileserver.file_list", "List the files of an environment.",
			lister((*fileserver.Server).Files)),
		function.Define("fileserver.dir_list", "List its folders.", lister((*fileserver.Server).Dirs)),
		function.Define("fileserver.empty_dir_list", "List its empty folders.", lister((*fileserver.Server).EmptyDirs)),
		function.Define("fileserver.symlink_list", "List its links.", lister((*fileserver.Server).Symlinks)),
		function.Define("fileserver.update", "Fetch what the back ends serve.", update),
		function.Define("fileserver.clear_file_list_cache",
			"Do nothing, since listings are checked against the disk at each use.",
			func(context.Context, *Env, listArgs) (*value.Dict, error) { return value.NewDict(), nil }),
		function.Define("fileserver.clear_cache",
			"Remove the clones of gitfs on this master, and fetch them anew.", clearFileCache),
		function.Define("fileserver.clear_lock", "Do nothing, since a fetch leaves no lock behind.",
			func(context.Context, *Env, lockArgs) (string, error) { return "No locks were removed", nil }),
	}
	return append(runners, pillarRunners()...)
}

type backendArgs struct {
	Backend []string `arg:"backend,comma" doc:"Only these back ends; a leading - leaves one out."`
}

type lockArgs struct {
	backendArgs
	Remote string `arg:"remote" doc:"Has no effect."`
}

type listArgs struct {
	Saltenv string `arg:"saltenv" default:"base" doc:"The environment."`
	backendArgs
}

func envs(_ context.Context, e *Env, a struct {
	backendArgs
	Sources bool `arg:"sources" doc:"List them by back end."`
},
) (any, error) {
	server, err := e.Files.Only(a.Backend...)
	if err != nil {
		return nil, err
	}
	if !a.Sources {
		return server.Envs()
	}
	bySource := map[string][]string{}
	for _, backend := range server.Backends() {
		if bySource[backend.Name()], err = backend.Envs(); err != nil {
			return nil, err
		}
	}
	return bySource, nil
}

func lister[T any](
	list func(*fileserver.Server, string, string) (T, error),
) func(context.Context, *Env, listArgs) (T, error) {
	return func(_ context.Context, e *Env, a listArgs) (result T, err error) {
		server, err := e.Files.Only(a.Backend...)
		if err != nil {
			return result, err
		}
		return list(server, a.Saltenv, "")
	}
}

func update(ctx context.Context, e *Env, a struct {
	backendArgs
	Remotes []string `arg:"remotes,comma,keyword" doc:"Only the gitfs remotes with these names or addresses."`
},
) (bool, error) {
	server, err := e.Files.Only(a.Backend...)
	if err != nil {
		return false, err
	}
	if len(a.Remotes) == 0 {
		var failures error
		for _, backend := range server.Backends() {
			if git, isGit := backend.(*gitfs.Backend); isGit {
				failures = errors.Join(failures, e.fetch(ctx, git.Remotes))
				continue
			}
			failures = errors.Join(failures, backend.Update(ctx))
			if backend.Name() == "roots" {
				failures = errors.Join(failures, e.announce(ctx, subject.FileUpdate{Backend: "roots"}))
			}
		}
		return true, failures
	}
	var chosen gitfs.Remotes
	for _, name := range a.Remotes {
		named := slices.DeleteFunc(gitfs.RemotesOf(server), func(r *gitfs.Remote) bool {
			return r.Name != name && r.URL != name
		})
		chosen = append(chosen, named...)
		if len(named) == 0 {
			return false, fmt.Errorf("no remote in gitfs_remotes has the name or address %s", name)
		}
	}
	return true, e.fetch(ctx, chosen)
}

func clearFileCache(ctx context.Context, e *Env, a backendArgs) (any, error) {
	server, err := e.Files.Only(a.Backend...)
	if err != nil {
		return nil, err
	}
	var cleared []string
	for _, backend := range server.Backends() {
		cache, hasCache := backend.(interface{ ClearCache(context.Context) error })
		if !hasCache {
			continue
		}
		if err := cache.ClearCache(ctx); err != nil {
			return nil, err
		}
		cleared = append(cleared, fmt.Sprintf("The %s fileserver cache was successfully cleared", backend.Name()))
	}
	if cleared == nil {
		return "No cache was cleared", nil
	}
	return value.NewDict("cleared", value.StringList(cleared)), nil
}

func (e *Env) fetch(ctx context.Context, remotes gitfs.Remotes) error {
	outcomes := remotes.Fetch(ctx)
	changed := slices.ContainsFunc(outcomes, func(o gitfs.Outcome) bool { return o.Changed })
	return errors.Join(gitfs.Failure(outcomes), e.announce(ctx, subject.FileUpdate{Backend: "gitfs", Changed: changed}))
}

func (e *Env) announce(ctx context.Context, update subject.FileUpdate) error {
	_, err := subject.AnnounceUpdate.Call(ctx, e.Conn, update)
	return err
}
