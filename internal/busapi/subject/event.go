package subject

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// Event is one of Salt's events.
//
// It is stored in an Envelope, and NATS clients get that as JSON under TagSubject.
type Event struct {
	ID     string   `msgpack:"id"`
	Tag    string   `msgpack:"tag"`
	Site   string   `msgpack:"site"`
	Sender MinionID `msgpack:"sender"` // proved; "" for the master itself
	// Via is the site directly below through which the event came.
	// Sender is then ID@SITE, or @SITE for that site's master.
	Via  string   `msgpack:"via,omitempty"`
	Data wire.Raw `msgpack:"data"`
	// Withheld says that a Scope has left something out of Data.
	Withheld bool `msgpack:"withheld,omitempty"`
}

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
	return Event{Tag: tag, Data: Stamped(fields).Marshal()}
}

// Stamped returns fields with the _stamp that Salt gives every event.
func Stamped(fields wire.Fields) wire.Fields {
	fields = append(make(wire.Fields, 0, len(fields)+1), fields...)
	fields.Set("_stamp", wire.Stamp(time.Now()))
	return fields
}

// From returns the event with a minion as its proved sender.
func (e Event) From(sender MinionID) Event {
	e.Sender = sender
	return e
}

// Object returns the event as outside programs get it, with all of its data.
func (e Event) Object() *value.Dict {
	object := value.NewDict("id", e.ID, "tag", e.Tag, "site", e.Site, "sender", e.Sender)
	if e.Via != "" {
		object.Set("via", e.Via)
	}
	object.Set("data", e.Data)
	return object
}

// TagSubject returns the subject of an event: "ev." and a token for each part of the tag.
func TagSubject(tag string) string {
	var b strings.Builder
	b.WriteString("ev")
	for part := range strings.SplitSeq(tag, "/") {
		tok := rpc.Token(part)
		if b.Len()+len(tok) > store.MaxSubject {
			fmt.Fprintf(&b, ".%%%%%x", sha256.Sum256([]byte(tag)))
			break
		}
		b.WriteString("." + tok)
	}
	return b.String()
}

// SenderAt returns a sender of a site as the levels above know it: ID@SITE, or @SITE for the site's master.
func SenderAt(sender MinionID, site string) MinionID {
	if strings.HasSuffix(sender, "@"+site) {
		return sender
	}
	return sender + "@" + site
}

// Returner returns the Sender of the record that holds a return.
// For a minion of a site below it is ID/SITE, which no id here can be.
func Returner(id MinionID, site string) string {
	if site == "" {
		return id
	}
	return id + "/" + site
}

// ReturnTag returns the job and the minion of a return's tag, or "".
func ReturnTag(tag string) (JID, MinionID) {
	if parts := strings.Split(tag, "/"); len(parts) == 5 && parts[0] == "salt" && parts[1] == "job" &&
		parts[3] == "ret" {
		return parts[2], parts[4]
	}
	return "", ""
}
