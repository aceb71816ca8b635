package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

// Event is one of Salt's events. It also decodes what a NATS client reads and what a reactor script is given.
type Event struct {
	ID   string `json:"id"` // the same on every master
	Tag  string `json:"tag"`
	Site string `json:"site"`
	// Sender is the minion that is proved to have sent the event, and "" for a master.
	Sender string          `json:"sender"`
	Data   json.RawMessage `json:"data"`
	// Position is the event's place on the master that it was read from, for Filter.After.
	// It is 0 for an event that is not on disk.
	Position uint64 `json:"position,omitempty"`
	// Withheld says that Data lacks something that the reader may not see, such as a job's arguments or result.
	Withheld bool `json:"withheld,omitempty"`
}

// Filter selects events. The zero value is all events from now on.
type Filter struct {
	// Tags are globs, in which * also matches a slash.
	Tags []string
	// Since replays from a time, and After from behind a position.
	Since time.Time
	After uint64
}

// Events yields events in the order stored, and then waits for more, until ctx
// ends or an error. It follows the master's store, so a slow loop holds up
// nothing. Where events have expired unread, it yields one with the tag natron/missed.
func (c *Client) Events(ctx context.Context, filter Filter) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		conn, err := c.connection()
		if err != nil {
			yield(Event{}, err)
			return
		}
		reading := jobclient.Reading{Tags: filter.Tags, Since: filter.Since, After: filter.After}
		for e, err := range reading.Events(ctx, conn) {
			if !yield(eventOf(e.Event, e.Position), err) {
				return
			}
		}
	}
}

func eventOf(e subject.Event, position uint64) Event {
	return Event{
		ID: e.ID, Tag: e.Tag, Site: e.Site, Sender: e.Sender, Data: toJSON(e.Data), Position: position,
		Withheld: e.Withheld,
	}
}

// Fire fires an event as the master. data must encode as a JSON object, or be nil.
// After DialRemote it needs a grant of the runner event.send.
func (c *Client) Fire(ctx context.Context, tag string, data any) error {
	decoded, err := toValue(data)
	fields, isObject := decoded.(*value.Dict)
	switch {
	case tag == "":
		return errors.New("an event needs a tag")
	case err != nil || decoded != nil && !isObject:
		return errors.Join(fmt.Errorf("the data of the event %s must encode as a JSON object", tag), err)
	case c.remote:
		_, err = c.Runner(ctx, "event.send", nil, map[string]any{"tag": tag, "data": data})
		return err
	}
	conn, err := c.connection()
	if err == nil {
		_, err = subject.FireEvent.Call(ctx, conn, subject.NewEvent(tag, fields.Clone()))
	}
	return err
}
