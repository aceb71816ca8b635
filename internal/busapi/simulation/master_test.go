package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/consumer"
	"github.com/natron-salt/natron/internal/busapi/feed"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const consumerName = "rule"

// master is a machine with its disk. While it runs it has a process.
type master struct {
	*process
	site     *site
	name     string
	host     *host
	disk     *disk
	snapshot *disk
	cut      bool   // off from the other masters of its site
	stalled  string // the log whose copy gets no answer
	// serial is the last that its minion has seen, which outlives the master's restarts.
	serial store.Serial
}

// process is one boot of a master, wired as packages bus, masterd and reactors do it.
type process struct {
	*cluster.Tables
	m        *master
	boot     rpc.BootID
	started  time.Duration
	mount    *mount
	store    *store.Store
	events   *cluster.Events
	notes    *store.Table[int]
	sender   *feed.Sender
	receiver *feed.Receiver

	hub     *consumer.Hub
	consume func() error
	inHand  []*consumer.Item
	took    map[rpc.BootID]uint64 // the last counter that the consumer was given

	peers    []*peer
	meetings uint64
}

// peer is another master that this one has heard of.
type peer struct {
	*process
	loops []*store.Loop[store.Batch] // STATE and EVENTS
	level [2]bool
}

func (p *process) running() bool { return p.m.process == p && !p.mount.dead }

func (p *process) reaches(other *process) bool {
	return p.running() && other.running() && !p.m.cut && !other.m.cut
}

func (m *master) start() { m.startAs(rpc.BootID(fmt.Sprintf("%012x", m.site.w.random.Uint64()>>16))) }

func (m *master) startAs(boot rpc.BootID) {
	w, ctx, log := m.site.w, context.Background(), hclog.NewNullLogger()
	p := &process{
		m: m, boot: boot, started: w.now, mount: &mount{m: m},
		took: map[rpc.BootID]uint64{},
	}
	m.process = p
	if m.disk.files["self"] == nil && !m.site.shared {
		m.disk.made = w.now
		m.site.noteNewConsumer()
	}
	var err error
	p.store, err = store.Open(ctx, store.Options{
		Boot: p.boot, Disk: p.mount, Host: m.host, Shared: m.site.shared, MaxAge: w.keep, Stepped: true,
		Health: store.NewHealth(), Log: log,
	})
	w.must(err)
	p.store.SaveSelf()
	for _, l := range p.store.Logs() {
		l.OnReuse(func() { w.breach("%s takes itself for a snapshot of its memory", m.name) })
	}
	p.Tables = cluster.OpenTables(p.store.State)
	p.notes = store.OpenTable[int](p.store.State, "note")
	p.events = cluster.NewEvents(p.store, func() string { return m.site.name }, log)
	p.events.Log.Watch(func(r store.Record) {
		if tag := subject.TagOf(r); tag == subject.MissedTag {
			m.site.toldOfLoss = true
		}
	})
	deps := feed.DepsOf(p.events, p.store.State, p.Tables)
	p.sender = &feed.Sender{Deps: deps, NameOf: func(subject.Event) subject.MinionID { return "" }}
	p.receiver = &feed.Receiver{Deps: deps, Keeps: w.keep, Log: log}
	if m.site.above != nil {
		w.must(p.sender.List(ctx, subject.Listing{Syndic: "syndic", Above: []string{above}}))
	}
	w.must(p.Identities.Put(ctx, "", subject.Identity{Secret: m.site.cluster}))
	p.hub = consumer.New(consumer.Deps{
		ID: p.store.ID, Boot: p.boot, Name: m.name, Peers: p, Events: p.events, State: p.store.State,
		Clock: p.store.Clock, Consumers: p.Consumers, Done: p.Done, Keep: w.keep,
	}, log)
	p.consume = p.hub.AddStepped(consumer.Consumer{
		Name: consumerName, Wants: func(r store.Record, _ string) bool { return eventOf(r) > 0 },
		Take: func(_ context.Context, item *consumer.Item) {
			if p.running() {
				p.inHand = append(p.inHand, item)
				w.noteTaken(p, item.Record)
			}
		},
	})
	w.must(p.hub.Save(ctx))
	if m.site.shared { // it waits for the others' heartbeats
		for _, other := range m.site.running() {
			other.listen()
		}
	}
}

