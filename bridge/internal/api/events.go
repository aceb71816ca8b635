package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// page is a run of events, written out once for all the streams that show them.
type page struct {
	from, to subject.Place
	frames   []frame
	shown    map[*viewerGroup][]int // indexes into frames
	missed   uint64
	bytes    int
}

type frame struct {
	id    string
	place subject.Place
	text  []byte
}

// readPage reads the events after a place, and ends the groups whose token has ended.
func readPage(
	ctx context.Context, conn *rpc.Conn, after subject.Place, timeout time.Duration, viewerGroups []*viewerGroup,
) (*page, error) {
	query := subject.ViewQuery{After: after, Timeout: timeout}
	for _, a := range viewerGroups {
		query.Viewers = append(query.Viewers, a.viewer)
	}
	views, err := subject.ReadViews.CallNode(ctx, conn, conn.Home(), query)
	if err != nil {
		return nil, err
	}
	p := &page{from: after, to: views.End, missed: views.Missed, shown: make(map[*viewerGroup][]int, len(viewerGroups))}
	for _, e := range views.Events {
		text := frameOf(e.Event, fmt.Sprintf("%s.%d.%d.%s", e.Event.ID, e.Place.Events, e.Place.Returns, views.Boot))
		p.frames = append(p.frames, frame{id: e.Event.ID, place: e.Place, text: text})
		p.bytes += len(text)
	}
	for i, a := range viewerGroups {
		if views.ListOf[i] == subject.ViewEnded {
			a.end()
		} else {
			p.shown[a] = views.Lists[views.ListOf[i]]
		}
	}
	return p, nil
}

// frameOf writes an event as Salt does. The id comes last, since scripts take the data from the second line.
func frameOf(e subject.Event, id string) []byte {
	// A minion chooses its tags, and a line break in one would start a field of its own.
	tag := strings.NewReplacer("\n", " ", "\r", " ").Replace(strings.ToValidUTF8(e.Tag, "\ufffd"))
	text := appendJSON([]byte("tag: "+tag+"\ndata: "),
		value.NewDict("tag", strings.ToValidUTF8(e.Tag, "\ufffd"), "data", e.Data.Value()))
	if id != "" {
		text = append(text, "\nid: "+id...)
	}
	return append(text, "\n\n"...)
}

func missedFrame(reason string) []byte {
	return frameOf(subject.NewEvent(subject.MissedTag, value.NewDict("consumer", "this stream", "reason", reason)), "")
}

// bookmarkForm is an event's id, its place, and the boot that gave the place.
var bookmarkForm = lazyregexp.New(`^([^.]{1,100}-[0-9a-f]{16})\.(\d{1,19})\.(\d{1,19})(?:\.(\w{1,32}))?$`)

func parseBookmark(id string) (mark subject.Bookmark, err error) {
	if id == "" {
		return mark, nil
	}
	parts := bookmarkForm().FindStringSubmatch(id)
	if parts == nil {
		return mark, invalid("Last-Event-ID is no id that /events gave: leave it out to start from now")
	}
	mark = subject.Bookmark{ID: parts[1], Boot: rpc.BootID(parts[4])}
	mark.Place.Events, _ = strconv.ParseUint(parts[2], 10, 64)
	mark.Place.Returns, _ = strconv.ParseUint(parts[3], 10, 64)
	return mark, nil
}

// precedes reports whether one writer gave the event with an id no later than the event with the id last.
func precedes(id, last string) bool {
	writer, counter, _ := strings.Cut(id, "-")
	lastWriter, lastCounter, _ := strings.Cut(last, "-")
	return writer == lastWriter && counter <= lastCounter // counters have a fixed width
}

func streamEvents(x *exchange) error {
	if x.r.URL.RawQuery != "" {
		return invalid("/events takes no query, since a token there would reach logs: send it in %s or in the cookie",
			tokenHeader)
	}
	mark, err := parseBookmark(x.r.Header.Get("Last-Event-ID"))
	if err != nil {
		return err
	}
	sight, err := ask(x.r.Context(), x.Server, subject.DescribeSight, x.admission.Caller)
	switch {
	case err != nil:
		return err
	case sight.Refusal != "":
		return subject.Refused(sight.Refusal)
	case sight.Note != "":
		x.note("%s", sight.Note)
	}
	a, leave, err := x.hub.join(x.admission)
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := context.WithCancel(a.life)
	defer cancel()
	defer context.AfterFunc(x.r.Context(), cancel)()
	start, err := ask(ctx, x.Server, subject.FindPlace, mark)
	if err != nil {
		return err
	}
	header := x.w.Header()
	header.Set("Content-Type", "text/event-stream;charset=utf-8")
	header.Set("Cache-Control", "no-cache")
	header.Set("X-Accel-Buffering", "no") // or nginx holds the events back
	x.w.WriteHeader(http.StatusOK)
	if x.r.Method == http.MethodHead {
		return nil
	}
	opening := &page{to: start.Place}
	lead := []byte("retry: 400\n")
	if sight.OwnJobsOnly { // a comment, for whoever watches with curl
		lead = append(lead, ": "+sight.Note+"\n"...)
	}
	if start.Gap {
		lead = append(lead, missedFrame(
			"this master cannot tell which events came before Last-Event-ID, so some may be missing")...)
	}
	had := "" // on another master, the last event that the client has had
	if start.Moved {
		had = mark.ID
	}
	c := x.hub.cursorAt(start.Place)
	for p := opening; p != nil; p, lead = x.hub.next(ctx, c, a), nil {
		if p.missed > 0 {
			lead = missedFrame("events left the store before they were read")
		}
		if err := x.writePage(lead, p, p.shown[a], c.place, had); err != nil {
			if errors.Is(err, os.ErrDeadlineExceeded) {
				x.hub.stalled.Add(1)
				x.warnings.Warn(x.log, "stalled "+x.from,
					"closed an event stream that stopped reading; it can resume with Last-Event-ID",
					"user", x.admission.Caller.User, "from", x.from, "dropped", loglimit.DroppedConnection)
			}
			return nil
		}
		c.place = subject.Place{Events: max(c.place.Events, p.to.Events), Returns: max(c.place.Returns, p.to.Returns)}
	}
	// The end of the reply is still to be written.
	_ = http.NewResponseController(x.w).SetWriteDeadline(time.Now().Add(time.Second))
	return nil
}

// pieces holds buffers, so that an idle stream has none.
var pieces = sync.Pool{New: func() any { return new([writePiece]byte) }}

// writePage writes the shown frames that lie after a place and after the event had, in few writes.
func (x *exchange) writePage(lead []byte, p *page, shown []int, after subject.Place, had string) (err error) {
	if len(lead)+len(shown) == 0 {
		return nil
	}
	buffer := pieces.Get().(*[writePiece]byte)
	defer pieces.Put(buffer)
	piece := append(buffer[:0], lead...)
	for _, i := range shown {
		f := p.frames[i]
		alreadySent := f.place.Events <= after.Events
		if f.place.Returns > p.from.Returns { // it comes from the log of job_cache: False
			alreadySent = f.place.Returns <= after.Returns
		}
		if alreadySent || had != "" && precedes(f.id, had) {
			continue
		}
		if len(piece)+len(f.text) > writePiece {
			if _, err = x.w.Write(piece); err != nil {
				return err
			}
			piece = buffer[:0]
		}
		if len(f.text) <= writePiece {
			piece = append(piece, f.text...)
		} else if _, err = x.w.Write(f.text); err != nil {
			return err
		}
	}
	if _, err = x.w.Write(piece); err != nil {
		return err
	}
	return http.NewResponseController(x.w).Flush()
}
