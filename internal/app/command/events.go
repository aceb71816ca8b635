package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/sys/timetext"
)

func runEvents(ctx context.Context, args []string, stdio cli.Stdio) int {
	s := newSession("natron events", "[options] [tag glob ...]", "Follow the master's events, or replay the stored ones.", stdio)
	since := s.Flags.String("since", "", "replay from a `time`, such as 2026-12-25T14:30:00Z, or an age, such as 90m")
	until := s.Flags.String("until", "", "end the replay at this `time`; alone, it replays from the oldest stored event")
	after := s.Flags.Uint64("after", 0, "replay what came after this `position`")
	all := s.Flags.Bool("all", false, "replay from the oldest stored event")
	follow := s.Flags.BoolP("follow", "f", false, "after a replay, go on with new events")
	sender := s.Flags.String("sender", "*", "only events whose sender matches this `glob`; '' is the master")
	site := s.Flags.String("site", "*", "only events whose site matches this `glob`")
	limit := s.Flags.IntP("count", "n", 0, "end after this `number` of events")
	asJSON := s.Flags.Bool("json", false, "print a JSON object on each line")
	if status, done := s.Parse(args); done {
		return status
	}
	reading, starts := jobclient.Reading{Tags: s.Flags.Args(), After: *after}, 0
	for _, flag := range []string{"since", "after", "all"} {
		if s.Flags.Changed(flag) {
			starts++
		}
	}
	if starts > 1 {
		return s.UsageError("give only one of --since, --after and --all")
	}
	if s.Flags.Changed("until") {
		var err error
		if reading.Until, err = timetext.Time("--until", *until); err != nil {
			return s.UsageError("%v", err)
		}
		if *follow {
			return s.UsageError("give only one of --until and --follow")
		}
		*all = *all || starts == 0
	}
	reading.Stored = (starts > 0 || *all) && !*follow
	if *all || s.Flags.Changed("after") {
		reading.Since = time.Unix(0, 0)
	} else if starts > 0 {
		var err error
		if reading.Since, err = timetext.Time("--since", *since); err != nil {
			return s.UsageError("%v", err)
		}
		if !reading.Until.IsZero() && reading.Since.After(reading.Until) {
			return s.UsageError("--since %s is after --until %s: swap them", *since, *until)
		}
	} else {
		reading.Listening = func() { s.note("waiting for events; --since and --all replay stored ones") }
	}
	return s.run(ctx, func(ctx context.Context) (int, error) {
		if err := s.checkSight(ctx); err != nil {
			return 0, err
		}
		var position uint64
		for e, err := range reading.Events(ctx, s.conn) {
			position = max(position, e.Position)
			switch {
			case errors.Is(err, context.Canceled):
				return cli.ExitOK, nil
			case err != nil && position > 0:
				return 0, fmt.Errorf("%w; to go on from here on this master, give --after %d", err, position)
			case err != nil:
				return 0, err
			case e.ID == "":
				missed, _ := wire.Split(e.Data)
				s.note("%v records left the store before they were read: raise keep_jobs_seconds or bus.max_size", missed.Get("records").Value())
			case !fnmatch.Match(*sender, e.Sender) || !fnmatch.Match(*site, e.Site):
				continue
			case e.Partial:
				s.note("the large fields of the event %s have expired, so they are left out", e.ID)
			}
			if _, err := s.Out.Write(eventLine(e, *asJSON)); err != nil {
				return 0, err
			}
			if *limit--; *limit == 0 {
				break
			}
		}
		return cli.ExitOK, nil
	})
}

// checkSight tells a user what their grants hide, and fails if that is every event.
func (s *session) checkSight(ctx context.Context) error {
	sight, err := subject.DescribeSight.Call(ctx, s.conn, subject.Caller{}) // the users' socket puts the caller in
	switch {
	case sight.Refusal != "":
		return subject.Refused(sight.Refusal)
	case sight.Note != "":
		s.note("%s", sight.Note)
	}
	return err
}

func eventLine(e subject.Placed, asJSON bool) (line []byte) {
	data := e.Data
	if asJSON {
		object := e.Object()
		object.Set("position", int(e.Position))
		data = wire.Marshal(object)
	} else {
		at := time.Now()
		if e.ID != "" {
			at = e.Time
		}
		line = fmt.Appendf(nil, "%s\t%d\t%s\t%s\t", at.UTC().Format("2006-01-02T15:04:05.000Z"), e.Position, printable(cmp.Or(e.Sender, "-")), printable(e.Tag))
	}
	line, _ = wire.AppendJSON(line, data)
	return append(line, '\n')
}

// printable quotes text with which a minion could add a line or steer the terminal.
func printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
