package files

import (
	"context"
	"io"
	"os"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs"
)

// Local is the Source of a host that has the files itself.
type Local struct {
	server   func() (*fileserver.Server, error)
	hashType string
}

// NewLocal serves the files of server.
func NewLocal(server *fileserver.Server, hashType string) *Local {
	return &Local{func() (*fileserver.Server, error) { return server, nil }, hashType}
}

// NewRoots serves the back ends of the minion's own config.
func NewRoots(cfg *config.Minion, log hclog.Logger) *Local {
	return &Local{sync.OnceValues(func() (*fileserver.Server, error) { return serve(cfg, log) }), cfg.HashType}
}

func serve(cfg *config.Minion, log hclog.Logger) (*fileserver.Server, error) {
	opts := fileserver.RootsOptions{
		IgnoreGlob: cfg.FileIgnoreGlob, IgnoreRegex: cfg.FileIgnoreRegex,
		ConfineSymlinks: !cfg.FollowSymlinks, IgnoreSymlinks: cfg.IgnoreSymlinks,
	}
	for _, root := range cfg.FileRoots {
		opts.Envs = append(opts.Envs, fileserver.Env{Name: root.Env, Dirs: root.Dirs})
	}
	backend, err := fileserver.NewRoots(opts)
	if err != nil {
		return nil, err
	}
	server, _, err := gitfs.NewServer(cfg.FileserverBackend, backend, gitfs.Options{Opts: cfg.Opts, Log: log})
	return server, err
}

// Server returns the file server.
func (l *Local) Server() (*fileserver.Server, error) { return l.server() }

func (l *Local) find(saltenv, path string) (*fileserver.File, error) {
	server, err := l.server()
	if err != nil {
		return nil, err
	}
	file, err := server.Find(saltenv, "|"+path)
	if err == nil && file == nil {
		err = missing("salt://" + path)
	}
	return file, err
}

// Envs implements Source.
func (l *Local) Envs(context.Context) ([]string, error) {
	server, err := l.server()
	if err != nil {
		return nil, err
	}
	return server.Envs()
}

// List implements Source.
func (l *Local) List(_ context.Context, what Listing, saltenv, prefix string) ([]string, error) {
	switch server, err := l.server(); {
	case err != nil:
		return nil, err
	case what == ListDirs:
		return server.Dirs(saltenv, prefix)
	case what == ListEmptyDirs:
		return server.EmptyDirs(saltenv, prefix)
	default:
		return server.Files(saltenv, prefix)
	}
}

// Symlinks implements Source.
func (l *Local) Symlinks(_ context.Context, saltenv, prefix string) (map[string]string, error) {
	server, err := l.server()
	if err != nil {
		return nil, err
	}
	return server.Symlinks(saltenv, prefix)
}

// Hash implements Source.
func (l *Local) Hash(_ context.Context, saltenv, path string) (Hash, error) {
	file, err := l.find(saltenv, path)
	if err != nil {
		return Hash{}, err
	}
	server, _ := l.server()
	sum, err := server.Hash(file, l.hashType)
	return Hash{sum, l.hashType}, err
}

// Mode implements Source.
func (l *Local) Mode(_ context.Context, saltenv, path string) (int, error) {
	file, err := l.find(saltenv, path)
	if err != nil {
		return 0, err
	}
	return int(file.Stat.Mode), nil
}

// Copy implements Source.
func (l *Local) Copy(_ context.Context, w io.Writer, saltenv, path string) error {
	found, err := l.find(saltenv, path)
	if err != nil {
		return err
	}
	file, err := os.Open(found.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}
