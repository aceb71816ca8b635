package subject

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Envelope is an event as the log keeps it: six texts, each after its length, the two sizes of the parts, and the data.
type Envelope struct {
	Tag, Site, Sender, Via string
	// Parts says where data over InlineLimit lies. Packed then has only its small fields.
	Parts Parts
	// Packed is the data's msgpack, from Pack.
	Packed []byte
}

// Parts is the records that hold a large event's data. Joined, they are one S2 block.
type Parts struct {
	Subject, SHA256 string
	// Size is that of the block, and Unpacked that of the data.
	Size, Unpacked uint64
}

const (
	// InlineLimit bounds the data that lies in an event's own record, and StoredPart each part of larger data.
	InlineLimit = 768 << 10
	StoredPart  = 512 << 10
	// MaxEvent is above the largest max_request_size.
	MaxEvent = 1<<30 + 1<<20
	// PartPrefix starts the subject of a part.
	PartPrefix = "part."
)

// IsPart reports whether a subject is that of a part.
func IsPart(subject string) bool {
	name, ok := strings.CutPrefix(subject, PartPrefix)
	return ok && name != "" && len(name) <= 64 && strings.Trim(name, "0123456789abcdef") == ""
}

// IsReturn reports whether a subject is that of a job's returns.
func IsReturn(subject string) bool {
	return strings.HasPrefix(subject, "ev.salt.job.") && subject == ReturnsOf(JobOf(subject))
}

func (e *Envelope) texts() [6]*string {
	return [...]*string{&e.Tag, &e.Site, &e.Sender, &e.Via, &e.Parts.Subject, &e.Parts.SHA256}
}

// Record returns the record of an event that is news.
func (e Envelope) Record() store.Record {
	size := len(e.Packed) + 4*binary.MaxVarintLen64
	for _, text := range e.texts() {
		size += len(*text)
	}
	data := make([]byte, 0, size)
	for _, text := range e.texts() {
		data = append(binary.AppendUvarint(data, uint64(len(*text))), *text...)
	}
	data = binary.AppendUvarint(binary.AppendUvarint(data, e.Parts.Size), e.Parts.Unpacked)
	data = append(data, e.Packed...)
	return store.Record{Subject: TagSubject(e.Tag), Sender: e.Sender, Data: data, News: true}
}

var errEnvelope = errors.New("it is no event")

func cutText(data []byte) (text string, rest []byte, ok bool) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data)-n) {
		return "", nil, false
	}
	return string(data[n : n+int(size)]), data[n+int(size):], true
}

// OpenEnvelope undoes Record. Packed is a part of data.
func OpenEnvelope(data []byte) (e Envelope, _ error) {
	for _, text := range e.texts() {
		var ok bool
		if *text, data, ok = cutText(data); !ok {
			return Envelope{}, errEnvelope
		}
	}
	for _, size := range [...]*uint64{&e.Parts.Size, &e.Parts.Unpacked} {
		var n int
		if *size, n = binary.Uvarint(data); n <= 0 {
			return Envelope{}, errEnvelope
		}
		data = data[n:]
	}
	e.Packed = data
	return e, nil
}

// Data unpacks what lies in the envelope itself.
func (e Envelope) Data() (wire.Raw, error) { return e.DataInto(nil) }

// DataInto is Data that writes over a buffer, if that has the capacity.
func (e Envelope) DataInto(buffer []byte) (wire.Raw, error) {
	return UnpackInto(buffer, e.Packed, 2*InlineLimit)
}

// JSON returns the event as NATS clients get it.
func (e Envelope) JSON(id store.RecordID) ([]byte, error) {
	data, err := e.Data()
	if err != nil {
		return nil, err
	}
	return e.json(id, data, false), nil
}

// WithheldJSON is JSON for an event that a Scope has cut down.
func WithheldJSON(id store.RecordID, e Event) []byte {
	return Envelope{Tag: e.Tag, Site: e.Site, Sender: e.Sender, Via: e.Via}.json(id, e.Data, true)
}

func (e Envelope) json(id store.RecordID, data wire.Raw, withheld bool) []byte {
	text := make([]byte, 0, len(data)*5/4+2*len(e.Tag)+200)
	members := [][2]string{
		{`{"id":`, id.Public()}, {`,"tag":`, e.Tag}, {`,"site":`, e.Site}, {`,"sender":`, e.Sender}, {`,"via":`, e.Via},
	}
	if e.Via == "" {
		members = members[:len(members)-1]
	}
	for _, member := range members {
		text, _ = wire.AppendJSON(append(text, member[0]...), wire.Marshal(member[1]))
	}
	text, exact := wire.AppendJSON(append(text, `,"data":`...), data)
	switch {
	case e.Parts.Subject != "":
		text = fmt.Appendf(text, `,"parts":{"subject":%q,"size":%d,"sha256":%q}`, e.Parts.Subject, e.Parts.Size,
			e.Parts.SHA256)
	case !exact:
		text = append(base64.StdEncoding.AppendEncode(append(text, `,"msgpack":"`...), data), '"')
	}
	if withheld {
		text = append(text, `,"withheld":true`...)
	}
	return append(text, '}')
}

// TagOf returns the tag of the event in a record without reading its data, and "" for any other record.
func TagOf(r store.Record) string {
	if !strings.HasPrefix(r.Subject, "ev.") {
		return ""
	}
	tag, _, _ := cutText(r.Data) // a damaged record has no tag
	return tag
}

// ErrExpired means that the store no longer holds all of a large event.
var ErrExpired = errors.New("its data has left the store")

// ErrDamaged means that a record cannot be decoded, and never will be.
var ErrDamaged = errors.New("is damaged")

// OpenEvent reads what lies in an event's own record.
func OpenEvent(r store.Record) (Event, Parts, error) { return OpenEventInto(nil, r) }

// OpenEventInto is OpenEvent that writes the data over a buffer, if that has the capacity.
func OpenEventInto(buffer []byte, r store.Record) (Event, Parts, error) {
	envelope, err := OpenEnvelope(r.Data)
	var data wire.Raw
	if err == nil {
		data, err = envelope.DataInto(buffer)
	}
	if err != nil {
		return Event{}, Parts{}, fmt.Errorf("the record %s %w: %w", r.ID.Public(), ErrDamaged, err)
	}
	return envelope.Event(r.ID, data), envelope.Parts, nil
}

// Event returns the event of the record that holds the envelope, with the given data.
func (e Envelope) Event(id store.RecordID, data wire.Raw) Event {
	return Event{ID: id.Public(), Tag: e.Tag, Site: e.Site, Sender: e.Sender, Via: e.Via, Data: data}
}
