package simulation

import (
	"context"
	"errors"
	"fmt"
	"hash"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
)

// world is three sites, one above the other or two below the top, and all that is known to have happened in them.
type world struct {
	random *rand.Rand
	now    time.Duration
	keep   time.Duration
	sites  []*site
	kinds  []fault
	// lossy is the chance that a message is lost.
	lossy  float64
	calm   bool
	faults int
	trace  hash.Hash64
	log    func(format string, args ...any)

	events []*event // by number, from 1
	// ordered holds until something has happened that may bring records out of order.
	ordered bool
}

type site struct {
	w             *world
	name, cluster string
	masters       []*master
	shared        bool
	above         *site
	links         []*link
	cut, salt     bool // its link

	ledger
}

// breach is a broken promise, which ends a run.
type breach string

func (w *world) breach(format string, args ...any) { panic(breach(fmt.Sprintf(format, args...))) }

func (w *world) must(err error) {
	if err != nil {
		w.breach("unexpected: %v", err)
	}
}

func (w *world) note(format string, args ...any) {
	fmt.Fprintf(w.trace, format, args...)
	if w.log != nil {
		w.log("%s: "+format, append([]any{w.now}, args...)...)
	}
}

func (w *world) loses() bool { return w.lossy > 0 && w.random.Float64() < w.lossy }

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

// newWorld draws an estate, and some of the kinds of fault. With few kinds, more can be demanded.
func newWorld(seed uint64, log func(string, ...any)) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), trace: fnv.New64(), log: log, ordered: true, events: []*event{nil}}
	w.keep = pick(w, []time.Duration{0, 24 * time.Hour, 24 * time.Hour, 10 * time.Minute})
	for i, name := range []string{"top", "eu", "ams"} {
		shared, above := w.random.IntN(5) == 0, (*site)(nil)
		if i > 0 {
			above = pick(w, w.sites)
		}
		s := w.addSite(name, above, 1+w.random.IntN(3))
		if s.shared = shared; shared {
			for _, m := range s.masters {
				m.disk.streams = s.masters[0].disk.streams
			}
		}
		w.note("%s has %d masters, which keep records for %s; shared: %t", name, len(s.masters), w.keep, s.shared)
	}
	for _, kind := range faultKinds() {
		if w.random.IntN(2) == 0 || kind.name == "clock jump" {
			w.kinds = append(w.kinds, kind)
		}
	}
	w.settle()
	return w
}

func (w *world) addSite(name string, above *site, masters int) *site {
	s := &site{w: w, name: name, cluster: name, above: above, ledger: newLedger()}
	for i := range masters {
		s.masters = append(s.masters, &master{site: s, name: fmt.Sprint(name, i), host: &host{w: w}, disk: newDisk(0)})
	}
	w.sites = append(w.sites, s)
	return s
}

// run strikes so many faults, with work between them and now and then a calm. It returns the first broken promise.
func (w *world) run(faults int) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case breach:
			err = errors.New(string(cause))
		default:
			panic(cause)
		}
	}()
	for w.faults < faults {
		for range w.random.IntN(40) {
			w.work()
		}
		w.strike()
		if w.random.IntN(16) == 0 {
			w.settle()
		}
	}
	w.settle()
	return nil
}

func (s *site) running() (up []*process) {
	for _, m := range s.masters {
		if m.process != nil && m.running() {
			up = append(up, m.process)
		}
	}
	return up
}

// work lets one part of one master take a step.
func (w *world) work() {
	w.now += time.Duration(1+w.random.IntN(100_000)) * time.Microsecond
	s := pick(w, w.sites)
	up := s.running()
	if len(up) == 0 {
		return
	}
	p, ctx := pick(w, up), context.Background()
	switch step := w.random.IntN(24); {
	case step < 3:
		w.fire(p)
	case step < 4:
		pick(w, []func(*process){w.write, w.addToMine, w.addToMine})(p)
	case step < 5:
		w.publish(p)
	case step < 7:
		p.listen()
	case step < 11:
		p.pull()
	case step < 14:
		_ = p.consume()
	case step < 17 && len(p.inHand) > 0:
		p.finish(w.random.IntN(len(p.inHand)))
	case step < 18:
		if p.hub.Save(ctx) == nil && len(s.masters) == 1 {
			s.seal(false)
		}
	case step < 19:
		p.events.Log.Maintain(ctx)
	default:
		s.carry()
	}
	w.reap()
}

