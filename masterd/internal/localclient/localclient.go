// Package localclient keeps tools working that use Salt's Python library on the
// master's host. It takes the jobs of LocalClient, under the secret of the root
// key file, and it looks after Salt's job cache, which that library reads
// directly: such jobs and their returns are copied there, and what salt-master
// left there is taken into the store.
//
// The store is the truth. Salt's job cache is a copy, and a failure to write a return there loses nothing.
package localclient

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Sites  *cluster.Sites
	Events *cluster.Events
}

// Service is the service for Salt's library.
type Service struct {
	cfg *config.Master
	Deps
	conn     *rpc.Conn
	log      hclog.Logger
	warnings loglimit.Log
	cache    cache
	copies   copies

	keyFile string
	secret  []byte
}

// New makes the root key file if there is none, and subscribes.
func New(cfg *config.Master, deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{cfg: cfg, Deps: deps, conn: conn, log: log}
	hash, err := wire.HashNamed(cfg.HashType)
	if err != nil {
		return nil, err
	}
	s.cache = cache{filepath.Join(cfg.Cachedir, "jobs"), hash}
	s.copies.init()
	deps.Events.Returns.Watch(s.noteReturn)
	// Salt's RunnerClient notes each call in proc, and expects salt-master to have made that folder.
	if err := os.MkdirAll(filepath.Join(cfg.Cachedir, "proc"), 0o755); err != nil {
		log.Warn("Salt's RunnerClient cannot run here, for lack of its folder", "error", err)
	}
	if err := s.loadSecret(); err != nil {
		log.Warn("Salt's LocalClient cannot run jobs here, for lack of its key file", "error", err)
	}
	return s, subject.PublishLocal.Serve(conn, 64, s.publish)
}

// Run takes in Salt's history, and then keeps the copies, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	if err := s.takeInHistory(ctx); err != nil && ctx.Err() == nil {
		s.log.Error("Salt's job history is not all taken in; the next start tries again", "error", err)
	}
	s.keepCopies(ctx)
	return nil
}

// minSecret is the least length of a secret that is taken over. Salt's have 76 characters.
const minSecret = 32

// loadSecret keeps the secret of salt-master, so that tools which have read it carry on, unless others can know it.
func (s *Service) loadSecret() error {
	name := s.cfg.User
	if me, err := user.Current(); name == "" && err == nil {
		name = me.Username
	}
	s.keyFile = filepath.Join(s.cfg.Cachedir, "."+cmp.Or(name, "root")+"_key")
	if info, err := os.Lstat(s.keyFile); err == nil && info.Mode()&^0o600 == 0 &&
		int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() {
		if secret, err := os.ReadFile(s.keyFile); err == nil && len(secret) >= minSecret {
			s.secret = secret
			return nil
		}
	}
	secret := wire.NewKey().Text()
	err := atomicfile.Write(s.keyFile, secret, 0o600)
	if err == nil {
		s.secret = secret
	}
	return err
}

// refusal is the answer for which LocalClient raises the exception of that name.
func refusal(name, message string) wire.Raw {
	return wire.Marshal(value.NewDict("error", value.NewDict("name", name, "message", message)))
}

func (s *Service) publish(ctx context.Context, request subject.LocalRequest) (wire.Raw, error) {
	load, _ := wire.Split(request.Load)
	if s.secret == nil || subtle.ConstantTimeCompare(load.Get("key").Bytes(), s.secret) != 1 {
		s.warnings.Warn(s.log, "key", "refused a job of Salt's LocalClient without the secret of the root key file: "+
			"run it as root or as the master's user, "+
			"or use Natron's own salt command", "file", s.keyFile, "user", fmt.Sprintf("%.64s", load.Text("user")),
			"address", request.From, "refused", loglimit.RefusedAccess)
		return refusal("AuthenticationError", "Authentication error occurred."), nil
	}
	job, err := jobOf(load, request.From)
	var published subject.Published
	if err == nil {
		published, err = s.start(ctx, job, load)
	}
	switch {
	case rpc.CodeOf(err) == rpc.Forbidden:
		return refusal("AuthorizationError", err.Error()), nil
	case err != nil:
		return wire.Marshal(value.NewDict("error", err.Error())), nil
	}
	answer := value.NewDict("jid", published.JID, "minions", s.bareIDs(published.Resolution.Matched),
		"missing", value.StringList(published.Resolution.Missing))
	if published.JID == "" {
		answer.Update(value.NewDict("jid", nil,
			"error", "Master could not resolve minions for target "+value.Str(load.Get("tgt").Value())))
	}
	return wire.Marshal(value.NewDict("enc", "clear", "load", answer)), nil
}

