// Package ssh runs jobs on hosts that have no minion. It logs in once, starts
// the native minion there, and passes that minion's requests on to the master's
// services. salt-ssh runs it in its own process, where the user's agent and
// terminal are; a master runs it for the API and for orchestration.
//
// Every host gets exactly one result, which names the cause if the job did not run there. A host's requests are
// served under its id in the roster, whatever it claims to be.
package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/bridge/internal/ssh/login"
	"github.com/natron-salt/natron/bridge/internal/ssh/roster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/sshrpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// Salt's retcodes for what keeps a job from running.
const (
	RetcodeNoBinary   = 10 // in Salt, no usable Python
	RetcodeUpload     = 11
	RetcodeChecksum   = 12
	RetcodeNoFolder   = 73
	retcodeUnanswered = 254 // a question that nobody can answer
	retcodeSSH        = 255
)

// Runner runs jobs.
type Runner struct {
	Config   *config.Master
	Log      hclog.Logger
	Binaries *Binaries
	// Conn leads to the master. If none runs it is nil, and Private gives a bus that serves only files and pillar.
	Conn    *rpc.Conn
	Private func() (*rpc.Conn, error)

	// DeployKey adds the key to authorized_keys after each login.
	DeployKey bool
	// AskPassword, if set, is called after a refusal. With a password the key is deployed, and the job goes on.
	AskPassword func(roster.Host) string
	// Enrol accepts a minion's key. Without it there is no natron.bootstrap.
	Enrol func(ctx context.Context, id subject.MinionID, pem string) error
}

// Job is a job that is ready to run.
type Job struct {
	*Runner
	subject.Job
	hosts  []roster.Host
	dialer *login.Dialer
	key    string
	master sshrpc.Master
}

// Open checks access, stores the job if a master runs, and makes the key at its first use.
func (r *Runner) Open(ctx context.Context, request subject.SSHRequest, hosts []roster.Host) (j *Job, err error) {
	if r.Config.SSHMaxProcs < 1 {
		return nil, r.Config.Errorf("ssh_max_procs", "is %d; use 1 or more", r.Config.SSHMaxProcs)
	}
	j = &Job{Runner: r, hosts: hosts, Job: subject.Job{
		JID: wire.JID(time.Now()), Caller: request.Caller, Target: request.Target,
		Function: wire.Marshal(request.Function), Args: request.Args,
	}}
	if j.Args.IsNil() {
		j.Args = wire.Marshal(value.NewList())
	}
	for _, h := range hosts {
		j.Minions = append(j.Minions, h.ID)
	}
	slices.Sort(j.Minions)
	if request.Function == sshrpc.Bootstrap {
		if err := j.describeMaster(); err != nil {
			return nil, err
		}
	}
	if err := j.findKey(); err != nil {
		return nil, err
	}
	if r.Conn != nil {
		j.JID, err = subject.OpenSSHJob.Call(ctx, r.Conn, j.Job)
	}
	return j, err
}

func (j *Job) function() string { return string(j.Function.Bytes()) }

func (j *Job) findKey() error {
	cfg := j.Config
	j.key = cmp.Or(cfg.SSHPriv, filepath.Join(cfg.PKIDir, "ssh", "salt-ssh.rsa"))
	if home := login.Home("~/.ssh/id_rsa"); cfg.SSHUseHomeKey && cfg.SSHPriv == "" {
		if _, err := os.Stat(home); err == nil {
			j.key = home
		}
	}
	if j.key == login.AgentForwarding || !slices.ContainsFunc(j.hosts, func(h roster.Host) bool {
		return h.Key == ""
	}) {
		return nil
	}
	made, err := login.EnsureKey(login.Home(j.key))
	if err != nil {
		return fmt.Errorf("cannot make the key %s: %w; run as root, name a key with --priv, "+
			"or name a folder of your own with -c and set root_dir there", j.key, err)
	} else if made && cfg.SSHPriv != "" {
		j.Log.Warn("there was no key at " + j.key + ", so a new one was made")
	}
	return nil
}

func (j *Job) describeMaster() error {
	if j.Enrol == nil {
		return errors.New(sshrpc.Bootstrap + " accepts keys, so only the salt-ssh command may run it")
	}
	key, err := os.ReadFile(filepath.Join(j.Config.PKIDir, "master.pub"))
	if err != nil {
		return fmt.Errorf("%s needs the master's key: %w; run it on a master that has been started once",
			sshrpc.Bootstrap, err)
	}
	j.master = sshrpc.Master{Key: string(key), Port: j.Config.RetPort}
	if !slices.Contains([]string{"", "0.0.0.0", "::"}, j.Config.Interface) {
		j.master.Address = j.Config.Interface
	}
	return nil
}

