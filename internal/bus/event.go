package bus

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Event is one of Salt's events.
//
// It is stored, and published live under TagSubject, as a JSON object with id,
// tag, site, sender, data and, from below, via. Where JSON cannot hold the data exactly, msgpack
// holds it too, in base64. Data over inlineLimit is stored apart, compressed and
// in parts; the object then has parts, and data keeps only the small fields.
type Event struct {
	ID     string   `msgpack:"id"`
	Tag    string   `msgpack:"tag"`
	Site   string   `msgpack:"site"`
	Sender MinionID `msgpack:"sender"` // proved; "" for the master itself
	// Via is the site directly below through which the event came. Sender is then ID@SITE, or @SITE for that site's master.
	Via  string   `msgpack:"via,omitempty"`
	Data wire.Raw `msgpack:"data"`
}

const (
	inlineLimit = 768 << 10
	storedPart  = 512 << 10
	smallField  = 512
	maxEvent    = 1<<30 + 1<<20 // above the largest max_request_size
	eventPrefix = `{"id":"`
	// liveQueue bounds the bytes of events that wait to be published live.
	liveQueue = 64 << 20
)

// ErrExpired means that the store no longer holds all of a large event.
var ErrExpired = errors.New("its data has left the store")

// NewEvent returns an event of the master, stamped as Salt stamps them. data is
// anything that wire.Marshal writes as a map.
func NewEvent(tag string, data any) Event {
	fields, ok := data.(wire.Fields)
	if !ok {
		raw := wire.Marshal(data)
		var err error
		if fields, err = wire.Split(raw); err != nil {
			return Event{Tag: tag, Data: raw} // a map with other keys than text stays as it is
		}
	}
	return Event{Tag: tag, Data: stamped(fields).Marshal()}
}

func stamped(fields wire.Fields) wire.Fields {
	fields = append(make(wire.Fields, 0, len(fields)+1), fields...)
	fields.Set("_stamp", wire.Stamp(time.Now()))
	return fields
}

// From returns the event with a minion as its proved sender.
func (e Event) From(sender MinionID) Event {
	e.Sender = sender
	return e
}

// Records returns the records that store events, for Log.Append.
func (n *Node) Records(events ...Event) []Record {
	var records []Record
	for _, e := range events {
		records = n.appendEvent(records, e)
	}
	return records
}

// Fire stores events and publishes them.
func (n *Node) Fire(ctx context.Context, events ...Event) error {
	return n.Events.Append(ctx, n.Records(events...)...)
}

// Note is Fire for a caller that does not wait.
func (n *Node) Note(e Event) { n.Events.Offer(n.Records(e)...) }

// ReturnRecords returns the records that store a return. All returns of a job
// share one subject, since each subject costs the store 170 bytes of memory.
// The event's data is load with a stamp.
func (n *Node) ReturnRecords(jid JID, minion MinionID, e Event, load wire.Fields) []Record {
	load = stamped(load)
	brief := e
	brief.Data = smallFields(load)
	var records []Record
	// Nearly every return fits into its record, and goes there with no copy in between.
	if size := load.Size(); size <= inlineLimit {
		if body, exact := load.AppendJSON(n.eventHead(RecordID{Boot: n.Boot}, e, size*9/8)); exact && len(body) <= inlineLimit {
			records = []Record{eventRecord(e, body)}
		}
	}
	if records == nil {
		e.Data = load.Marshal()
		records = n.appendEvent(nil, e)
	}
	last := &records[len(records)-1]
	last.Subject, last.Sender, last.brief, last.whole = ReturnsOf(jid), minion, &brief, load.Size() < smallField
	return records
}

// eventHead returns an event's JSON up to its data, with room for more.
func (n *Node) eventHead(id RecordID, e Event, capacity int) []byte {
	head := id.append(append(make([]byte, 0, capacity+2*len(e.Tag)+160), eventPrefix...))
	fields := [][2]string{{`","tag":`, e.Tag}, {`,"site":`, e.Site}, {`,"sender":`, e.Sender}, {`,"via":`, e.Via}}
	if e.Via == "" {
		fields, fields[1][1] = fields[:3], n.Sites.Own()
	}
	for _, field := range fields {
		head, _ = wire.AppendJSON(append(head, field[0]...), wire.Marshal(field[1]))
	}
	return append(head, `,"data":`...)
}