// bareIDs returns the ids that the minions' returns will bear.
func (s *Service) bareIDs(names []subject.MinionID) *value.List {
	ids := value.NewList()
	for _, name := range names {
		id, _ := s.Sites.Find(name)
		ids.Append(id)
	}
	return ids
}

func jobOf(load wire.Fields, from string) (subject.JobRequest, error) {
	kwargs, _ := wire.Split(load.Get("kwargs"))
	// To pass over these would run the job with more rights than its caller means it to have.
	for _, name := range []string{"eauth", "token", "auth_list"} {
		if kwargs.Get(name).Truth() {
			return subject.JobRequest{}, errors.New("Natron takes no " + name +
				" from Salt's LocalClient: use its own salt command, or salt-api")
		}
	}
	var extra wire.Fields
	for _, name := range []string{
		"metadata", "ret_config", "ret_kwargs", "module_executors", "executor_opts", "start_event",
	} {
		if kwargs.Has(name) {
			extra.Set(name, kwargs.Get(name))
		}
	}
	job := subject.JobRequest{
		Caller: subject.Caller{User: cmp.Or(load.Text("user"), "root"), From: from}, JID: load.Text("jid"),
		Target: subject.Target{
			Expression: load.Get("tgt"), Type: load.Text("tgt_type"), Delimiter: kwargs.Text("delimiter"),
		},
		Function: load.Get("fun"), Args: load.Get("arg"), Returner: load.Text("ret"),
	}
	if extra != nil {
		job.Extra = extra.Marshal()
	}
	if strings.HasPrefix(job.Caller.User, "sudo_") {
		job.Caller.Login = subject.LoginSudo
	}
	return job, nil
}

// start publishes a job. LocalClient waits for no return of a job that is not in Salt's cache.
func (s *Service) start(
	ctx context.Context, job subject.JobRequest, load wire.Fields,
) (published subject.Published, err error) {
	if job.JID == "" {
		if job.JID, err = subject.NewJID.Call(ctx, s.conn, rpc.None{}); err != nil {
			return published, err
		}
	}
	job.Wave = load.Text("jid") != "" && job.Target.Type == "list" && s.isBatch(ctx, job.JID)
	known := s.cache.has(job.JID)
	if !known {
		load = load.Without("key")
		load.Set("jid", job.JID)
		if err := s.cache.writeJob(job.JID, load); err != nil {
			return published, fmt.Errorf("the job was not sent: %w", err)
		}
		s.copies.add(job.JID, time.Now())
	}
	published, err = subject.Publish.Call(ctx, s.conn, job)
	if known {
		return published, err
	} else if published.JID == "" {
		s.dropCopy(job.JID)
	} else if failed := s.cache.write(job.JID, minionsFile, s.bareIDs(published.Resolution.Matched)); failed != nil {
		s.warnings.Warn(s.log, "copy", "cannot write to Salt's job cache", "jid", job.JID, "error", failed)
	}
	return published, err
}

// batchTimeout is how long the event that opens a batch may take to be stored.
const batchTimeout = time.Second

// isBatch reports whether Salt 3008's own client drives a batch under an id, which it then publishes many times.
func (s *Service) isBatch(ctx context.Context, jid subject.JID) bool {
	// After an error the job is an ordinary one, and so is sent once.
	opened, _ := s.Events.Log.Await(ctx, subject.TagSubject("salt/batch/"+jid+"/new"), 0, batchTimeout)
	return len(opened) > 0
}
