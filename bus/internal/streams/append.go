package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// JetStream's codes for a stream that has moved on, and for a batch with a message that it has taken before.
const (
	codeWrongEnd         = 10071
	codeWriteUnderWay    = 10164
	codeDuplicateInBatch = 10201
)

// Append implements store.Stream.
func (s *Stream) Append(ctx context.Context, records []store.Record, end uint64) (uint64, error) {
	timeout := 5 * time.Minute
	if s.disk.Shared {
		timeout = 2 * time.Second
	}
	batch := rpc.RandomHex(8)
	var msg *nats.Msg
	for i, r := range records {
		if msg != nil {
			if err := s.disk.NATS.PublishMsg(msg); err != nil {
				return 0, err
			}
		}
		msg = &nats.Msg{Subject: ingest(s.name, r.Subject), Data: r.Data, Header: headerOf(r)}
		if i == 0 && end != store.AnyEnd {
			msg.Header.Set(jetstream.ExpectedLastSeqHeader, strconv.FormatUint(end, 10))
		}
		if s.disk.Shared && s.name != store.EventsName {
			// A write can time out and be stored later, and two masters can be given one record of a site.
			msg.Header.Set(jetstream.MsgIDHeader, messageID(r))
		}
		if len(records) > 1 {
			msg.Header.Set("Nats-Batch-Id", batch)
			msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		}
	}
	if len(records) > 1 {
		msg.Header.Set("Nats-Batch-Commit", "1")
	}
	ctx, cancel := s.disk.Health.While(ctx, timeout)
	defer cancel()
	reply, err := s.disk.NATS.RequestMsgWithContext(ctx, msg)
	if err != nil {
		return 0, cmp.Or(s.disk.Health.Err(), err)
	}
	return acknowledged(reply.Data)
}

func messageID(r store.Record) string {
	if r.Void() { // another may account for fewer ids
		return r.ID.String() + "-" + strconv.FormatUint(r.Skips, metaBase)
	}
	return r.ID.String()
}

func acknowledged(reply []byte) (uint64, error) {
	var ack jetstream.PubAck
	err := decodeReply(reply, &ack)
	refusal, _ := errors.AsType[*jetstream.APIError](err)
	switch {
	case ack.Duplicate, refusal != nil && refusal.ErrorCode == codeDuplicateInBatch:
		return 0, store.ErrRepeated
	case refusal != nil && (refusal.ErrorCode == codeWrongEnd || refusal.ErrorCode == codeWriteUnderWay):
		return 0, fmt.Errorf("%w: %s", store.ErrMoved, refusal.Description)
	}
	return ack.Sequence, err
}

// AppendAll appends any number of records to a stream that ends at a number, and that nobody else is to write.
func (s *Stream) AppendAll(ctx context.Context, records []store.Record, end uint64) (_ uint64, err error) {
	for len(records) > 0 && err == nil {
		n := store.BatchLength(records)
		end, err = s.Append(ctx, records[:n], end)
		records = records[n:]
	}
	return end, err
}