func (n *Node) appendEvent(records []Record, e Event) []Record {
	head := n.eventHead(RecordID{Boot: n.Boot}, e, min(len(e.Data), inlineLimit)*5/4)
	var body []byte
	if len(e.Data) <= inlineLimit {
		var exact bool
		if body, exact = wire.AppendJSON(head, e.Data); !exact {
			body = append(base64.StdEncoding.AppendEncode(append(body, `,"msgpack":"`...), e.Data), '"')
		}
	}
	if body == nil || len(body) > inlineLimit {
		packed, subject := s2.Encode(nil, e.Data), "part."+randomHex(12)
		for part := range slices.Chunk(packed, storedPart) {
			records = append(records, Record{Subject: subject, Data: part})
		}
		fields, _ := wire.Split(e.Data)
		body, _ = wire.AppendJSON(head, smallFields(fields))
		body = fmt.Appendf(body, `,"parts":{"subject":%q,"size":%d,"sha256":"%x"}`, subject, len(packed), sha256.Sum256(packed))
	}
	return append(records, eventRecord(e, body))
}

func eventRecord(e Event, body []byte) Record {
	subject := TagSubject(e.Tag)
	return Record{Subject: subject, Sender: e.Sender, Data: append(body, '}'), live: subject}
}

func smallFields(fields wire.Fields) wire.Raw {
	fields = slices.DeleteFunc(slices.Clone(fields), func(f wire.Field) bool { return len(f.Key)+len(f.Value) > smallField })
	return fields[:min(len(fields), 64)].Marshal()
}

// stampEvent writes a record's id into the place that appendEvent left for it.
func stampEvent(data []byte, id RecordID) { id.append(data[:len(eventPrefix)]) }

// Event reads the event in a record of this log. If the error is ErrExpired,
// the event is returned too, with only its small fields.
func (l *Log) Event(ctx context.Context, r Record) (Event, error) {
	raw, err := wire.FromJSON(r.Data)
	var fields wire.Fields
	if err == nil {
		fields, err = wire.Split(raw)
	}
	if err != nil {
		return Event{}, fmt.Errorf("the record %s is damaged: %w", r.ID, err)
	}
	e := Event{fields.Text("id"), fields.Text("tag"), fields.Text("site"), fields.Text("sender"), fields.Text("via"), fields.Get("data")}
	if fields.Has("msgpack") {
		e.Data, err = base64.StdEncoding.AppendDecode(nil, fields.Get("msgpack").Bytes())
	}
	if parts, ok := fields.Get("parts").Value().(*value.Dict); ok {
		var whole []byte
		whole, err = l.assemble(ctx, parts.Text("subject"), parts.Text("sha256"))
		if errors.Is(err, ErrExpired) && e.Via != "" && l != l.node.Returns { // a site's parts come before it is known what they are of
			whole, err = l.node.Returns.assemble(ctx, parts.Text("subject"), parts.Text("sha256"))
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

func (l *Log) assemble(ctx context.Context, subject, hash string) ([]byte, error) {
	var packed bytes.Buffer
	for r, err := range l.Scan(ctx, subject, 0) {
		if err != nil {
			return nil, err
		}
		packed.Write(r.Data)
	}
	if sum := sha256.Sum256(packed.Bytes()); hex.EncodeToString(sum[:]) != hash {
		return nil, ErrExpired
	}
	if size, err := s2.DecodedLen(packed.Bytes()); err != nil || size > maxEvent {
		return nil, errors.New("its data is damaged")
	}
	return s2.Decode(nil, packed.Bytes())
}

// announce queues a stored event for live readers. One that stops reading
// stalls the connection until it is cut off, and that must not reach the writer.
func (n *Node) announce(r Record) {
	if !n.router.GlobalAccount().SubscriptionInterest(r.live) { // which covers other masters' readers
		return
	}
	if n.liveBytes.Add(int64(len(r.Data))) <= liveQueue {
		select {
		case n.live <- r:
			return
		default:
		}
	}
	n.liveBytes.Add(-int64(len(r.Data)))
	n.warn("live", "a slow reader holds up live events, so some are only in the store", "dropped", loglimit.DroppedLiveEvent)
}

func (n *Node) publishLive(ctx context.Context, c *Conn) {
	for {
		select {
		case r := <-n.live:
			if err := c.nc.Publish(r.live, r.Data); err != nil {
				n.warn("live", "an event is only in the store", "error", err, "dropped", loglimit.DroppedLiveEvent)
			}
			n.liveBytes.Add(-int64(len(r.Data)))
		case <-ctx.Done():
			return
		}
	}
}
