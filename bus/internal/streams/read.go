package streams

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/internal/busapi/store"
)

// get selects messages, for a direct read and for the leader's.
type get struct {
	Seq      uint64 `json:"seq,omitempty"`
	Next     string `json:"next_by_subj,omitempty"`
	Last     string `json:"last_by_subj,omitempty"`
	Batch    int    `json:"batch,omitempty"`
	MaxBytes int    `json:"max_bytes,omitempty"`
}

func batchAfter(filter string, after uint64) get {
	return get{Seq: after + 1, Next: filter, Batch: store.ReadRecords, MaxBytes: store.ReadBytes}
}

// Read implements store.Stream.
// Any replica answers a direct read, so only the leader is believed that there is no more.
func (s *Stream) Read(ctx context.Context, filter string, after uint64) ([]store.Record, error) {
	records, err := s.direct(ctx, batchAfter(filter, after))
	if len(records) > 0 || err != nil || !s.disk.Shared {
		return records, err
	}
	return s.fromLeader(ctx, get{Seq: after + 1, Next: filter})
}

// pollFactor is how much more Poll asks of an embedded server, which goes through all subjects of STATE for each answer.
func (d Disk) pollFactor() int {
	if d.Shared {
		return 1
	}
	return 4
}

// LongestAnswer returns how many messages a subscription of NATS has to hold, or it drops some of a read.
func (d Disk) LongestAnswer() int { return d.pollFactor()*store.ReadRecords + 1 }

// Poll implements store.Stream.
func (s *Stream) Poll(ctx context.Context, after uint64) ([]store.Record, error) {
	request := batchAfter(store.Everything, after)
	request.Batch *= s.disk.pollFactor()
	request.MaxBytes *= s.disk.pollFactor()
	return s.direct(ctx, request)
}

// Next implements store.Stream.
func (s *Stream) Next(ctx context.Context, seq uint64) (store.Record, bool, error) {
	return s.one(ctx, get{Seq: seq, Next: store.Everything})
}

// Last implements store.Stream.
func (s *Stream) Last(ctx context.Context, subject string) (store.Record, bool, error) {
	return s.one(ctx, get{Last: subject})
}

func (s *Stream) one(ctx context.Context, request get) (store.Record, bool, error) {
	read := s.direct
	if s.disk.Shared {
		read = s.fromLeader
	}
	records, err := read(ctx, request)
	if len(records) == 0 {
		return store.Record{}, false, err
	}
	return records[0], true, nil
}

// Scan yields every record under a filter that lies after a number.
func (s *Stream) Scan(ctx context.Context, filter string, after uint64) iter.Seq2[store.Record, error] {
	return store.Scan(after, func(after uint64) ([]store.Record, error) { return s.Read(ctx, filter, after) })
}

func (s *Stream) fromLeader(ctx context.Context, request get) ([]store.Record, error) {
	var reply struct {
		Message struct {
			Subject string `json:"subject"`
			Seq     uint64 `json:"seq"`
			Header  []byte `json:"hdrs"`
			Data    []byte `json:"data"`
		} `json:"message"`
	}
	err := s.request(ctx, "MSG.GET", request, &reply)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	header, err := nats.DecodeHeadersMsg(reply.Message.Header)
	if err != nil {
		return nil, err
	}
	r := RecordOf(reply.Message.Subject, header, reply.Message.Data)
	r.Seq = reply.Message.Seq
	return []store.Record{r}, nil
}

func (s *Stream) direct(ctx context.Context, request get) (records []store.Record, err error) {
	err = s.retry(ctx, func(ctx context.Context) error {
		if records, err = s.directOnce(ctx, request); len(records) > 0 {
			return nil
		}
		return err
	})
	return records, err
}

func (s *Stream) directOnce(ctx context.Context, request get) (records []store.Record, err error) {
	body, _ := json.Marshal(request) // plain values always encode
	conn := s.disk.NATS
	sub, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }()
	if err := conn.PublishRequest("$JS.API.DIRECT.GET."+s.name, sub.Subject, body); err != nil {
		return nil, err
	}
	for {
		msg, err := sub.NextMsgWithContext(ctx)
		if err != nil {
			return records, err
		}
		switch status := msg.Header.Get("Status"); status {
		case "":
		case "204", "404": // the end of the batch, or nothing found
			return records, nil
		default:
			return records, fmt.Errorf("status %s %s", status, msg.Header.Get("Description"))
		}
		r := RecordOf(msg.Header.Get(nats.JSSubject), msg.Header, msg.Data)
		if r.Seq, err = strconv.ParseUint(msg.Header.Get(nats.JSSequence), 10, 64); err != nil {
			return records, fmt.Errorf("a record has no number: %w", err)
		}
		// A batch can lose its middle, with a connection or to a full queue. Each message names the one before.
		before := msg.Header.Get(nats.JSLastSequence)
		if n := len(records); n > 0 && before != strconv.FormatUint(records[n-1].Seq, 10) {
			return records, nil
		} else if n == 0 && before != "" && before != "0" {
			return nil, errors.New("the start of an answer was lost")
		}
		records = append(records, r)
		if request.Batch == 0 {
			return records, nil
		}
	}
}
