package simulation

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// event is one that a master was asked to store.
type event struct {
	site         *site
	born         time.Duration
	acknowledged bool
}

// ledger is what may be demanded of one site.
type ledger struct {
	// lost has the events whose only copy in the site was on a disk that is gone, and lostState says so of STATE.
	lost       map[int]bool
	lostState  bool
	toldOfLoss bool
	// newSince is the time from which some master has had the consumer.
	newSince time.Duration

	// taken and finished count the consumer's work. A sealed event may not be taken again.
	taken, finished map[int]int
	sealed          map[int]bool
	// disturbed says that a repeat is allowed since the last calm, and emptied that a disk has lost records.
	disturbed, emptied bool

	// forwarded has the events that went up by Salt's protocol, where no note can be sure. twice has those that may
	// have gone more than once.
	forwarded, twice   map[int]bool
	doubtful, everSalt bool

	// written has the values of the note since the last calm, and functions those of the mine.
	written   []int
	functions []string
}

func newLedger() ledger {
	return ledger{
		lost: map[int]bool{}, taken: map[int]int{}, finished: map[int]int{}, sealed: map[int]bool{},
		forwarded: map[int]bool{}, twice: map[int]bool{},
	}
}

func (s *site) disturb() {
	s.disturbed = true
	s.doubt()
}

// doubt allows what goes by Salt's protocol to go twice, from this site and to it.
func (s *site) doubt() {
	for _, other := range s.w.sites {
		other.doubtful = other.doubtful || other == s || other.above == s
	}
}

func eventNamed(tag string) int {
	number, ok := strings.CutPrefix(tag, "e/")
	if !ok {
		return 0
	}
	n, _ := strconv.Atoi(number)
	return n
}

func eventOf(r store.Record) int { return eventNamed(subject.TagOf(r)) }

func (d *disk) events() map[int]int {
	held := map[int]int{}
	for _, r := range d.streams[store.LogStream].logged() {
		if n := eventOf(r); n > 0 {
			held[n]++
		}
	}
	return held
}

func (d *disk) copiesOf(n int) (copies []string) {
	for _, r := range d.streams[store.LogStream].records {
		if eventOf(r) == n {
			copies = append(copies, fmt.Sprint(r.ID, " at ", r.Seq))
		}
	}
	return copies
}

// fire stores some events, with records between them that do not go up.
func (w *world) fire(p *process) {
	var records []store.Record
	first := len(w.events)
	for range pick(w, []int{1, 1, 1, 6}) {
		e := subject.Event{Tag: fmt.Sprint("e/", len(w.events)), Data: []byte{0x80}}
		w.events = append(w.events, &event{site: p.m.site, born: w.now})
		if records = append(records, p.events.Records(e)...); w.random.IntN(3) == 0 {
			records = append(records, store.Record{Subject: subject.ReactionsSubject})
		}
	}
	err := p.events.Log.Append(context.Background(), records...)
	w.note("%s stores e/%d to e/%d: %v", p.m.name, first, len(w.events)-1, err)
	for _, e := range w.events[first:] {
		e.acknowledged = err == nil
	}
}

// write changes a value whose last writer wins.
func (w *world) write(p *process) {
	s, ctx, n := p.m.site, context.Background(), w.random.IntN(1<<30)
	if err := p.notes.Put(ctx, "n", n); err == nil {
		s.written = append(s.written, n)
	} else {
		s.lostState = true
	}
}

// addToMine changes a value that is merged.
func (w *world) addToMine(p *process) {
	s, ctx, n := p.m.site, context.Background(), w.random.IntN(1<<30)
	mine, _ := p.Mines.Get("web")
	function := wire.Fields{{Key: fmt.Sprint(n), Value: wire.Marshal(n)}}
	if p.Mines.Put(ctx, "web", mine.With(function, p.store.Clock.Now())) == nil {
		s.functions = append(s.functions, function[0].Key)
	}
}

