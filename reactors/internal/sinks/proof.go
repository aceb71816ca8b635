package sinks

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// A database gives the same error for a bad row as for a fault of its own: a broken trigger, a new column without a
// default, or a validator that nothing passes. So an error alone proves nothing. The fault is the row's own only if
// the database takes a harmless row of the same kind and time, and then still turns the row down in the same way.

// refusal is the error of a row that no such database can hold, as Natron has found by itself.
type refusal struct{ error }

// rejection is a database's error that may be the fault of a row.
type rejection struct {
	error
	// signature is equal for two errors that have the same cause.
	signature string
	// probe tells whether the database would take a row, and leaves nothing behind.
	probe func(context.Context, row) error
}

// probeName is the tag, function and minion of a made-up row.
const probeName = "natron-probe"

// maxTaken bounds a row that is kept for probes.
const maxTaken = 64 << 10

func (s *sink) noteTaken(rows []row) {
	for _, r := range rows {
		if len(r.data) <= maxTaken {
			s.taken[r.kind] = r
		}
	}
}

// judge deals with one row that was turned down. It returns nil once the row is written or set aside.
func (s *sink) judge(ctx context.Context, r row, err error) error {
	first, isRejection := errors.AsType[rejection](err)
	if !isRejection {
		return s.setAside(r, err)
	}
	if err := s.probe(ctx, r, first); err != nil {
		return fmt.Errorf("the database also rejects a test record, so the fault lies with the database: %w", err)
	}
	err = s.store.write(ctx, []row{r})
	second, isRejection := errors.AsType[rejection](err)
	switch {
	case !isRejection:
		return err
	case second.signature != first.signature: // its text may quote the row, so it stays out of the log
		return errors.New("the database rejects a record for a different reason each time: see the database's log")
	}
	return s.setAside(r, err)
}

// probe returns nil if the database would take a harmless row in the place of r.
func (s *sink) probe(ctx context.Context, r row, rejected rejection) error {
	err := rejected.probe(ctx, probeFor(r, madeUp(r.kind)))
	// A database may take only certain tags or functions, which a made-up row would not have.
	if taken, ok := s.taken[r.kind]; err != nil && ok && rejected.probe(ctx, probeFor(r, taken)) == nil {
		return nil
	}
	return err
}

func madeUp(k kind) row {
	data := value.NewDict("id", probeName, "fun", probeName, "jid", wire.JID(time.Now()), "return", true, "success", true)
	e := subject.NewEvent(probeName, data)
	return row{kind: k, tag: probeName, data: e.Data, event: e}
}

// probeFor returns the contents of a harmless row at the time of r, under a key that no real row has.
func probeFor(r, harmless row) row {
	harmless.key = probeName
	harmless.at = r.at
	if r.kind == aJob { // a job that is there already would be passed over
		fields := harmless.fields()
		fields.Set("jid", wire.JID(r.at))
		harmless.data = fields.Marshal()
	}
	return harmless
}
