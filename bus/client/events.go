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
		for e, err := range (jobclient.Reading{Tags: filter.Tags, Since: filter.Since, After: filter.After}).Events(ctx,
			c.conn) {
			if !yield(Event{e.ID, e.Tag, e.Site, e.Sender, toJSON(e.Data), e.Position}, err) {
				return
			}
		}
	}
}

// Fire fires an event as the master. data must encode as a JSON object, or be nil.
func (c *Client) Fire(ctx context.Context, tag string, data any) error {
	decoded, err := toValue(data)
	fields, isObject := decoded.(*value.Dict)
	switch {
	case tag == "":
		return errors.New("an event needs a tag")
	case err != nil || decoded != nil && !isObject:
		return errors.Join(fmt.Errorf("the data of the event %s must encode as a JSON object", tag), err)
	}
	_, err = subject.FireEvent.Call(ctx, c.conn, subject.NewEvent(tag, fields.Clone()))
	return err
}
