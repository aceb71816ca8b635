package rpc

import (
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Topic is a subject for notices that reach whoever listens now, on any master.
type Topic[T any] struct{ name string }

// NewTopic declares a topic.
func NewTopic[T any](name string) Topic[T] { return Topic[T]{name} }

// Publish sends a notice of any size up to MaxPayload.
func (t Topic[T]) Publish(c *Conn, notice T) error {
	body, err := Encode(notice)
	if err != nil {
		return err
	}
	return c.nc.Publish(t.name, body)
}

// Subscribe calls handle for each notice, one at a time and in order, until c closes.
func (t Topic[T]) Subscribe(c *Conn, handle func(T)) error {
	return c.subscribe(t.name, "", func(msg *nats.Msg) {
		var notice T
		if err := Decode(msg.Data, &notice); err != nil {
			c.log.Error("dropped a notice", "topic", t.name, "error", err, "dropped", loglimit.DroppedMessage)
		} else if c.ctx.Err() == nil {
			handle(notice)
		}
	})
}

// Name returns the topic's subject.
func (t Topic[T]) Name() string { return t.name }
