package host

import (
	"context"
	"errors"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/target"
)

// OverSSH are the arguments that send a job to the hosts of a roster instead of to minions.
type OverSSH struct {
	SSH    bool   `arg:"ssh,keyword"`
	Roster string `arg:"roster,keyword"`
}

func (h Host) overSSH(ctx context.Context, job Job, request subject.JobRequest) (results []Result, _ error) {
	if job.Batch.Wanted() || job.Subset > 0 || job.Returner != "" {
		return nil, errors.New(
			"ssh: True takes no batch, subset or ret: ssh_max_procs limits the hosts that are at work at a time")
	}
	ctx, cancel := context.WithTimeout(ctx, jobclient.RunnerLimit)
	defer cancel()
	done, err := subject.RunSSH.Call(ctx, h.Conn, subject.SSHRequest{
		Caller: request.Caller, Target: request.Target, Function: job.Function, Args: request.Args, Roster: job.Roster,
	})
	for _, ret := range done.Returns {
		results = append(results, Result{
			Outcome: jobclient.Outcome{Minion: ret.Host, Return: ret.Load(done.JID)}, JID: done.JID,
		})
	}
	if err != nil || request.Target.Type != "list" {
		return results, err
	}
	list, err := target.Compile(request.Target.Expression.Value(), "list", target.Options{})
	if err != nil {
		return nil, err
	}
	return withUnknown(results, list.Listed(), "it is not in the roster"), nil
}
