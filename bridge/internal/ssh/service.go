package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bridge/internal/ssh/roster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// maxJobs bounds the jobs that a master runs at once for the API and for orchestration.
const maxJobs = 32

// followFor is how long what follows a job waits for its hosts, which cannot be asked whether they still run it.
const followFor = time.Hour

// NewRunner returns a runner for one job. conn is nil if no master runs.
func NewRunner(cfg *config.Master, conn *rpc.Conn, log hclog.Logger) *Runner {
	return &Runner{
		Config: cfg, Conn: conn, Log: log,
		Binaries: &Binaries{Dirs: cfg.SSHBinaryDirs, Cache: filepath.Join(cfg.Cachedir, "natron-ssh"), Log: log},
	}
}

type service struct {
	roster.Roster
	log hclog.Logger
}

// Serve answers RunSSH and OpenSSHJob in a master, on the roster's connection.
func Serve(hosts roster.Roster, log hclog.Logger) error {
	s := service{hosts, log}
	return errors.Join(subject.RunSSH.Serve(s.Conn, maxJobs, s.run), subject.OpenSSHJob.Serve(s.Conn, 64, s.open))
}

func (s service) run(ctx context.Context, request subject.SSHRequest) (results subject.SSHResults, err error) {
	cfg := *s.Config
	cfg.Roster = cmp.Or(request.Roster, cfg.Roster)
	if request.RosterFile != "" {
		if cfg.RosterFile, err = s.offered(request.RosterFile); err != nil {
			return results, err
		}
	}
	s.Config = &cfg
	hosts, err := s.Hosts(ctx, request.Target)
	if err != nil || len(hosts) == 0 {
		return results, err
	}
	job, err := NewRunner(&cfg, s.Conn, s.log).Open(ctx, request, hosts)
	if err != nil {
		return results, err
	}
	results.JID = job.JID
	for ret, err := range job.Run(ctx) {
		results.Returns = append(results.Returns, ret)
		if err != nil {
			s.log.Error("an SSH host's return was not stored", "host", ret.Host, "jid", job.JID, "error", err)
		}
	}
	return results, nil
}

// offered finds a roster file that a caller has named. It may be a program, so it must be one that the operator offers.
func (s service) offered(name string) (string, error) {
	for _, dir := range s.Config.Rosters {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && filepath.IsLocal(name) && !info.IsDir() {
			return filepath.Join(dir, name), nil
		}
	}
	return "", fmt.Errorf("no folder of the master's option rosters has a file %.100q", name)
}

func (s service) open(ctx context.Context, job subject.Job) (jid subject.JID, err error) {
	permission, err := subject.Authorize.Call(ctx, s.Conn, subject.AccessRequest{
		Caller: job.Caller, Target: subject.ListTarget(job.Minions), Matched: job.Minions,
		Functions: []string{string(job.Function.Bytes())}, Args: []wire.Raw{job.Args},
	})
	if err != nil {
		return "", err
	} else if permission.Refusal != "" {
		return "", subject.Refused(permission.Refusal)
	}
	if job.JID, err = subject.NewJID.Call(ctx, s.Conn, rpc.None{}); err != nil {
		return "", err
	}
	job.ByID = true
	job.Timeout = followFor
	announced := value.NewDict("jid", job.JID, "tgt_type", cmp.Or(job.Target.Type, "glob"),
		"tgt", job.Target.Expression, "user", cmp.Or(job.Caller.User, "root"),
		"fun", job.Function, "arg", job.Args, "minions", value.StringList(job.Minions), "missing", value.NewList())
	event := subject.NewEvent("salt/job/"+job.JID+"/new", announced)
	_, err = subject.StoreJob.Call(ctx, s.Conn, subject.AnnouncedJob{Job: job, Event: event})
	return job.JID, err
}
