package rpc

import (
	"context"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
)

// MaxMessage bounds a request or a reply.
const MaxMessage = 2<<30 - 1

// MaxPayload bounds what travels in one piece: a notice, a message on a site's link, and a stored record.
const MaxPayload = 8<<20 - 64<<10

// A body over partSize stays with its sender, and the receiver fetches it part
// by part, so that one large return never fills the buffers that all share.
const (
	partSize    = 2 << 20
	headerParts = "Natron-Parts" // the subject to fetch from, and the size
)

// split replaces a large body by directions for fetching it. It serves the
// parts until withdraw is called, and signals on fetched after the last.
func (c *Conn) split(msg *nats.Msg, fetched chan<- struct{}) (withdraw func(), err error) {
	body := msg.Data
	if len(body) <= partSize {
		return func() {}, nil
	}
	sub, err := c.nc.Subscribe("parts."+string(c.Node())+"."+RandomHex(8), func(ask *nats.Msg) {
		offset, err := strconv.Atoi(string(ask.Data))
		if err != nil || offset < 0 || offset > len(body) {
			return
		}
		end := offset + min(partSize, len(body)-offset)
		if ask.Respond(body[offset:end]) == nil && end == len(body) {
			select {
			case fetched <- struct{}{}:
			default:
			}
		}
	})
	if err != nil {
		return nil, err
	}
	if msg.Header == nil {
		msg.Header = nats.Header{}
	}
	msg.Header.Set(headerParts, fmt.Sprint(sub.Subject, " ", len(body)))
	msg.Data = nil
	return func() { _ = sub.Unsubscribe() }, nil
}

// join undoes split, for a body of up to limit bytes.
func (c *Conn) join(ctx context.Context, msg *nats.Msg, limit int) error {
	directions := msg.Header.Get(headerParts)
	if directions == "" {
		return nil
	}
	var subject string
	var size int
	if _, err := fmt.Sscan(directions, &subject, &size); err != nil || size < 0 {
		return fmt.Errorf("bad %s header %.200q", headerParts, directions)
	}
	if size > limit {
		return fmt.Errorf("the request has %d bytes, over the limit of %d", size, limit)
	}
	msg.Data = make([]byte, 0, size)
	for len(msg.Data) < size {
		part, err := c.nc.RequestWithContext(ctx, subject, strconv.AppendInt(nil, int64(len(msg.Data)), 10))
		if err != nil || len(part.Data) == 0 {
			// Not wrapped: "no responders" here must not read as "the request was not run".
			return fmt.Errorf("a large message broke off after %d of %d bytes", len(msg.Data), size)
		}
		msg.Data = append(msg.Data, part.Data...)
	}
	return nil
}
