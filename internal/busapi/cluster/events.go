package cluster

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// InlineLimit bounds the data that lies in an event's own record, and StoredPart each part of larger data.
	InlineLimit = 768 << 10
	StoredPart  = 512 << 10
	smallField  = 512
	maxEvent    = 1<<30 + 1<<20 // above the largest max_request_size
	eventPrefix = `{"id":"`
)

// ErrExpired means that the store no longer holds all of a large event.
var ErrExpired = errors.New("its data has left the store")

// Events writes and reads the events in a master's logs.
type Events struct {
	// Log holds jobs, returns and events. Returns is Log, unless returns are transient.
	Log, Returns *store.Log

	boot     rpc.BootID
	site     func() string
	live     *Live
	log      hclog.Logger
	warnings loglimit.Log
}

// NewEvents returns the events of a store. site returns this site's name.
func NewEvents(logs *store.Store, boot rpc.BootID, site func() string, live *Live, log hclog.Logger) *Events {
	return &Events{Log: logs.Events, Returns: logs.Returns, boot: boot, site: site, live: live, log: log}
}

// written is the attachment of an event's record.
type written struct {
	live  *Live          // nil for one that is not announced
	on    string         // the subject to announce it on
	brief *subject.Event // for a return, the same with only its small fields
	whole bool           // it has no others
}

// Identified writes the record's id into the place that EventHead left for it.
func (w *written) Identified(r store.Record) { r.ID.Append(r.Data[:len(eventPrefix)]) }

func (w *written) Committed(r store.Record) {
	if w.live != nil {
		w.live.announce(w.on, r.Data)
	}
}

func (w *written) Size() int {
	if w.brief == nil {
		return 0
	}
	return cap(w.brief.Data)
}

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
	load = subject.Stamped(load)
	brief := e
	brief.Data = smallFields(load)
	var records []store.Record
	// Nearly every return fits into its record, and goes there with no copy in between.
	if size := load.Size(); size <= InlineLimit {
		if body, exact := load.AppendJSON(ev.EventHead(store.RecordID{Boot: ev.boot}, e, size*9/8)); exact &&
			len(body) <= InlineLimit {
			records = []store.Record{ev.EventRecord(e, body)}
		}
	}
	if records == nil {
		e.Data = load.Marshal()
		records = ev.appendEvent(nil, e)
	}
	last := &records[len(records)-1]
	last.Subject = subject.ReturnsOf(jid)
	last.Sender = minion
	attached := last.Attachment.(*written)
	attached.brief = &brief
	attached.whole = load.Size() < smallField
	return records
}

// EventHead returns an event's JSON up to its data, with room for more.
func (ev *Events) EventHead(id store.RecordID, e subject.Event, capacity int) []byte {
	head := id.Append(append(make([]byte, 0, capacity+2*len(e.Tag)+160), eventPrefix...))
	fields := [][2]string{{`","tag":`, e.Tag}, {`,"site":`, e.Site}, {`,"sender":`, e.Sender}, {`,"via":`, e.Via}}
	if e.Via == "" {
		fields[1][1] = ev.site()
		fields = fields[:3]
	}
	for _, field := range fields {
		head, _ = wire.AppendJSON(append(head, field[0]...), wire.Marshal(field[1]))
	}
	return append(head, `,"data":`...)
}

func (ev *Events) appendEvent(records []store.Record, e subject.Event) []store.Record {
	head := ev.EventHead(store.RecordID{Boot: ev.boot}, e, min(len(e.Data), InlineLimit)*5/4)
	var body []byte
	if len(e.Data) <= InlineLimit {
		var exact bool
		body, exact = wire.AppendJSON(head, e.Data)
		if !exact {
			body = append(base64.StdEncoding.AppendEncode(append(body, `,"msgpack":"`...), e.Data), '"')
		}
	}
	if body == nil || len(body) > InlineLimit {
		packed := s2.Encode(nil, e.Data)
		name := "part." + rpc.RandomHex(12)
		for part := range slices.Chunk(packed, StoredPart) {
			records = append(records, store.Record{Subject: name, Data: part})
		}
		fields, _ := wire.Split(e.Data)
		body, _ = wire.AppendJSON(head, smallFields(fields))
		body = fmt.Appendf(body, `,"parts":{"subject":%q,"size":%d,"sha256":"%x"}`, name, len(packed),
			sha256.Sum256(packed))
	}
	return append(records, ev.EventRecord(e, body))
}

// EventRecord returns the record of an event, given its JSON without the closing brace.
func (ev *Events) EventRecord(e subject.Event, body []byte) store.Record {
	name := subject.TagSubject(e.Tag)
	return store.Record{
		Subject: name, Sender: e.Sender, Data: append(body, '}'), Attachment: &written{live: ev.live, on: name},
	}
}

func smallFields(fields wire.Fields) wire.Raw {
	fields = slices.DeleteFunc(slices.Clone(fields), func(f wire.Field) bool {
		return len(f.Key)+len(f.Value) > smallField
	})
	return fields[:min(len(fields), 64)].Marshal()
}

// Decode reads the event in a record of a log. If the error is ErrExpired,
// the event is returned too, with only its small fields.
func (ev *Events) Decode(ctx context.Context, l *store.Log, r store.Record) (subject.Event, error) {
	raw, err := wire.FromJSON(r.Data)
	var fields wire.Fields
	if err == nil {
		fields, err = wire.Split(raw)
	}
	if err != nil {
		return subject.Event{}, fmt.Errorf("the record %s %w: %w", r.ID, ErrDamaged, err)
	}
	e := subject.Event{
		fields.Text("id"), fields.Text("tag"), fields.Text("site"), fields.Text("sender"), fields.Text("via"),
		fields.Get("data"),
	}
	if fields.Has("msgpack") {
		e.Data, err = base64.StdEncoding.AppendDecode(nil, fields.Get("msgpack").Bytes())
		if err != nil {
			err = fmt.Errorf("its data %w: %w", ErrDamaged, err)
		}
	}
	if parts, ok := fields.Get("parts").Value().(*value.Dict); ok {
		var whole []byte
		whole, err = assemble(ctx, l, parts.Text("subject"), parts.Text("sha256"))
		if errors.Is(err, ErrExpired) && e.Via != "" && l != ev.Returns {
			// A site's parts come before it is known what they are of.
			whole, err = assemble(ctx, ev.Returns, parts.Text("subject"), parts.Text("sha256"))
		}
		if err == nil {
			e.Data = whole
		}
	}
	if err != nil {
		err = fmt.Errorf("the event %s: %w", e.Tag, err)
	}
	return e, err
}

// ErrDamaged means that a record cannot be decoded, and never will be.
var ErrDamaged = errors.New("is damaged")

func assemble(ctx context.Context, l *store.Log, name, hash string) ([]byte, error) {
	var packed bytes.Buffer
	for r, err := range l.Scan(ctx, name, 0) {
		if err != nil {
			return nil, err
		}
		packed.Write(r.Data)
	}
	if sum := sha256.Sum256(packed.Bytes()); hex.EncodeToString(sum[:]) != hash {
		return nil, ErrExpired
	}
	if size, err := s2.DecodedLen(packed.Bytes()); err != nil || size > maxEvent {
		return nil, fmt.Errorf("its data %w", ErrDamaged)
	}
	data, err := s2.Decode(nil, packed.Bytes())
	if err != nil {
		return nil, fmt.Errorf("its data %w: %w", ErrDamaged, err)
	}
	return data, nil
}