// reap takes note of the masters whose power has gone.
func (w *world) reap() {
	for _, s := range w.sites {
		for _, m := range s.masters {
			if m.process != nil && m.mount.dead {
				w.note("the power of %s goes", m.name)
				m.crash()
				m.reboot()
			}
		}
	}
}

// connect gives the site a link, if it has none.
func (s *site) connect() {
	s.links = slices.DeleteFunc(s.links, func(l *link) bool { return !l.from.running() || !l.to.running() })
	if s.above != nil && len(s.links) == 0 {
		s.addLink()
	}
}

func (s *site) addLink() {
	from, to := s.running(), s.above.running()
	if len(from) > 0 && len(to) > 0 {
		s.links = append(s.links, newLink(pick(s.w, from), pick(s.w, to), s.salt))
	}
}

func (s *site) carry() {
	if s.connect(); len(s.links) == 0 {
		return
	}
	switch l, step := pick(s.w, s.links), s.w.random.IntN(5); {
	case step < 2:
		l.send()
	case step < 4:
		l.deliver()
	default:
		l.note()
	}
}

// settle mends everything, lets all work end, and checks the promises.
func (w *world) settle() {
	w.note("calm")
	w.lossy, w.calm = 0, true
	defer func() { w.calm = false }()
	for _, s := range w.sites {
		s.cut = false
		for _, m := range s.masters {
			if m.cut = false; m.process == nil {
				m.start()
			}
			m.mount.next, m.stalled = works, ""
		}
	}
	for round, quiet := 0, 0; quiet < 5; round++ {
		before := w.progress()
		w.now += 300 * time.Millisecond
		if quiet++; !w.round() || w.progress() != before {
			quiet = 0
		}
		if round > 500 {
			w.breach("the estate does not come to rest")
		}
	}
	w.check()
}

// round lets every part take a step, and reports whether all were idle.
func (w *world) round() (idle bool) {
	idle = true
	for _, s := range w.sites {
		for _, p := range s.running() {
			p.listen()
			for _, l := range p.store.Logs() { // as its writer does a second after a failure
				w.must(l.CatchUp(context.Background()))
			}
		}
		for _, p := range s.running() {
			level := p.pull()
			_ = p.consume()
			for len(p.inHand) > 0 {
				p.finish(0)
			}
			w.must(p.hub.Save(context.Background()))
			if !level || !p.caughtUp() {
				idle = false
				w.note("%s is busy; its copies are level: %t", p.m.name, level)
			}
		}
		s.connect()
		s.links = s.links[:min(len(s.links), 1)]
		for _, l := range s.links {
			for l.send(); len(l.underWay) > 0; {
				l.deliver()
			}
			idle = l.note() && l.level && idle
		}
	}
	return idle
}

// caughtUp reports whether the consumer has nothing left that it could take, by what is stored.
func (p *process) caughtUp() bool {
	row, _ := p.Consumers.Get(p.store.ID)
	for _, r := range p.m.disk.streams[store.LogStream].after(p.events.Log.Start() - 1) {
		if done, _ := p.Done.Get(string(r.ID.Boot)); eventOf(r) > 0 && !done[consumerName].Has(r.ID.N) &&
			!row.Named[consumerName].Past.Has(r.ID) {
			return false
		}
	}
	return true
}

// progress changes with every write.
func (w *world) progress() (sum uint64) {
	for _, s := range w.sites {
		for _, m := range s.masters {
			for _, stream := range m.disk.streams {
				sum += stream.last
			}
		}
	}
	return sum
}
