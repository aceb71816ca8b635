package reactor

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/jinja"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// maxRate bounds the count of a rate, since each reaction that counts is stored.
const maxRate = 1000

var gateKeys = []string{"when", "rate"}

// gate is what an event has to pass, besides the glob, for a rule to react.
type gate struct {
	// when is a Jinja expression, or "".
	when      string
	each, all subject.Rate
}

// or fills in what a gate lacks from another.
func (g gate) or(other gate) gate {
	return gate{cmp.Or(g.when, other.when), cmp.Or(g.each, other.each), cmp.Or(g.all, other.all)}
}

func parseGate(settings *value.Dict) (g gate, err error) {
	if settings.Has("when") {
		switch given := settings.Get("when").(type) {
		case string, bool:
			g.when = strings.TrimSpace(value.Str(given))
		}
		if g.when == "" || strings.HasPrefix(g.when, "{{") {
			return g, fmt.Errorf("when must be a Jinja expression without braces, as in: data.fun == 'state.apply'")
		}
		if _, err := jinja.Inspect(context.Background(), "when", g.template(), jinja.Syntax{}); err != nil {
			return g, fmt.Errorf("when cannot be read: %w", err)
		}
	}
	if !settings.Has("rate") {
		return g, nil
	}
	rates, isDict := settings.Get("rate").(*value.Dict)
	if !isDict {
		rates = value.NewDict("all", settings.Get("rate"))
	}
	for key, given := range rates.All() {
		switch key {
		case "minion":
			g.each, err = parseRate(value.Str(given))
		case "all":
			g.all, err = parseRate(value.Str(given))
		default:
			err = fmt.Errorf("rate has %s, and takes only minion and all, as in {minion: 3/hour, all: 20/hour}",
				value.Repr(key))
		}
		if err != nil {
			return g, err
		}
	}
	return g, nil
}

// parseRate reads a count and a time, such as 3/hour or 20/10m.
func parseRate(text string) (subject.Rate, error) {
	digits, period, _ := strings.Cut(strings.ReplaceAll(text, " ", ""), "/")
	unit := strings.TrimLeft(period, "0123456789")
	count, _ := strconv.Atoi(digits) // what is no number is out of range
	units, _ := strconv.Atoi(cmp.Or(strings.TrimSuffix(period, unit), "1"))
	length := map[string]time.Duration{
		"s": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": 24 * time.Hour, "day": 24 * time.Hour, "days": 24 * time.Hour,
	}[unit]
	if count < 1 || count > maxRate || units < 1 || units > 100_000 || length == 0 {
		return subject.Rate{}, fmt.Errorf("the rate %.100q cannot be read: write 1 to %d reactions and a time, "+
			"as in 3/hour or 20/10m", text, maxRate)
	}
	return subject.Rate{Count: count, Per: time.Duration(units) * length, Text: text}, nil
}

func (g gate) template() string { return "{% if (" + g.when + ") %}y{% endif %}" }

// admits evaluates the condition. A field that the event lacks counts as false.
func (g gate) admits(ctx context.Context, e subject.Event) (bool, error) {
	if g.when == "" {
		return true, nil
	}
	env := jinja.Env{AllowUndefined: true, Globals: map[string]any{
		"tag": e.Tag, "data": jinja.Lazy(e.Data.Value), "sender": e.Sender, "site": e.Site, "event_id": e.ID,
	}}
	out, err := env.Render(ctx, "when", g.template())
	if err != nil {
		return false, fmt.Errorf("when cannot be evaluated: %w", err)
	}
	return out != "", nil
}

// withinRate counts the event against the rule's rates. If that holds it back, the record says so.
func (h *handling) withinRate(g gate) bool {
	if g.each.Count+g.all.Count == 0 || h.replay != "" {
		return true
	}
	claim := subject.RateClaim{Rule: h.name, Event: h.event.ID, Sender: h.event.Sender, Each: g.each, All: g.all}
	for {
		held, err := subject.ClaimRate.Call(h.stop, h.conn, claim)
		if err == nil {
			h.record.Skipped = held
			return held == ""
		}
		if rpc.CodeOf(err) == rpc.Failed || !sleep.For(h.stop, time.Second) {
			h.fail(fmt.Errorf("its rate cannot be checked: %w", err))
			return false
		}
	}
}
