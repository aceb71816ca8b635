package api

import (
	"bytes"
	"crypto/rand"
	"io"
	"net/http"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// pagedMap is a large map in a runner's result. Its entries are fetched from the master while the reply is written.
type pagedMap struct {
	conn   *rpc.Conn
	result subject.RunnerResult
	// places are where the reply shows it, in order.
	places []place
}

// A place is held by a text of its own until the reply is written.
type place struct {
	mark string
	// field, if set, is all that is shown of each entry's value.
	field string
}

// hold returns what stands for the map in one more place of the reply.
func (m *pagedMap) hold(field string) string {
	mark := rand.Text()
	m.places = append(m.places, place{mark: mark, field: field})
	return mark
}

// sendPaged sends JSON with x.paged in its places. After a failure it breaks the connection, since the status has gone.
func (x *exchange) sendPaged(status int, body []byte) {
	x.sendHead(status, string(asJSON))
	for i, at := range x.paged.places {
		before, after, _ := bytes.Cut(body, []byte(`"`+at.mark+`"`))
		body = after
		_, _ = x.w.Write(before) // the next write fails too
		if err := x.writeEntries(at.field, i < len(x.paged.places)-1); err != nil {
			x.warnings.Warn(x.log, "paged", "a large reply broke off", "from", x.from, "error", err)
			panic(http.ErrAbortHandler)
		}
	}
	_, _ = x.w.Write(body) // a client that has gone needs no reply
}

func (x *exchange) writeEntries(field string, repeat bool) error {
	var text []byte
	separator := ""
	_, _ = io.WriteString(x.w, "{") // the next write fails too
	for page, err := range jobclient.ResultPages(x.life, x.paged.conn, x.paged.result, repeat) {
		if err != nil {
			return err
		}
		for _, entry := range wire.Entries(page) {
			if field != "" {
				entry.Value = wire.Entries(entry.Value).Get(field)
			}
			text = appendJSON(text[:0], value.NewDict(entry.Key, entry.Value.Value()))
			_, _ = io.WriteString(x.w, separator) // as above
			if _, err := x.w.Write(text[1 : len(text)-1]); err != nil {
				return err
			}
			separator = ", "
		}
	}
	_, err := io.WriteString(x.w, "}")
	return err
}