// publish numbers a job for the master's minion.
func (w *world) publish(p *process) {
	serial, last := p.store.Clock.Serial(), p.m.serial
	if serial.Era == last.Era && serial.N <= last.N {
		w.breach("the minion of %s drops the serial %d, since it has seen %d", p.m.name, serial.N, last.N)
	}
	p.m.serial = serial
}

func (w *world) noteTaken(p *process, r store.Record) {
	s, n := p.m.site, eventOf(r)
	w.note("%s takes e/%d, which is %v", p.m.name, n, r.ID)
	// A lost event that was not sealed can come again after any calm, if the master below has had it expire until then.
	excused := !s.sealed[n] && (s.disturbed || s.lost[n] && w.mayHaveExpired(n))
	if s.taken[n]++; s.taken[n] > 1 && !excused && !s.mayHaveTwice(n) {
		w.breach("%s reacts to e/%d again", p.m.name, n)
	}
	if w.ordered && r.ID.N < p.took[r.ID.Boot] && !w.mayHaveExpired(n) {
		w.breach("%s reacts to e/%d out of order", p.m.name, n)
	}
	p.took[r.ID.Boot] = r.ID.N
}

func (w *world) noteFinished(p *process, r store.Record) { p.m.site.finished[eventOf(r)]++ }

func (w *world) noteForwarded(l *link, n int) {
	s := l.from.m.site
	if s.forwarded[n] && !s.doubtful && !s.twice[n] && !s.mayHaveTwice(n) {
		w.breach("%s forwards e/%d again", s.name, n)
	}
	s.twice[n] = s.twice[n] || s.doubtful
	s.forwarded[n] = true
}

// mayHaveTwice reports whether Salt's protocol may have brought a site two copies of an event.
func (s *site) mayHaveTwice(n int) bool {
	for below := s.w.events[n].site; below != nil && below != s; below = below.above {
		if below.twice[n] {
			return true
		}
	}
	return false
}

// noteLoss is called when a master's disk has been replaced.
func (s *site) noteLoss(m *master, old *disk) {
	s.lostState, s.emptied, s.toldOfLoss = true, true, true
	kept := map[int]int{}
	for _, other := range s.masters {
		maps.Copy(kept, other.disk.events())
	}
	s.noteNewConsumer()
	for n := range old.events() {
		s.lost[n] = s.lost[n] || kept[n] == 0
	}
	// The disk may have had these unfinished.
	for n := range m.disk.events() {
		delete(s.sealed, n)
	}
	// It may also bring back, without their receipts, events that the levels above have lost.
	for upper := s.above; upper != nil; upper = upper.above {
		held := upper.masters[0].disk.events()
		for n := range m.disk.events() {
			if held[n] == 0 {
				delete(upper.sealed, n)
				upper.disturbed = true
			}
		}
	}
	// The site's notes of what has gone up may be gone, and the receipts with them.
	if s.everSalt {
		for n, e := range s.w.events[1:] {
			s.twice[n+1] = s.twice[n+1] || e.site.within(s)
		}
	}
	for _, below := range s.w.sites {
		if upper := below.above; upper != nil && upper.emptied && below.emptied {
			maps.DeleteFunc(upper.sealed, func(n int, _ bool) bool {
				origin := s.w.events[n].site // one further down has receipts of its own
				return origin.above != below || origin.emptied || origin.everSalt || below.everSalt
			})
		}
	}
}

// noteNewConsumer excuses the events from before any of the site's disks had the consumer.
func (s *site) noteNewConsumer() {
	oldest := slices.MinFunc(s.masters, func(a, b *master) int { return cmp.Compare(a.disk.made, b.disk.made) })
	s.newSince = max(s.newSince, oldest.disk.made)
}

func (s *site) within(other *site) bool { return s != nil && (s == other || s.above.within(other)) }

