package ssh

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/sshrpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	// maxRequests bounds one host's requests in progress.
	maxRequests = 8
	// requestTimeout bounds one of them. It outlasts a pillar's compilation and a peer's job, which say why they ended.
	requestTimeout = 6 * time.Minute
)

// call starts the minion, and serves it until it gives its result.
func (v *hostJob) call(ctx context.Context) subject.SSHReturn {
	session, err := v.session(v.host.TTY)
	if err != nil {
		return said(err.Error(), retcodeSSH)
	}
	defer session.Close()
	s := v.newStarter()
	var before capture // what the login shell says before the streams are joined
	session.Stderr = &before
	in, inErr := session.StdinPipe()
	out, outErr := session.StdoutPipe()
	if err := cmp.Or(inErr, outErr, session.Start(s.command())); err != nil {
		return said("The host refused the command: "+err.Error(), retcodeSSH)
	}
	s.in = in
	s.out = bufio.NewReader(out)
	stream := sshrpc.NewStream(s.out, in)
	var ready atomic.Bool
	defer context.AfterFunc(ctx, func() {
		if ready.Load() {
			_ = stream.Send(sshrpc.Frame{Kind: sshrpc.KindCancel}) // a lost connection ends the job too
		} else {
			session.Close()
		}
	})()
	// Closing the session alone would wait for a profile that hangs.
	abort := func() {
		session.Close()
		time.AfterFunc(time.Second, func() { v.client.Close() })
	}
	if f := s.start(ctx, abort); ctx.Err() != nil {
		return said("The job was interrupted before it began on this host.", 1)
	} else if f != nil {
		if f.retcode == retcodeSSH {
			abort()
			_ = session.Wait() // for the last of standard error
			f.text = strings.TrimSpace(f.text + "\n" + string(before.text[max(0, len(before.text)-keptNoise):]))
		}
		return failure("", f.text, f.retcode)
	}
	ready.Store(true)
	if err := stream.Send(s.job().Frame()); err != nil {
		return failure("", "The job was not sent: "+err.Error(), retcodeSSH)
	}
	return v.serve(ctx, stream)
}

func (s *starter) job() sshrpc.Job {
	options := s.Config.SSHMinionOpts.Copy()
	options.Update(s.host.MinionOptions.Copy())
	grains := s.Config.SSHGrains.Copy()
	grains.Update(options.Dict("grains"))
	grains.Update(s.host.Grains)
	options.Set("grains", grains)
	job := sshrpc.Job{
		ID: s.host.ID, JID: s.JID, User: cmp.Or(s.Caller.User, "root"), Function: s.function(), Args: s.Args,
		Options: wire.Marshal(options), Path: s.host.Path,
		Wipe: s.wipes(), OwnParent: s.host.ThinDir != "", Debug: s.Log.IsDebug(), Master: s.master,
	}
	if s.Config.SSHWipe {
		job.Standing = s.keptFolder
	}
	if job.Function == sshrpc.Bootstrap && job.Master.Address == "" && s.client.Direct {
		job.Master.Address, _, _ = net.SplitHostPort(s.client.LocalAddr().String())
	}
	return job
}

func (v *hostJob) serve(ctx context.Context, stream *sshrpc.Stream) subject.SSHReturn {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var requests errgroup.Group
	requests.SetLimit(maxRequests)
	for {
		frame, err := stream.Receive()
		if stray, ok := errors.AsType[*sshrpc.StrayError](err); ok {
			return failure("", "The minion broke off, so it is unknown how the job ended. It said: "+stray.Text, 1)
		} else if err != nil {
			return failure("", v.lost(), retcodeSSH)
		}
		switch frame.Kind {
		case sshrpc.KindLog:
			if line := fmt.Sprintf("%s: %.2000q", v.host.ID, frame.Text); strings.Contains(frame.Text,
				"the wipe has left") {
				v.Log.Warn(line)
			} else {
				v.Log.Info(line)
			}
		case sshrpc.KindRequest:
			requests.Go(func() error {
				answer := sshrpc.Frame{Kind: sshrpc.KindAnswer, ID: frame.ID}
				var err error
				if answer.Body, err = v.answer(ctx, subject.Command(frame.Text), frame.Body); err == nil {
					err = stream.Send(answer)
				}
				if err != nil {
					// Receive tells of a lost connection.
					_ = stream.Send(sshrpc.Frame{Kind: sshrpc.KindAnswer, ID: frame.ID, Text: err.Error()})
				}
				return nil
			})
		default:
			result, err := frame.Result()
			if err != nil || frame.Kind != sshrpc.KindResult || len(result.Value) == 0 {
				return failure("", "The minion's result cannot be read.", 1)
			} else if result.Error != "" {
				return failure(result.Usage, result.Error, cmp.Or(result.Retcode, 1))
			}
			if result.Outputter == "highstate" && !result.Value.IsMap() {
				// Salt's salt-ssh prints compile errors as a plain list.
				result.Outputter = ""
			}
			return subject.SSHReturn{Value: result.Value, Retcode: result.Retcode, Outputter: result.Outputter}
		}
	}
}

// treeCommands need only the trees, and masterCommands a running master. A host may send no others.
var (
	treeCommands = []subject.Command{
		subject.CmdPillar, subject.CmdFileHash, subject.CmdFileFind, subject.CmdFileHashAndStat, subject.CmdServeFile,
		subject.CmdFileList, subject.CmdDirList,
		subject.CmdEmptyDirList, subject.CmdSymlinkList, subject.CmdFileEnvs, subject.CmdMasterOpts,
		subject.CmdMasterTops, subject.CmdFileRecv,
	}
	masterCommands = []subject.Command{
		subject.CmdEvent, subject.CmdMineGet, subject.CmdPeerPublish, subject.CmdPeerReturns,
		subject.CmdPeerPublishWait, subject.CmdPeerRunner,
	}
)

// answer asks the master under the roster's id, whatever the host claims.
func (v *hostJob) answer(ctx context.Context, cmd subject.Command, body wire.Raw) (wire.Raw, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	load, err := wire.Split(body)
	if err != nil {
		return nil, err
	}
	load.Set("id", v.host.ID)
	conn := v.Conn
	switch {
	case cmd == sshrpc.CmdEnrol && v.function() == sshrpc.Bootstrap:
		return wire.Marshal(true), v.Enrol(ctx, v.host.ID, load.Text("pub"))
	case slices.Contains(treeCommands, cmd):
		if conn == nil {
			if conn, err = v.Private(); err != nil {
				return nil, err
			}
		}
	case !slices.Contains(masterCommands, cmd):
		return nil, fmt.Errorf("%.40s is for minions with a key, and not for SSH hosts: install a minion with %s", cmd,
			sshrpc.Bootstrap)
	case conn == nil && cmd == subject.CmdEvent: // nobody listens, as under salt-call --local
		return wire.Marshal(value.NewDict()), nil
	case conn == nil:
		return nil, fmt.Errorf("%s needs a running master, and there is none", cmd)
	}
	endpoint := cmd.Endpoint()
	if cmd == subject.CmdPillar {
		endpoint = subject.SSHPillar
	}
	return endpoint.Call(ctx, conn, subject.MinionRequest{Minion: v.host.ID, Load: load})
}
