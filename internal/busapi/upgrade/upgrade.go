// Package upgrade turns the records of format 1, which release 0.1.0 stored, into those of the present format.
// A store, a backup and a damaged stream all go through it.
//
// In format 1 a record's id was its boot and its writer's clock, in microseconds. Those numbers stay, as counters with
// wide gaps, so that every master and site turns a record into the same one, and what sinks have written stays valid.
package upgrade

import (
	"cmp"
	"encoding/base64"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Record is a record of format 1.
type Record struct {
	ID      ID     `msgpack:"id"`
	Subject string `msgpack:"subject"`
	Sender  string `msgpack:"sender"`
	Data    []byte `msgpack:"data"`
	Seq     uint64 `msgpack:"-"`
}

// ID is its id.
type ID struct {
	Boot rpc.BootID `msgpack:"run"`
	Tick store.Tick `msgpack:"tick"`
}

// Old returns a record that a stream gave, and whether it is of format 1, which had no Time.
func Old(r store.Record) (Record, bool) {
	id := ID{Boot: r.ID.Boot, Tick: store.Tick(r.ID.N)}
	return Record{ID: id, Subject: r.Subject, Sender: r.Sender, Data: r.Data, Seq: r.Seq}, r.Time == 0
}

// Converter converts one store. It is given EVENTS in order, then STATE, and is then asked for the Rest.
type Converter struct {
	// now is the moment from which the records' ages are taken.
	now time.Time
	// newest has the last tick of each boot so far.
	newest map[rpc.BootID]store.Tick
	upper  map[subject.JID]bool // the jobs from above
	// unpacked has the size of the data whose first part has come, by the parts' subject.
	unpacked map[string]int

	identity *Record
	progress []*progress
	fed      map[string]subject.Fed
	earliest store.Tick // of what has gone up
}

// New returns a converter for records that were current at a moment.
func New(now time.Time) *Converter {
	return &Converter{
		now: now, newest: map[rpc.BootID]store.Tick{}, upper: map[subject.JID]bool{}, fed: map[string]subject.Fed{},
		earliest: math.MaxInt64, unpacked: map[string]int{},
	}
}

func (c *Converter) base(old Record) store.Record {
	age := min(max(c.now.Sub(old.ID.Tick.Time()), 0), store.MaxAge)
	return store.Record{
		Subject: old.Subject, Sender: old.Sender, Data: old.Data, Time: max(old.ID.Tick, 1),
		Age: store.Age{Measured: age},
	}
}

// Hole says that records are missing before the next, so that none accounts for their ids.
func (c *Converter) Hole() {
	for boot := range c.newest {
		c.newest[boot] = math.MaxInt64
	}
	c.newest[""] = math.MaxInt64
}

// Event converts a record of EVENTS. One that has no use any more, or cannot be read, becomes a void one.
func (c *Converter) Event(old Record) store.Record {
	r := c.base(old)
	r.ID = store.RecordID{Boot: cmp.Or(old.ID.Boot, "unknown"), N: uint64(r.Time)}
	before, known := c.newest[r.ID.Boot]
	if !known {
		before = c.newest[""]
	}
	if before < r.Time {
		r.Skips = uint64(r.Time - before - 1)
	}
	if before < r.Time || before == math.MaxInt64 {
		c.newest[r.ID.Boot] = r.Time
	}
	c.pass(old)
	var err error
	switch kind, _, _ := strings.Cut(old.Subject, "."); {
	case kind == "local":
		return r.Voided()
	case kind == "ev" || kind == "past" && !subject.IsPastJob(r):
		r.Data, err = c.envelopeOf(old.Data)
	case kind == "part" && c.unpacked[old.Subject] == 0:
		// If the first has expired, its event cannot be read anyway.
		c.unpacked[old.Subject], _ = s2.DecodedLen(old.Data)
	case kind == "queued":
		r.Data, err = queuedOf(old)
	}
	if err != nil {
		return r.Voided()
	}
	r.Upper = c.upperOf(r)
	return r
}

// envelopeOf converts an event, which was kept as NATS clients get it.
func (c *Converter) envelopeOf(text []byte) ([]byte, error) {
	raw, err := wire.FromJSON(text)
	if err != nil {
		return nil, err
	}
	fields, err := wire.Split(raw)
	data := fields.Get("data")
	if err == nil && fields.Has("msgpack") {
		data, err = base64.StdEncoding.AppendDecode(nil, fields.Get("msgpack").Bytes())
	}
	parts, _ := wire.Split(fields.Get("parts"))
	size, _ := parts.Get("size").Int()
	unpacked := c.unpacked[parts.Text("subject")]
	if unpacked == 0 && len(parts) > 0 { // they were in the log of job_cache: False
		unpacked = int(size)
	}
	return subject.Envelope{
		Tag: fields.Text("tag"), Site: fields.Text("site"), Sender: fields.Text("sender"), Via: fields.Text("via"),
		Parts: subject.Parts{
			Subject: parts.Text("subject"), SHA256: parts.Text("sha256"), Size: uint64(size),
			Unpacked: uint64(unpacked),
		},
		Packed: subject.Pack(nil, data),
	}.Record().Data, err
}

// queuedOf converts a queued job, which had a time for its end.
func queuedOf(old Record) ([]byte, error) {
	var queued subject.Queued
	var end struct {
		Until time.Time `msgpack:"until"`
	}
	if err := errors.Join(rpc.Decode(old.Data, &queued), rpc.Decode(old.Data, &end)); err != nil {
		return nil, err
	}
	queued.For = end.Until.Sub(old.ID.Tick.Time())
	return rpc.Encode(queued)
}

// upperOf returns the job from above that a record belongs to, or "".
func (c *Converter) upperOf(r store.Record) subject.JID {
	var job subject.Job
	if strings.HasPrefix(r.Subject, "job.") && r.Decode(&job) == nil {
		if job.Above {
			c.upper[job.JID] = true
		}
		if c.upper[job.JID] {
			return job.JID
		}
	}
	parts := strings.Split(subject.TagOf(r), "/")
	if len(parts) > 3 && parts[0] == "salt" && parts[1] == "job" && c.upper[parts[2]] &&
		(len(parts) == 4 && slices.Contains([]string{"new", "publish", "done"}, parts[3]) ||
			subject.IsReturn(r.Subject)) {
		return parts[2]
	}
	return ""
}

// upTo returns the ids of each boot up to a tick.
func upTo(ticks map[rpc.BootID]store.Tick) store.Position {
	p := store.Position{}
	for boot, tick := range ticks {
		if boot != "" && tick > 0 && tick < math.MaxInt64 {
			p[boot] = store.Spans{{First: 1, Last: uint64(tick)}}
		}
	}
	return p
}

// before returns the ids of the converted events' boots that lie before a tick.
func (c *Converter) before(tick store.Tick) store.Position {
	ticks := map[rpc.BootID]store.Tick{}
	for boot, newest := range c.newest {
		ticks[boot] = min(newest, tick-1)
	}
	return upTo(ticks)
}

// SitePrefix returns what the boots of a site's records started with, at the level above.
func SitePrefix(site string) string { return "s" + subject.Digest(site)[:16] }

// HeldAbove returns the records of a site's log that the level above took in format 1, given that level's position.
// It kept them under a digest of their boot, with a for their own tag and b for that under syndic/SITE.
func HeldAbove(above store.Position, site string, l *store.Log) store.Position {
	ticks := map[rpc.BootID]store.Tick{}
	for boot := range l.Position() {
		name := rpc.BootID(SitePrefix(site) + subject.Digest(string(boot), "false")[:12])
		ticks[boot] = store.Tick(max(above[name+"a"].Highest(), above[name+"b"].Highest()))
	}
	return upTo(ticks)
}
