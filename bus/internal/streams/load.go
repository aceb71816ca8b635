package streams

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// loadWindow bounds the bytes that a Load has asked for and not yet taken. The largest record fits.
const loadWindow = store.MaxRecord + 1<<20

// Load implements store.Stream. It reads through a consumer, which is spared the six headers that JetStream adds to
// each record of a direct read. It yields nothing of a stream that one read takes, nor on an outside cluster, where a
// consumer can stall or lag.
func (s *Stream) Load(ctx context.Context) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		if s.disk.Shared {
			return
		}
		info, err := s.Info(ctx)
		if err == nil && info.Records > store.ReadRecords {
			err = s.consume(ctx, func(r store.Record) bool { return yield(r, nil) })
		}
		if err != nil {
			yield(store.Record{}, err)
		}
	}
}

// consume hands on the records from the first, until take returns false or none is left.
func (s *Stream) consume(ctx context.Context, take func(store.Record) bool) error {
	consumer, err := s.js.CreateConsumer(ctx, s.name, jetstream.ConsumerConfig{
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, InactiveThreshold: rpc.DefaultTimeout,
	})
	if err != nil {
		return err
	}
	defer func() { _ = s.js.DeleteConsumer(ctx, s.name, consumer.CachedInfo().Name) }() // or else it expires
	messages, err := consumer.Messages(jetstream.PullMaxBytes(loadWindow))
	if err != nil {
		return err
	}
	defer messages.Stop()
	silence := time.AfterFunc(rpc.DefaultTimeout, messages.Stop)
	defer silence.Stop()
	for count := uint64(1); ctx.Err() == nil; count++ {
		silence.Reset(rpc.DefaultTimeout)
		msg, err := messages.Next()
		if err != nil {
			return err
		}
		place, err := msg.Metadata()
		if err != nil {
			return err
		}
		if place.Sequence.Consumer != count {
			return errors.New("a record was lost on its way")
		}
		r := RecordOf(msg.Subject(), msg.Headers(), msg.Data())
		r.Seq = place.Sequence.Stream
		if !take(r) || place.NumPending == 0 {
			return nil
		}
	}
	return ctx.Err()
}
