package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const smallField = 512

// Events writes and reads the events in a master's logs.
type Events struct {
	// Log holds jobs, returns and events. Returns is Log, unless returns are transient.
	Log, Returns *store.Log

	site     func() string
	log      hclog.Logger
	warnings loglimit.Log
}

// NewEvents returns the events of a store. site returns this site's name.
func NewEvents(logs *store.Store, site func() string, log hclog.Logger) *Events {
	return &Events{Log: logs.Events, Returns: logs.Returns, site: site, log: log}
}

// Logs returns Log, and Returns if that is another.
func (ev *Events) Logs() []*store.Log { return slices.Compact([]*store.Log{ev.Log, ev.Returns}) }

// Records returns the records that store events, for Log.Append.
func (ev *Events) Records(events ...subject.Event) []store.Record {
	var records []store.Record
	for _, e := range events {
		records = ev.appendEvent(records, e)
	}
	return records
}

// Fire stores events and publishes them.
func (ev *Events) Fire(ctx context.Context, events ...subject.Event) error {
	return ev.Log.Append(ctx, ev.Records(events...)...)
}

// Note is Fire for a caller that does not wait.
func (ev *Events) Note(e subject.Event) { ev.Log.Offer(ev.Records(e)...) }

// ReturnRecords returns the records that store a return. All returns of a job
// share one subject, since each subject costs the store 170 bytes of memory.
// The event's data is load with a stamp.
func (ev *Events) ReturnRecords(
	jid subject.JID, minion subject.MinionID, e subject.Event, load wire.Fields,
) []store.Record {
	stamped := subject.Stamped(load)
	buffer := scratch.Get().(*[]byte)
	defer scratch.Put(buffer)
	*buffer = wire.Append(slices.Grow((*buffer)[:0], stamped.Size()), stamped)
	e.Data = *buffer
	records := ev.appendEvent(nil, e)
	last := &records[len(records)-1]
	last.Subject = subject.ReturnsOf(jid)
	last.Sender = minion
	return records
}

// OfJob marks the records of a job that came from the level above, and returns them.
func OfJob(job *subject.Job, records []store.Record) []store.Record {
	if job != nil && job.Above {
		for i := range records {
			records[i].Upper = job.JID
		}
	}
	return records
}

// scratch holds buffers for encoding and packing, of which an envelope takes a copy.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

func (ev *Events) appendEvent(records []store.Record, e subject.Event) []store.Record {
	envelope := subject.Envelope{Tag: e.Tag, Site: e.Site, Sender: e.Sender, Via: e.Via}
	if e.Via == "" {
		envelope.Site = ev.site()
	}
	if len(e.Data) > subject.InlineLimit {
		packed := s2.Encode(nil, e.Data)
		sum := sha256.Sum256(packed)
		envelope.Parts = subject.Parts{
			Subject: subject.PartPrefix + rpc.RandomHex(12), SHA256: hex.EncodeToString(sum[:]),
			Size: uint64(len(packed)), Unpacked: uint64(len(e.Data)),
		}
		for part := range slices.Chunk(packed, subject.StoredPart) {
			records = append(records, store.Record{Subject: envelope.Parts.Subject, Data: part})
		}
		e.Data = smallFields(e.Data)
	}
	buffer := scratch.Get().(*[]byte)
	defer scratch.Put(buffer)
	*buffer = subject.Pack(*buffer, e.Data)
	envelope.Packed = *buffer
	return append(records, envelope.Record())
}

func smallFields(data wire.Raw) wire.Raw {
	fields, _ := wire.Split(data) // what is no map of texts has none
	pending := subject.HasPendingStates(fields)
	fields = slices.DeleteFunc(fields, func(f wire.Field) bool { return len(f.Key)+len(f.Value) > smallField })
	fields = fields[:min(len(fields), 64)]
	if pending {
		fields.Set(subject.PendingField, true)
	}
	return fields.Marshal()
}

// Decode reads the event in a record of a log. If the error is subject.ErrExpired,
// the event is returned too, with only its small fields.
func (ev *Events) Decode(ctx context.Context, l *store.Log, r store.Record) (subject.Event, error) {
	e, parts, err := subject.OpenEvent(r)
	if err != nil || parts.Subject == "" {
		return e, err
	}
	whole, err := assemble(ctx, l, parts)
	if errors.Is(err, subject.ErrExpired) && e.Via != "" && l != ev.Returns {
		// A site's parts come before it is known what they are of.
		whole, err = assemble(ctx, ev.Returns, parts)
	}
	if err != nil {
		return e, fmt.Errorf("the event %s: %w", e.Tag, err)
	}
	e.Data = whole
	return e, nil
}

// brief is Decode without the large fields.
func brief(r store.Record) (subject.Event, error) {
	e, _, err := subject.OpenEvent(r)
	if len(e.Data) > smallField {
		e.Data = smallFields(e.Data)
	}
	return e, err
}

func assemble(ctx context.Context, l *store.Log, parts subject.Parts) ([]byte, error) {
	var records []store.Record
	size := uint64(0)
	for r, err := range l.Scan(ctx, parts.Subject, 0) {
		if err != nil {
			return nil, err
		}
		records = append(records, r)
		if size += uint64(len(r.Data)); size > parts.Size {
			return nil, fmt.Errorf("its data %w: it has too many parts", subject.ErrDamaged)
		}
	}
	// One that was missing may have been filled in later.
	slices.SortStableFunc(records, func(a, b store.Record) int { return cmp.Compare(a.ID.N, b.ID.N) })
	packed := make([]byte, 0, size)
	for _, r := range records {
		packed = append(packed, r.Data...)
	}
	if sum := sha256.Sum256(packed); hex.EncodeToString(sum[:]) != parts.SHA256 {
		return nil, subject.ErrExpired
	}
	data, err := subject.Unpack(packed, int(min(parts.Unpacked, subject.MaxEvent)))
	if err == nil && records[0].ID.FromBelow() {
		err = rpc.CheckForeign(data)
	}
	if err != nil {
		return nil, fmt.Errorf("its data %w: %w", subject.ErrDamaged, err)
	}
	return data, nil
}