// check is called when all is calm.
func (w *world) check() {
	for _, s := range w.sites {
		for _, m := range s.masters {
			w.checkLog(m)
			w.checkState(m)
		}
		w.checkReactions(s)
	}
	for _, s := range w.sites {
		s.seal(true)
		// What a site has lost is not refilled by Salt's protocol, and receipts are not renewed. That waits for a link.
		s.emptied = s.emptied && slices.ContainsFunc(w.sites, func(o *site) bool { return o.salt && (o == s || o.above == s) })
		s.disturbed, s.doubtful, s.lostState, s.written, s.functions = s.emptied, false, false, nil, nil
	}
}

// seal forbids any further reaction to the events that are stored as finished.
func (s *site) seal(calm bool) {
	m := s.masters[0]
	for _, r := range m.disk.streams[store.LogStream].records {
		done, _ := m.Done.Get(string(r.ID.Boot))
		if n := eventOf(r); n > 0 && done[consumerName].Has(r.ID.N) {
			s.sealed[n] = s.sealed[n] || calm || s.w.events[n].site == s // others need their receipts to have gone down
		}
	}
}

func (w *world) mayHaveExpired(n int) bool { return w.keep > 0 && w.now-w.events[n].born >= w.keep }

// checkLog demands each event once, in its writer's order, on every master at and above the site that took it.
func (w *world) checkLog(m *master) {
	s, held := m.site, m.disk.events()
	demand := func(n int, why string) {
		if held[n] == 0 && !w.mayHaveExpired(n) {
			w.breach("%s lacks e/%d, which %s", m.name, n, why)
		}
	}
	for n, e := range w.events {
		if e != nil && e.site == s && e.acknowledged && !s.lost[n] {
			demand(n, "was acknowledged")
		}
		if held[n] > 1 && !s.mayHaveTwice(n) {
			w.breach("%s has e/%d twice: %v", m.name, n, m.disk.copiesOf(n))
		}
	}
	for _, other := range w.sites {
		theirs := other.masters[0].disk.events()
		for _, n := range slices.Sorted(maps.Keys(theirs)) {
			// Salt's protocol cannot ask again for what has been lost.
			if other == s || other.above == s && (!other.everSalt || !s.lost[n]) {
				demand(n, other.masters[0].name+" has")
			}
		}
	}
	last := map[rpc.BootID]uint64{}
	for _, r := range m.disk.streams[store.LogStream].records {
		if n := eventOf(r); n > 0 && !w.mayHaveExpired(n) {
			if w.ordered && r.ID.N < last[r.ID.Boot] {
				w.breach("%s has e/%d out of order", m.name, n)
			}
			last[r.ID.Boot] = r.ID.N
		}
	}
	w.note("%s has %d events, up to %d", m.name, len(held), m.events.Log.End())
}

func (w *world) checkState(m *master) {
	s := m.site
	note, _ := m.notes.Get("n")
	mine, _ := m.Mines.Get("web")
	firstNote, _ := s.masters[0].notes.Get("n")
	firstMine, _ := s.masters[0].Mines.Get("web")
	if note != firstNote || !mine.Same(firstMine) {
		w.breach("the STATE of %s differs from that of %s", m.name, s.masters[0].name)
	}
	if s.lostState {
		return
	}
	if len(s.written) > 0 && !slices.Contains(s.written, note) {
		w.breach("%s has a value that was replaced", m.name)
	}
	for _, function := range s.functions {
		if !mine.Fields().Has(function) {
			w.breach("the mine on %s lacks a function", m.name)
		}
	}
}

// checkReactions demands a reaction to each event that the site holds, and to each that it acknowledged unless it has
// said that it missed some.
func (w *world) checkReactions(s *site) {
	held := s.masters[0].disk.events()
	for n, e := range w.events {
		if e == nil || s.finished[n] > 0 || e.born <= s.newSince {
			continue
		}
		expired := w.mayHaveExpired(n) && (s.toldOfLoss || s.newSince > 0)
		if due := held[n] > 0 || e.site == s && e.acknowledged && !s.lost[n]; due && !expired {
			w.breach("nothing at %s has reacted to e/%d", s.name, n)
		}
	}
}