// finish has the consumer end its work on one record, which need not be the oldest.
func (p *process) finish(i int) {
	item := p.inHand[i]
	p.inHand = slices.Delete(p.inHand, i, i+1)
	p.m.site.w.noteFinished(p, item.Record)
	item.Done()
}

func (p *process) Clustered() bool  { return len(p.m.site.masters) > 1 }
func (p *process) Meetings() uint64 { return p.meetings }

func (p *process) Settled() bool {
	return p.m.site.w.now-p.started > 4*time.Second || len(p.peers) == len(p.m.site.masters)-1
}

func (p *process) Alive(boot rpc.BootID) bool {
	return boot == p.boot || slices.Contains(p.Boots(), boot)
}

func (p *process) Boots() (boots []rpc.BootID) {
	for _, other := range p.peers {
		boots = append(boots, other.boot)
	}
	return boots
}

func (p *process) Ask(ctx context.Context, boot rpc.BootID, a subject.Adoption) (subject.AdoptionVerdict, error) {
	other := p.peers[slices.Index(p.Boots(), boot)]
	if !p.reaches(other.process) {
		return subject.AdoptionVerdict{}, errLost
	}
	verdict, err := other.hub.Judge(ctx, a)
	if p.m.site.w.loses() {
		return subject.AdoptionVerdict{}, errLost
	}
	return verdict, err
}

// listen hears the heartbeats, and notices who is silent. Between two calls a master may be wrong about both.
func (p *process) listen() {
	p.peers = slices.DeleteFunc(p.peers, func(other *peer) bool { return !p.reaches(other.process) })
	for _, m := range p.m.site.masters {
		if m.process == nil || m.process == p || !p.reaches(m.process) {
			continue
		}
		p.store.Clock.HearSerial(m.store.Clock.Serial())
		p.store.Clock.HearAge(m.store.Clock.Age())
		if !p.Alive(m.boot) {
			p.meetings++
			p.peers = append(p.peers, p.follow(m.process))
		}
	}
}

func (p *process) follow(from *process) *peer {
	other := &peer{process: from}
	other.loops = p.store.Follow(func(ctx context.Context, l *store.Log, pull store.Pull) (store.Batch, error) {
		if !p.reaches(from) || p.m.stalled == l.Name() {
			return store.Batch{}, errLost
		}
		theirs, _ := from.store.Named(l.Name())
		batch, err := theirs.ServePull(ctx, pull, 0)
		if p.m.site.w.loses() {
			return store.Batch{}, errLost
		}
		return batch, err
	}, func(log int, behind uint64) { other.level[log] = behind == 0 })
	return other
}

// pull copies a batch of each log from each peer, and reports whether nothing is left.
func (p *process) pull() (level bool) {
	ctx := context.Background()
	if p.m.site.shared {
		return p.store.State.CatchUp(ctx) == nil && p.events.Log.CatchUp(ctx) == nil
	}
	level = true
	for _, other := range p.peers {
		for i, loop := range other.loops {
			if other.level[i] = false; p.m.site.w.calm || p.m.site.w.random.IntN(4) > 0 { // each log is copied at its own pace
				_ = loop.Step(ctx)
			}
			level = level && other.level[i]
		}
	}
	return level
}

// link carries a site's records from one of its masters to one above, as package syndic does.
type link struct {
	from, to *process
	salt     bool
	loop     store.Loop[subject.Feed]
	after    store.RecordID
	underWay []subject.Feed
	level    bool
}

const above = "above"

