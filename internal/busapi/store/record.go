package store

import (
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// Format is the version of everything in the logs, and of what masters say to one another.
const Format = rpc.Format

// MaxRecord bounds one record's data.
const MaxRecord = rpc.MaxPayload

// MaxSubject is where subjects are cut. NATS closes a connection over a control line of 4,096 bytes.
const MaxSubject = 1000

// RecordID is a record's identity: the boot that wrote it, and that boot's counter, from 1.
//
// A record from a site below has the site's prefix before its boot, up to a slash, so that no site can take another's
// ids. Its counter is doubled at the first level up, which leaves the odd ones for the copies under syndic/SITE.
type RecordID struct {
	Boot rpc.BootID `msgpack:"boot"`
	N    uint64     `msgpack:"n"`
}

// A mark follows the boot in ids that are counted apart.
const (
	transientMark = "t" // the log of transient returns
	digestMark    = "r" // a digest, in which the boot's own ids are those of EVENTS
	reservedMark  = "p" // Log.Reserve, whose ids need not be stored in order
	unknownMark   = "u" // what had expired when an index was lost
)

// WrittenBy reports whether a boot of a master at this level wrote the record.
func (id RecordID) WrittenBy(boot rpc.BootID) bool {
	return boot != "" && strings.HasPrefix(string(id.Boot), string(boot)) && !id.FromBelow()
}

// FromBelow reports whether the record came up a link.
func (id RecordID) FromBelow() bool { return strings.Contains(string(id.Boot), "/") }

// String returns the id in full.
func (id RecordID) String() string {
	text := append(append(make([]byte, 0, 64), id.Boot...), '-')
	return string(hex.AppendEncode(text, binary.BigEndian.AppendUint64(make([]byte, 0, 8), id.N)))
}

// Public returns the id as users see it, which is the same at every level.
func (id RecordID) Public() string {
	if !id.FromBelow() {
		return id.String()
	}
	id.Boot = id.Boot[strings.LastIndexByte(string(id.Boot), '/')+1:]
	if id.N%2 == 1 {
		id.Boot += "s"
	}
	id.N = (id.N + 1) / 2
	return id.String()
}

// ParseRecordID undoes String.
func ParseRecordID(text string) RecordID {
	boot, counter, _ := strings.Cut(text, "-")
	n, _ := strconv.ParseUint(counter, 16, 64) // no record has the counter 0
	return RecordID{Boot: rpc.BootID(boot), N: n}
}

// Record is one entry of a Log.
type Record struct {
	ID RecordID `msgpack:"id"`
	// Skips counts the ids just before this one that have no record here, so that nobody asks for them.
	Skips   uint64 `msgpack:"skips,omitempty"`
	Subject string `msgpack:"subject"`
	Sender  string `msgpack:"sender,omitempty"` // the proved author, if that is a minion
	Data    []byte `msgpack:"data"`
	// Time is what its writer's wall clock showed. It is a label: it is shown, and decides nothing.
	Time Tick `msgpack:"time"`
	// Tick orders the writes to one subject of STATE.
	Tick Tick `msgpack:"tick,omitempty"`
	// Upper is the job from the level above that the record belongs to, if any.
	Upper string `msgpack:"upper,omitempty"`
	// Age travels with a copy. Born is the same as this store keeps it: its own age at the record's birth.
	Age  Age `msgpack:"age"`
	Born Age `msgpack:"-"`
	// Seq is its place in this master's stream.
	Seq uint64 `msgpack:"-"`
	// News asks for the record to be announced once this master has stored it. See Log.OnNews.
	News bool `msgpack:"-"`
}

// NewRecord returns a record that holds a struct of plain fields.
func NewRecord(subject string, v any) Record {
	data, _ := rpc.Encode(v) // such a value always encodes
	return Record{Subject: subject, Data: data}
}

// Decode reads what NewRecord wrote.
func (r Record) Decode(into any) error { return rpc.Decode(r.Data, into) }

// Span returns the counters that the record accounts for.
func (r Record) Span() Span { return Span{First: r.ID.N - r.Skips, Last: r.ID.N} }

// voidSubject is that of a record which holds nothing, and only accounts for ids.
const voidSubject = "void"

// Void reports whether the record only accounts for ids.
func (r Record) Void() bool { return r.Subject == voidSubject }

// Voided returns what takes the place of a record that is left out, so that the receiver does not ask for it again.
func (r Record) Voided() Record {
	return Record{ID: r.ID, Skips: r.Skips, Subject: voidSubject, Time: r.Time, Age: r.Age}
}

// Collapse folds each void record into the next record of its boot, where there is one.
func Collapse(records []Record) (kept []Record) {
	voids := map[rpc.BootID]int{} // by boot, the index in kept of a void record that nothing has followed yet
	for _, r := range records {
		if i, waits := voids[r.ID.Boot]; waits && kept[i].ID.N+1 == r.Span().First {
			r.Skips += kept[i].Skips + 1
			kept[i].Subject = ""
		}
		delete(voids, r.ID.Boot)
		if r.Void() {
			voids[r.ID.Boot] = len(kept)
		}
		kept = append(kept, r)
	}
	return slices.DeleteFunc(kept, func(r Record) bool { return r.Subject == "" })
}

// RecordOverhead is about what the disk takes for a record, beside its subject and data.
const RecordOverhead = 140

// Size returns about how much of the disk the record takes.
func (r Record) Size() int { return len(r.Data) + len(r.Subject) + len(r.Sender) + RecordOverhead }
