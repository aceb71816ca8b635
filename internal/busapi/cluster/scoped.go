package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Scopes returns the different scopes that the outside readers have.
func Scopes(readers *store.Table[subject.Reader]) []subject.Scope {
	byID := map[string]subject.Scope{}
	for _, reader := range readers.All() {
		if reader.Part == "" {
			byID[reader.Scope.ID()] = reader.Scope
		}
	}
	return slices.Collect(maps.Values(byID))
}

// Message is an event as the NATS clients of one scope get it.
type Message struct {
	Tag  string
	JSON []byte
	// Parts is the subject of the parts that it refers to, if any.
	Parts string
}

// Message returns the event in a record of Log for a scope. The JSON is nil if the scope lacks the event.
func (ev *Events) Message(ctx context.Context, r store.Record, scope subject.Scope) (Message, error) {
	envelope, err := subject.OpenEnvelope(r.Data)
	if err != nil {
		return Message{}, err
	}
	if scope.Withhold {
		e, _, err := subject.OpenEvent(r)
		if envelope.Parts.Subject != "" && !subject.IsReturn(r.Subject) {
			e, err = ev.Decode(ctx, ev.Log, r)
		}
		if e.Data == nil {
			return Message{}, err
		}
		e, shown := scope.Show(e)
		if !shown {
			return Message{}, nil
		}
		if e.Withheld || err != nil { // of what could not be read whole, the parts may hold anything
			if len(e.Data) > subject.InlineLimit {
				e.Data = smallFields(e.Data)
			}
			return Message{Tag: e.Tag, JSON: subject.WithheldJSON(r.ID, e)}, nil
		}
	} else if !subject.MatchesAny(scope.Tags, envelope.Tag) {
		return Message{}, nil
	}
	text, err := envelope.JSON(r.ID)
	return Message{Tag: envelope.Tag, JSON: text, Parts: envelope.Parts.Subject}, err
}

// CheckRoomFor returns an error if a follower is new, and its owner has all that it may.
func CheckRoomFor(followers *store.Table[subject.Follower], follower subject.Follower) error {
	if _, known := followers.Get(follower.Row()); known {
		return nil
	}
	count := 0
	for _, other := range followers.All() {
		if other.Owner == follower.Owner {
			count++
		}
	}
	if count >= subject.MaxFollowers {
		return fmt.Errorf("maximum consumers limit reached: a reader may have %d durable positions, so delete one",
			subject.MaxFollowers)
	}
	return nil
}
