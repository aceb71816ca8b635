package rpc

import (
	"context"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
)

// Forwarder carries one encoded request to a master by other means than NATS, and returns the encoded reply.
type Forwarder func(ctx context.Context, endpoint string, request []byte) (reply []byte, err error)

// ForwardAll answers every request that is sent to c's own server by calling forward, until c closes.
// It takes limit requests at once, each within MaxPayload.
func ForwardAll(c *Conn, limit int, forward Forwarder) error {
	prefix := serviceSubject(c.Home(), "")
	slots := make(chan struct{}, limit)
	return c.subscribe(prefix+">", "", func(msg *nats.Msg) {
		c.take(slots, msg, func(ctx context.Context) {
			var reply []byte
			err := c.join(ctx, msg, MaxPayload)
			if err == nil {
				reply, err = forward(ctx, strings.TrimPrefix(msg.Subject, prefix), msg.Data)
			}
			if ctx.Err() == nil {
				c.reply(ctx, msg, reply, err)
			}
		})
	})
}

// Forwarded returns the receiving end of a Forwarder for one endpoint. It trusts nothing in a request.
func (e Endpoint[Q, R]) Forwarded(
	log hclog.Logger, handle func(context.Context, Q) (R, error),
) func(context.Context, []byte) ([]byte, error) {
	return forwarded(log, e.name, untyped(handle))
}

func forwarded(log hclog.Logger, name string, handle handler) func(context.Context, []byte) ([]byte, error) {
	return func(ctx context.Context, request []byte) ([]byte, error) {
		return handle.run(ctx, log, name, func(into any) error { return DecodeForeign(request, into) })
	}
}