// Run yields each host's return as it comes, with an error if the master has not stored it.
// When ctx ends it ends the remote work, and the remaining hosts return that they were interrupted.
func (j *Job) Run(ctx context.Context) iter.Seq2[subject.SSHReturn, error] {
	return func(yield func(subject.SSHReturn, error) bool) {
		cfg := j.Config
		j.dialer = login.NewDialer(login.Options{
			ConfigFile: cfg.SSHConfigFile, KnownHostsFile: cfg.KnownHostsFile, AcceptNew: cfg.IgnoreHostKeys,
			NoHostKeys: cfg.NoHostKeys, Log: j.Log,
		})
		defer j.dialer.Close()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		type outcome struct {
			subject.SSHReturn
			unstored error
		}
		outcomes := make(chan outcome)
		go func() {
			var group errgroup.Group
			group.SetLimit(cfg.SSHMaxProcs)
			for _, h := range j.hosts {
				group.Go(func() error {
					ret := j.runOn(ctx, h)
					ret.Host = h.ID
					outcomes <- outcome{ret, j.store(context.WithoutCancel(ctx), ret)}
					return nil
				})
			}
			_ = group.Wait() // none fails
			close(outcomes)
		}()
		wanted := true
		for o := range outcomes {
			wanted = wanted && yield(o.SSHReturn, o.unstored)
			if !wanted {
				cancel()
			}
		}
	}
}

func (j *Job) store(ctx context.Context, ret subject.SSHReturn) error {
	if j.Conn == nil || !wire.ValidID(ret.Host) {
		return nil
	}
	load := ret.Load(j.JID)
	load.Set("fun", j.Function)
	load.Set("fun_args", j.Args)
	load.Set(subject.SSHField, true)
	load.Set("user", cmp.Or(j.Caller.User, "root"))
	_, err := subject.CmdReturn.Endpoint().Call(ctx, j.Conn, subject.MinionRequest{Minion: ret.Host, Load: load})
	return err
}

func (j *Job) runOn(ctx context.Context, h roster.Host) subject.SSHReturn {
	if h.Fault != nil {
		return said(h.Fault.Error(), 1)
	} else if len(h.Unknown) > 0 {
		j.Log.Warn(h.ID + ": these fields of the roster have no effect: " + strings.Join(h.Unknown, ", "))
	}
	t := login.Target{
		Address: h.Address, User: h.User, Port: h.Port, Key: cmp.Or(h.Key, j.key), Passphrase: h.Passphrase,
		Password:       h.Password,
		IdentitiesOnly: h.IdentitiesOnly, Options: h.SSHOptions, Timeout: h.Timeout(), KeepaliveCount: h.KeepaliveCount,
	}
	if h.Keepalive {
		t.Keepalive = time.Duration(h.KeepaliveEvery * float64(time.Second))
	}
	client, err := j.dialer.Dial(ctx, t)
	deploy := j.DeployKey
	if errors.As(err, new(*login.RefusedError)) && j.AskPassword != nil && ctx.Err() == nil {
		h.Password = j.AskPassword(h)
		if h.Password != "" {
			t.Password, deploy = h.Password, true
			client, err = j.dialer.Dial(ctx, t)
		}
	}
	if err == nil {
		defer client.Close()
	}
	if ctx.Err() != nil {
		return said("The job was interrupted before it reached this host.", 1)
	} else if errors.As(err, new(*login.UnknownHostError)) {
		return failure("The host key needs to be accepted, to auto accept run salt-ssh with the -i flag:\n"+
			err.Error()+"\n", "", retcodeUnanswered)
	} else if err != nil {
		return said(err.Error(), retcodeSSH)
	}
	// A host that has stopped answering must not hold up the end.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, func() { client.Close() }) })()
	v := &hostJob{Job: j, host: h, target: t, client: client}
	if deploy {
		if err := v.deployKey(ctx); err != nil {
			return said("The key was not deployed, and the job did not run: "+err.Error(), 1)
		}
	}
	if j.function() == subject.RawShell {
		return v.raw(ctx)
	}
	return v.call(ctx)
}

// said is a return that is only a text.
func said(text string, retcode int) subject.SSHReturn {
	return subject.SSHReturn{Value: wire.Marshal(text), Retcode: retcode}
}

// failure is Salt's return for a host that gave no value, and for a raw command.
func failure(stdout, stderr string, retcode int) subject.SSHReturn {
	stderr = strings.TrimSuffix(strings.ReplaceAll(stderr, "\r\n", "\n"), "\n")
	d := value.NewDict("stdout", value.TextOrBytes(stdout), "stderr", value.TextOrBytes(stderr), "retcode", retcode,
		"parsed", nil)
	if retcode != 0 {
		d.Set("_error", "The command resulted in a non-zero exit code")
	}
	return subject.SSHReturn{Value: wire.Marshal(d), Retcode: retcode}
}