func newLink(from, to *process, salt bool) *link {
	l := &link{from: from, to: to, salt: salt}
	site := from.m.site
	query := subject.FeedQuery{Above: above}
	if !salt {
		query.Link = &subject.FeedLink{Site: site.name, Secrets: []string{site.cluster}, Keeps: site.w.keep}
	}
	l.loop = store.Loop[subject.Feed]{
		Where: func(ctx context.Context) (store.Position, error) {
			if l.after = (store.RecordID{}); salt {
				return nil, nil
			}
			err := to.events.Log.CatchUp(ctx)
			return to.receiver.Position(site.name, query.Link.Secrets).Have, err
		},
		Read: func(ctx context.Context, q store.Query) (subject.Feed, store.Hint, error) {
			query.Query = q
			feed, err := from.sender.Read(ctx, query)
			return feed, feed.Hint, err
		},
		Take: func(_ context.Context, feed subject.Feed) error {
			if l.level = feed.Behind == 0; salt {
				return l.forward(feed)
			}
			if feed.Batch.After = l.after; len(feed.Batch.Packed) > 0 {
				l.after = feed.Last
			}
			l.underWay = append(l.underWay, feed)
			return nil
		},
	}
	return l
}

func (l *link) up() bool { return l.from.running() && l.to.running() && !l.from.m.site.cut }

func (l *link) send() {
	if l.level = false; l.up() && len(l.underWay) < 8 && l.loop.Step(context.Background()) != nil {
		l.level = false
	}
}

// deliver lets the oldest batch arrive. Those behind one that fails arrive all the same.
func (l *link) deliver() {
	if len(l.underWay) == 0 {
		return
	}
	ctx, w, feed := context.Background(), l.from.m.site.w, l.underWay[0]
	l.underWay = l.underWay[1:]
	err := errLost
	if l.up() && !w.loses() {
		err = l.to.receiver.Take(ctx, l.from.m.site.name, feed.Batch, admitAll{})
	}
	if err != nil || w.loses() || l.from.sender.Note(ctx, feed.Note) != nil {
		l.loop.Forget()
		l.level = false
	}
}

// note has the site ask what the master above has had and finished.
func (l *link) note() bool {
	if l.salt || !l.up() {
		return l.salt
	}
	query := subject.FedQuery{Secrets: []string{l.from.m.site.cluster}, Sums: map[rpc.BootID]uint64{}}
	for _, boot := range l.from.sender.Boots() {
		query.Sums[boot] = 0
	}
	rows := l.to.receiver.Receipts(query)
	return l.from.sender.Note(context.Background(), subject.FedNote{Above: above, Rows: rows}) == nil
}

// forward is Salt's protocol: the master above stores the events as its own.
func (l *link) forward(feed subject.Feed) error {
	ctx, w := context.Background(), l.from.m.site.w
	var events []subject.Event
	for _, e := range feed.Events {
		if n := eventNamed(e.Tag); n > 0 {
			events = append(events, subject.Event{Tag: e.Tag, Data: e.Data})
			w.noteForwarded(l, n)
		}
	}
	err := l.to.events.Fire(ctx, events...)
	if err == nil && w.loses() {
		err = errLost
	}
	if err == nil {
		err = l.from.sender.Note(ctx, feed.Note)
	}
	if err != nil {
		l.from.m.site.doubt()
	}
	return err
}

// admitAll implements feed.Filter.
type admitAll struct{}

func (admitAll) Event(_ context.Context, _, claimed string) (feed.Placement, error) {
	return feed.Placement{Site: "below", Bare: true, Prefixed: claimed == ""}, nil
}
func (admitAll) Job(context.Context, subject.Job) (*subject.Job, error)   { return nil, nil }
func (admitAll) Given(context.Context, subject.JID) (*subject.Job, error) { return nil, nil }
func (admitAll) Afford(subject.JID, int) bool                             { return true }
