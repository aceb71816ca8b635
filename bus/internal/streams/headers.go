package streams

import (
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// A record is one message. Its id and its sender are headers, and so are its other fields, with spaces between them:
// skips, time, tick, and the measured and claimed birth, in base 36, and the job from above as a token.
const (
	headerID     = "Natron-Id"
	headerSender = "Natron-Sender"
	headerMeta   = "Natron-Meta"
	metaBase     = 36
)

func headerOf(r store.Record) nats.Header {
	meta := strconv.AppendUint(make([]byte, 0, 64), r.Skips, metaBase)
	for _, n := range [...]int64{int64(r.Time), int64(r.Tick), int64(r.Born.Measured), int64(r.Born.Claimed)} {
		meta = strconv.AppendInt(append(meta, ' '), n, metaBase)
	}
	if r.Upper != "" {
		meta = append(append(meta, ' '), rpc.Token(r.Upper)...)
	}
	header := nats.Header{headerID: {r.ID.String()}, headerMeta: {string(meta)}}
	if r.Sender != "" {
		header[headerSender] = []string{rpc.Token(r.Sender)}
	}
	return header
}

// RecordOf returns the record in a message. One of format 1 has only its id and sender.
func RecordOf(subject string, header nats.Header, data []byte) store.Record {
	r := store.Record{
		ID: store.ParseRecordID(header.Get(headerID)), Subject: subject, Sender: rpc.Untoken(header.Get(headerSender)),
		Data: data,
	}
	meta := header.Get(headerMeta)
	var numbers [5]int64
	for i := range numbers {
		var field string
		field, meta, _ = strings.Cut(meta, " ")
		if field != "" {
			numbers[i], _ = strconv.ParseInt(field, metaBase, 64) // JetStream has checked the message's sum
		}
	}
	r.Skips, r.Time, r.Tick = uint64(numbers[0]), store.Tick(numbers[1]), store.Tick(numbers[2])
	r.Born = store.Age{Measured: time.Duration(numbers[3]), Claimed: time.Duration(numbers[4])}
	r.Upper = rpc.Untoken(meta)
	return r
}
