package upgrade

import (
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The subjects of STATE that have no successor under their own name.
const (
	ProgressRows = "progress.>"
	AboveRows    = "above.>"
	Notes        = "local.>"
)

// progress is one master's row of consumers.
type progress struct {
	Boot rpc.BootID `msgpack:"run"`
	// End is a record of its EVENTS. The floors hold only in a stream that has it there.
	End struct {
		Seq uint64 `msgpack:"seq"`
		ID  ID     `msgpack:"id"`
	} `msgpack:"end"`
	Consumers map[string]standing `msgpack:"consumers"`

	master  string
	matches bool
	floors  map[uint64]store.Position // the ids up to each floor
}

type standing struct {
	Since   store.Tick          `msgpack:"since"` // older records are the past
	Floor   uint64              `msgpack:"floor"` // nothing is left to do up to this number
	Marks   map[rpc.BootID]mark `msgpack:"marks"`
	Stopped bool                `msgpack:"stopped"`
}

// mark says that the records between two ticks are finished, but for the open ones.
type mark struct {
	From    store.Tick   `msgpack:"from"`
	Through store.Tick   `msgpack:"through"`
	Open    []store.Tick `msgpack:"open"`
}

// Progress takes in a row under ProgressRows. These come before the events.
func (c *Converter) Progress(old Record) {
	_, name, _ := strings.Cut(old.Subject, ".")
	p := &progress{master: rpc.Untoken(name), floors: map[uint64]store.Position{}}
	if rpc.Decode(old.Data, p) != nil {
		return
	}
	for _, s := range p.Consumers {
		p.floors[s.Floor] = nil
	}
	c.progress = append(c.progress, p)
}

// pass notes an event that some progress refers to.
func (c *Converter) pass(old Record) {
	for _, p := range c.progress {
		p.matches = p.matches || p.End.Seq == old.Seq && p.End.ID == old.ID
		if _, floor := p.floors[old.Seq]; floor {
			p.floors[old.Seq] = upTo(c.newest)
		}
	}
}

// State converts a record of STATE. The result has no id, and is not there for one that Rest deals with.
func (c *Converter) State(old Record) (_ store.Record, there bool) {
	r := c.base(old)
	r.Tick = r.Time
	switch kind, _, _ := strings.Cut(old.Subject, "."); kind {
	case "local", "progress":
		return r, false
	case "above":
		c.takeAbove(old)
		return r, false
	case subject.IdentityKind:
		c.identity = &old
		return r, false
	case subject.MineKind:
		fields, _ := wire.Split(old.Data) // a deletion has none
		mine := subject.NewMine(fields, r.Tick)
		if len(old.Data) > 0 {
			mine.Asked = r.Tick
		}
		r.Data = store.NewRecord("", mine).Data
	}
	return r, true
}

// takeAbove converts how far one way up had got. A top that is restored later is not given these records again.
func (c *Converter) takeAbove(old Record) {
	var row struct {
		Way struct {
			Above   string `msgpack:"above"`
			Returns bool   `msgpack:"returns"`
		} `msgpack:"way"`
		Marks struct {
			Newest map[rpc.BootID]store.Tick `msgpack:"newest"`
		} `msgpack:"marks"`
	}
	if rpc.Decode(old.Data, &row) != nil || row.Way.Returns { // that log was in memory
		return
	}
	for boot, spans := range upTo(row.Marks.Newest) {
		name := subject.FedName(row.Way.Above, boot)
		c.fed[name] = c.fed[name].Merge(subject.Fed{Above: row.Way.Above, Boot: boot, Settled: spans})
		c.earliest = min(c.earliest, row.Marks.Newest[boot])
	}
}

// Rest returns the records of STATE that depend on all others. They have no ids.
// master is this master's name, and shared says that all masters had these very streams.
func (c *Converter) Rest(master string, shared bool) (records []store.Record) {
	put := func(kind, name string, v any, tick store.Tick) {
		r := store.NewRecord(kind+"."+rpc.Token(name), v)
		r.Time, r.Tick = store.TickOf(c.now), tick
		records = append(records, r)
	}
	now := store.TickOf(c.now)
	var identity subject.Identity
	if c.identity != nil && rpc.Decode(c.identity.Data, &identity) == nil {
		if identity.Since > 0 {
			identity.Before = c.before(min(identity.Since, c.earliest))
		}
		put(subject.IdentityKind, "", identity, c.identity.ID.Tick)
	}
	for name, row := range c.fed {
		put(subject.FedKind, name, row, now)
	}
	for boot, done := range c.done() {
		put(subject.DoneKind, string(boot), done, now)
	}
	// Under another host name, this master's row is the one that fits its stream.
	named := slices.ContainsFunc(c.progress, func(p *progress) bool { return p.master == master })
	for _, p := range c.progress {
		if shared || p.master == master || !named && p.matches {
			put(subject.ConsumersKind, p.master, c.consumers(p), now)
		}
	}
	return records
}

func (c *Converter) done() map[rpc.BootID]subject.Done {
	done := map[rpc.BootID]subject.Done{}
	for _, p := range c.progress {
		for name, s := range p.Consumers {
			for boot, m := range s.Marks {
				var open store.Spans
				for _, tick := range m.Open {
					open = append(open, store.Span{First: uint64(tick), Last: uint64(tick)})
				}
				taken := store.Spans{{First: uint64(max(m.From, 1)), Last: uint64(m.Through)}}.Union(nil)
				done[boot] = done[boot].Merge(subject.Done{name: taken.Without(open.Union(nil))})
			}
		}
	}
	return done
}

func (c *Converter) consumers(p *progress) subject.Consumers {
	row := subject.Consumers{Boot: p.Boot, Named: map[string]subject.Standing{}}
	for name, s := range p.Consumers {
		past := c.before(s.Since)
		if p.matches {
			past.Join(p.floors[s.Floor])
		}
		row.Named[name] = subject.Standing{Past: past, Stopped: s.Stopped}
	}
	return row
}
