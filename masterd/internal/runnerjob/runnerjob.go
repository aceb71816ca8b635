// Package runnerjob makes the job and the events that stand for a call of a runner or wheel function.
package runnerjob

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// eventLimit is the largest result that goes into the event of a runner whose caller has it anyway.
const eventLimit = 1 << 20

// Job is a call as it is stored.
type Job struct {
	// Interrupted says in the ret event that the master was stopping.
	Interrupted bool

	cfg    *config.Master
	call   subject.RunnerCall
	kind   string
	tag    string
	record subject.Job
}

// New returns the job of a call on a master.
func New(call subject.RunnerCall, cfg *config.Master, boot rpc.BootID) *Job {
	j := &Job{cfg: cfg, call: call, kind: "runner", tag: "salt/run/" + call.JID}
	if call.Wheel {
		j.kind, j.tag = "wheel", "salt/wheel/"+call.JID
	}
	caller := call.Caller
	caller.User = cmp.Or(caller.User, caller.Minion, "root")
	caller.Minion = ""
	j.record = subject.Job{
		JID: call.JID, Caller: caller, Function: wire.Marshal(j.kind + "." + call.Function), Args: call.Args,
		Target: subject.Target{Expression: wire.Marshal(cfg.ID), Type: "list"}, ByID: true, Origin: boot,
	}
	return j
}

// Record returns the job's record.
func (j *Job) Record() store.Record { return store.NewRecord(subject.JobSubject(j.call.JID), j.record) }

// New returns the event that announces the call.
func (j *Job) New() subject.Event { return subject.NewEvent(j.tag+"/new", j.Data()) }

// Opening returns the record with that of the new event.
func (j *Job) Opening(events *cluster.Events) []store.Record {
	return append([]store.Record{j.Record()}, events.Records(j.New())...)
}

// Data returns the fields that both events have.
func (j *Job) Data() *value.Dict {
	data := value.NewDict("fun", j.kind+"."+j.call.Function, "jid", j.call.JID, "user", j.record.Caller.User,
		"fun_args", j.shownArgs())
	if parent := j.call.Caller.Parent; parent != "" {
		data.Set("parent", parent)
	}
	return data
}

// Ret returns the event of a result.
func (j *Job) Ret(result subject.RunnerResult) subject.Event {
	call, data := j.call, j.Data()
	data.Update(value.NewDict("return", result.Value, "success", result.Retcode == 0))
	if result.Failed { // as after an exception in Salt
		data.Set("return", fmt.Sprintf("Exception occurred in %s %s: %s", j.kind, call.Function, result.Value.Bytes()))
		data.Set("retcode", result.Retcode)
	}
	if j.Interrupted {
		data.Set("interrupted", true)
	}
	if j.Trims(result) {
		data.Set("return", "VALUE_TRIMMED")
	}
	return subject.NewEvent(j.tag+"/ret", data)
}

// Trims reports whether the ret event leaves a result out.
func (j *Job) Trims(result subject.RunnerResult) bool {
	// The caller of an orchestration may have gone, and that of a reaction keeps nothing.
	kept := j.call.Async || j.call.Caller.Cause != "" || strings.HasPrefix(j.call.Function, "state.")
	large := len(result.Value) > eventLimit || result.More.Token != ""
	return large && !kept || result.Secret || !j.call.Wheel && !j.cfg.RunnerReturns
}

// shownArgs returns the arguments as Salt's events have them: the keywords come last, as a plain mapping.
func (j *Job) shownArgs() *value.List {
	items, _ := value.Items(j.call.Args.Value())
	args := function.FromWire(items)
	orchestrates := slices.Contains([]string{"state.orchestrate", "state.orch", "state.sls"}, j.call.Function)
	if orchestrates && !args.Keywords.Has("orchestration_jid") {
		args.Keywords.Set("orchestration_jid", j.call.JID)
	}
	shown := value.NewList(args.Positional...)
	if args.Keywords.Len() > 0 {
		shown.Append(args.Keywords)
	}
	return shown
}
