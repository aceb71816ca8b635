package sshrpc

import (
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func orNil(raw wire.Raw) any {
	if len(raw) == 0 {
		return nil
	}
	return raw
}

// Frame returns the job's frame.
func (j Job) Frame() Frame {
	return Frame{Kind: KindJob, Body: wire.Marshal(value.NewDict(
		"id", j.ID, "jid", j.JID, "user", j.User, "fun", j.Function, "arg", orNil(j.Args), "opts", orNil(j.Options), "path", j.Path,
		"wipe", j.Wipe, "standing", j.Standing, "own_parent", j.OwnParent, "debug", j.Debug,
		"master", j.Master.Address, "master_key", j.Master.Key, "master_port", j.Master.Port,
	))}
}

// Job reads a frame of KindJob.
func (f Frame) Job() (Job, error) {
	b, err := wire.Split(f.Body)
	port, _ := b.Get("master_port").Int()
	return Job{
		ID: b.Text("id"), JID: b.Text("jid"), User: b.Text("user"), Function: b.Text("fun"), Args: b.Get("arg"), Options: b.Get("opts"), Path: b.Text("path"),
		Wipe: b.Get("wipe").Truth(), Standing: b.Text("standing"), OwnParent: b.Get("own_parent").Truth(), Debug: b.Get("debug").Truth(),
		Master: Master{b.Text("master"), b.Text("master_key"), int(port)},
	}, err
}

// Frame returns the result's frame.
func (r Result) Frame() Frame {
	return Frame{Kind: KindResult, Text: r.Error, Body: wire.Marshal(value.NewDict("return", orNil(r.Value), "retcode", r.Retcode, "out", r.Outputter, "usage", r.Usage))}
}

// Result reads a frame of KindResult.
func (f Frame) Result() (Result, error) {
	b, err := wire.Split(f.Body)
	retcode, _ := b.Get("retcode").Int()
	return Result{Value: b.Get("return"), Retcode: int(retcode), Outputter: b.Text("out"), Error: f.Text, Usage: b.Text("usage")}, err
}
