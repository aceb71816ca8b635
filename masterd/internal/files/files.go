// Package files answers minions' requests for what lies behind salt://, and
// takes the files that they push. Package fileserver does the finding and the
// path checks; this one gives its answers Salt's shapes.
//
// A minion reads nothing that the file server does not serve, and writes only below its own folder in cachedir.
package files

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/bufpool"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Events *cluster.Events
}

// Service is the files service.
type Service struct {
	cfg    *config.Master
	server *fileserver.Server
	Deps
	log      hclog.Logger
	warnings loglimit.Log
	scanning sync.Mutex // held while the roots are compared with their last state
}

// New subscribes.
func New(cfg *config.Master, server *fileserver.Server, deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{cfg: cfg, server: server, Deps: deps, log: log}
	return s, errors.Join(subject.TreeDigest.Serve(conn, 2, s.digest), subject.AnnounceUpdate.Serve(conn, 4, s.announce),
		subject.FileWarnings.Serve(conn, 4, s.neverFetched),
		serveParts(conn),
		subject.ServeCommands(conn, 64, map[subject.Command]subject.CommandHandler{
			subject.CmdFileHash: s.withFile("", func(f *fileserver.File, _ wire.Fields) (any, error) {
				return s.hash(f)
			}),
			subject.CmdFileFind:        s.withFile(value.NewDict("path", "", "rel", ""), found),
			subject.CmdFileHashAndStat: s.withFile([]any{"", nil}, s.hashAndStat),
			subject.CmdServeFile:       s.withFile(value.NewDict("data", "", "dest", ""), s.chunk),
			subject.CmdFileList:        listing(server.Files),
			subject.CmdDirList:         listing(server.Dirs),
			subject.CmdEmptyDirList:    listing(server.EmptyDirs),
			subject.CmdSymlinkList:     listing(server.Symlinks),
			subject.CmdFileEnvs: func(context.Context, subject.MinionID, wire.Fields) (any, error) {
				return server.Envs()
			},
			subject.CmdMasterOpts: s.masterOpts,
			subject.CmdFileRecv:   s.receive,
		}))
}

// saltenv may have been typed as a number.
func saltenv(load wire.Fields) string { return value.Str(load.Get("saltenv").Value()) }

// withFile answers for the file that a request names, or with missing if there is none.
func (s *Service) withFile(
	missing any, answer func(*fileserver.File, wire.Fields) (any, error),
) subject.CommandHandler {
	return func(_ context.Context, id subject.MinionID, load wire.Fields) (any, error) {
		f, err := s.server.Find(saltenv(load), load.Text("path"))
		if f == nil && err == nil {
			return missing, nil
		}
		var reply any
		if err == nil {
			reply, err = answer(f, load)
		}
		if err != nil {
			// "Missing" would make a state skip to its next source, and empty data would end the file early.
			s.warnings.Warn(s.log, "file "+load.Text("path"), "cannot serve a file", "minion", id,
				"path", load.Text("path"), "error", err)
		}
		return reply, err
	}
}

func listing[T any](list func(env, prefix string) (T, error)) subject.CommandHandler {
	return func(_ context.Context, _ subject.MinionID, load wire.Fields) (any, error) {
		return list(saltenv(load), load.Text("prefix"))
	}
}

func (s *Service) hash(f *fileserver.File) (any, error) {
	sum, err := s.server.Hash(f, s.cfg.HashType)
	return value.NewDict("hsum", sum, "hash_type", s.cfg.HashType), err
}

// found gives the relative path where Salt gives away the master's own. Minions read only stat.
func found(f *fileserver.File, _ wire.Fields) (any, error) {
	return value.NewDict("path", f.Rel, "rel", f.Rel, "back", f.Backend, "stat", f.Stat.Fields()), nil
}

func (s *Service) hashAndStat(f *fileserver.File, _ wire.Fields) (any, error) {
	sum, err := s.hash(f)
	return []any{sum, f.Stat.Fields()}, err
}

func (s *Service) chunk(f *fileserver.File, load wire.Fields) (any, error) {
	offset, _ := load.Get("loc").Int()
	data, err := s.server.Chunk(f, max(offset, 0), s.cfg.FileBufferSize)
	if err != nil {
		return nil, err
	}
	defer bufpool.Put(data)
	reply := value.NewDict("data", data, "dest", f.Rel)
	if level, _ := load.Get("gzip").Int(); load.Get("gzip").Truth() && len(data) > 0 {
		var packed bytes.Buffer
		w, _ := gzip.NewWriterLevel(&packed, int(min(max(level, gzip.BestSpeed), gzip.BestCompression)))
		_, err = w.Write(data)
		err = errors.Join(err, w.Close())
		reply.Update(value.NewDict("data", packed.Bytes(), "gzip", load.Get("gzip")))
	}
	return rpc.Encoded(wire.Append(bufpool.Get(len(data)+len(f.Rel)+64), reply)), err
}

// masterOpts gives the options that a state run takes from the master.
func (s *Service) masterOpts(_ context.Context, _ subject.MinionID, load wire.Fields) (any, error) {
	envs, err := s.server.Envs()
	roots := value.NewDict()
	for _, env := range envs {
		roots.Set(env, value.NewList())
	}
	names := []string{"top_file_merging_strategy", "env_order", "default_top"}
	if !load.Get("env_only").Truth() {
		names = append(names, "renderer", "failhard", "state_top", "state_top_saltenv", "nodegroups",
			"state_auto_order",
			"state_events", "state_aggregate", "jinja_env", "jinja_sls_env", "jinja_lstrip_blocks", "jinja_trim_blocks")
	}
	opts := value.NewDict("file_roots", roots)
	for _, name := range names {
		opts.Set(name, s.cfg.Opts.Get(name))
	}
	return opts, err
}

// digest lets masters notice that they serve different trees.
func (s *Service) digest(ctx context.Context, _ rpc.None) (map[string]string, error) {
	return s.server.Digests(ctx)
}
