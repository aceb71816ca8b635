package sinks

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/subscriber"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

type kind int

const (
	anEvent kind = iota
	aJob
	aReturn
)

// row is one thing to write.
type row struct {
	kind kind
	// key is the same whenever and wherever this row is made.
	key       string
	id        string // of the record
	at        time.Time
	tag       string
	data      wire.Raw // an event's data, a job's load, or a whole return
	inherited bool
	// event is set in the row of an event.
	event subject.Event
}

func rowFor(item *subscriber.Item, k kind) row {
	return row{
		kind: k, key: "event " + item.ID.String(), id: item.ID.Public(), at: item.Time.Time(), tag: item.Tag,
		inherited: item.Inherited,
	}
}

func eventRow(ctx context.Context, item *subscriber.Item) (row, error) {
	r := rowFor(item, anEvent)
	e, err := item.Event(ctx)
	r.data, r.event = e.Data, e
	return r, err
}

func jobOrReturnRow(ctx context.Context, item *subscriber.Item, masterID string) (row, error) {
	if item.Tag == "" {
		r := rowFor(item, aJob)
		var job subject.Job
		if err := item.Decode(&job); err != nil {
			return r, fmt.Errorf("the record of a job %w: %w", subject.ErrDamaged, err)
		}
		load := value.NewDict("cmd", "publish", "jid", job.JID, "fun", job.Function, "arg", job.Args,
			"tgt", job.Target.Expression,
			"tgt_type", cmp.Or(job.Target.Type, "glob"), "ret", job.Returner, "user", cmp.Or(job.Caller.User, "root"),
			"minions", value.StringList(job.Minions))
		if extra, ok := job.Extra.Value().(*value.Dict); ok {
			load.Set("kwargs", extra)
		}
		r.key = "job " + job.JID
		r.tag = "job " + job.JID
		r.data = wire.Marshal(load)
		return r, nil
	}
	r := rowFor(item, aReturn)
	e, err := item.Event(ctx)
	r.data = e.Data
	if strings.HasPrefix(item.Tag, "salt/job/") {
		r.key = "return " + e.Site + " " + e.Tag // a minion may have given its return to two masters
		return r, err
	}
	ran, _ := wire.Split(e.Data) // a runner's result is stored as the master's return
	r.key = "return " + item.ID.String()
	r.data = wire.Marshal(value.NewDict("id", masterID, "tgt", masterID, "jid", ran.Get("jid"), "return", e.Data,
		"fun", ran.Get("fun"), "user", ran.Get("user"), "success", ran.Get("success")))
	return r, err
}

// fields returns the top of a job's load or of a return.
func (r row) fields() wire.Fields {
	fields, _ := wire.Split(r.data)
	return fields
}
