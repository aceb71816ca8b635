package state

import (
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// Saved returns the outcome of one attempt at a state as plain data, for Recalled.
func (o *Outcome) Saved() *value.Dict {
	return value.NewDict("result", o.Status.Value(), "comment", o.Comment, "changes", o.Changes.Clone(),
		"name", o.Name, "warnings", value.StringList(o.Warnings), "extra", o.Extra.Clone(), "guarded", o.guarded,
		"started", int(o.Started.UnixMicro()), "duration", int(o.Duration))
}

// Recalled returns the outcome of an attempt that an earlier run has made and saved.
func Recalled(step *Step, saved *value.Dict) *Outcome {
	started, _ := saved.Get("started").(int)
	duration, _ := saved.Get("duration").(int)
	result := Result{
		Status: StatusOf(saved.Get("result")), Comment: saved.Text("comment"), Changes: saved.Dict("changes"),
		Name: saved.Text("name"), Warnings: texts(saved.Get("warnings")), Extra: saved.Dict("extra"),
	}
	return &Outcome{
		Result: result, Chunk: step.Chunk, Started: time.UnixMicro(int64(started)), Duration: time.Duration(duration),
		guarded: saved.Get("guarded") == true, recalled: true,
	}
}
