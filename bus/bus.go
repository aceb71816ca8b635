// Package bus opens the NATS bus inside a master: the embedded servers, the store, and the copying of its logs from
// the other masters.
//
// Outside programs use package bus/client, which is the only supported Go API. This package serves Natron's own
// wiring and changes with it. The parts of a master know the bus through internal/busapi only.
package bus

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/bus/internal/migrate"
	"github.com/natron-salt/natron/bus/internal/repair"
	"github.com/natron-salt/natron/bus/internal/replica"
	"github.com/natron-salt/natron/bus/internal/server"
	"github.com/natron-salt/natron/bus/internal/streams"
	"github.com/natron-salt/natron/bus/internal/view"
	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// Options describe a Bus.
type Options struct {
	// Name is how this master is shown.
	Name string
	// Site is written into every event. The default is the name that the level above grants, or TopSite.
	Site string
	// OrderMasters lets admitted ids act as syndics, and Syndics are those that the config admits.
	OrderMasters bool
	Syndics      []subject.MinionID
	// Dir holds the store. With "", the streams are in memory and end with the node.
	Dir string
	// Secrets returns the bus key, followed by any other that is still honoured.
	Secrets func() []keyring.Secret

	// MaxAge and MaxBytes bound the EVENTS log. Zero is no bound.
	MaxAge   time.Duration
	MaxBytes int64
	// Changes and Audit bound the logs of those names.
	Changes, Audit store.Bounds
	// TransientReturns keeps returns in memory only, for long enough to reach who waits for them.
	TransientReturns bool

	// Listen, Peers, RoutePort and Advertise make the master part of a cluster.
	Listen    string
	Peers     []string
	RoutePort int
	Advertise string
	// StoreURL and StoreCredentials put the streams on an outside JetStream cluster.
	StoreURL         string
	StoreCredentials string
	StoreCA          string

	Log hclog.Logger
}

// Bus is an open bus.
type Bus struct {
	// Handles is for the parts, Store for a restore, and Registry for whoever observes requests.
	Handles  cluster.Handles
	Store    *store.Store
	Registry *rpc.Registry

	options Options
	servers *server.Servers
	disk    streams.Disk
	repair  *repair.Repair
	closers []func()
}

// Open starts the embedded servers, loads the tables and joins the other masters.
func Open(ctx context.Context, options Options) (*Bus, error) {
	b := &Bus{options: options, Registry: new(rpc.Registry)}
	b.Handles = cluster.Handles{
		Members: cluster.NewMembers(cluster.MemberOptions{
			Boot: rpc.NewBootID(), Name: options.Name, Listen: options.Listen, Addresses: options.Peers,
			Shared: b.shared(), TakesSyndics: options.OrderMasters, Log: options.Log,
		}),
		Secret:    func() keyring.Secret { return options.Secrets()[0] },
		Connect:   func(name string) (*rpc.Conn, error) { return b.servers.Connect(name, b.Registry) },
		ReadStore: b.readStore,
	}
	err := b.openStore(ctx)
	if err == nil {
		err = b.join(ctx)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Bus) shared() bool { return b.options.StoreURL != "" }

func (b *Bus) openStore(ctx context.Context) (err error) {
	o, members := b.options, b.Handles.Members
	health := store.NewHealth()
	files := o.Dir
	if b.shared() {
		files = ""
	}
	b.repair = repair.New(repair.Options{Dir: files, Members: members, Health: health, Log: o.Log})
	b.closers = append(b.closers, b.repair.Close)
	if err := b.repair.Check(ctx); err != nil {
		return err
	}
	b.servers, err = server.Start(server.Options{
		Boot: members.Boot, Name: o.Name, Dir: o.Dir, Secrets: o.Secrets,
		Listen: o.Listen, Peers: o.Peers, RoutePort: o.RoutePort, Advertise: o.Advertise,
		StoreURL: o.StoreURL, StoreCredentials: o.StoreCredentials, StoreCA: o.StoreCA,
		Health: health, Refuse: members.Refuse, Log: o.Log,
	})
	if err != nil {
		return err
	}
	b.closers = append(b.closers, b.servers.Close)
	b.disk = streams.Disk{NATS: b.servers.JetStream(), Dir: o.Dir, Shared: b.shared(), Health: health, Log: o.Log}
	// Each read makes a subscription, and by default that takes half a MiB.
	b.disk.NATS.Opts.SubChanLen = b.disk.LongestAnswer()
	if err := migrate.Run(ctx, b.disk, o.Name); err != nil {
		return err
	}
	b.Store, err = store.Open(ctx, store.Options{
		Boot: members.Boot, Disk: b.disk, Host: store.System(), Shared: b.shared(), Alone: b.servers.Alone,
		MaxAge: o.MaxAge, MaxBytes: o.MaxBytes, TransientReturns: o.TransientReturns, Health: health, Log: o.Log,
		Digests: map[string]store.Bounds{store.ChangesStream: o.Changes, store.AuditStream: o.Audit},
		Tables:  func(state *store.State) { cluster.OpenTables(state) },
	})
	if err != nil {
		return err
	}
	b.closers = append(b.closers, b.Store.Close)
	return nil
}

func (b *Bus) connect(name string) (*rpc.Conn, error) {
	conn, err := b.Handles.Connect(name)
	if err == nil {
		b.closers = append(b.closers, conn.Close)
	}
	return conn, err
}

// join opens the views of the store, and starts what brings records in from elsewhere.
func (b *Bus) join(ctx context.Context) error {
	o, h := b.options, &b.Handles
	liveConn, err := b.connect("events")
	if err != nil {
		return err
	}
	conn, err := b.connect("node")
	if err != nil {
		return err
	}
	if h.Processes, err = cluster.HearProcesses(conn); err != nil {
		return err
	}
	h.ID = b.Store.ID
	h.State = b.Store.State
	h.Clock = b.Store.Clock
	h.Gate = b.servers
	h.Health = health{b.Store, b.repair}
	h.Tables = cluster.OpenTables(h.State)
	h.Sites = cluster.OpenSites(cluster.SiteOptions{Site: o.Site, OrderMasters: o.OrderMasters, Syndics: o.Syndics},
		h.State, h.Tables, h.Members, conn)
	h.Events = cluster.NewEvents(b.Store, h.Sites.Own, o.Log)
	h.Events.StartLive(liveConn, h.Readers, b.servers.HasSubscriber)
	h.Changes, _ = b.Store.Named(store.ChangesStream) // openStore has asked for both
	h.Audit, _ = b.Store.Named(store.AuditStream)
	for _, l := range b.Store.Histories() {
		h.Events.ReportLosses(l, o.Name, h.Clock)
	}
	h.Budget = cluster.NewBudget(o.MaxBytes, h.Events, o.Log)
	if h.Members.Clustered() && !b.shared() { // after the readers have saved their progress
		b.closers = append(b.closers, b.handOver)
	}
	b.closers = append(b.closers, b.servers.CloseReaders)
	if err := b.servers.Admit(server.Admission{
		Readers: h.Readers, Followers: h.Followers, Sites: h.Sites, Store: b.Store, Peers: h.Members.Peers, Conn: conn,
	}); err != nil {
		return err
	}
	if h.Members.Clustered() {
		if err := b.replicate(ctx, conn); err != nil {
			return err
		}
	}
	b.Store.SaveSelf()
	b.repair.Salvage(ctx, b.Store, h.Events, conn)
	return b.startView(ctx, conn)
}

// startView keeps the streams that outside readers replay. On an outside cluster they have credentials that no master
// knows of, and the first master in reach keeps it.
func (b *Bus) startView(ctx context.Context, conn *rpc.Conn) error {
	h := &b.Handles
	views, err := view.Start(ctx, conn, view.Options{
		Disk: b.disk, Events: h.Events, Readers: h.Readers, MaxBytes: b.options.MaxBytes,
		Replayed: h.Members.Clustered(),
		Kept: func() bool {
			return !b.shared() || !slices.ContainsFunc(h.Members.Peers(), func(p cluster.Peer) bool {
				return p.Boot < h.Members.Boot
			})
		},
	})
	if err != nil {
		return err
	}
	h.AwaitView = views.Await
	return nil
}

// eraWait is how long a master whose host has restarted waits to hear the others' job serial.
// Its minions would otherwise be given one fleet key, and a moment later another.
// On an outside cluster it also needs to hear the store's age.
const eraWait = 1500 * time.Millisecond

// replicate copies the logs of each master that comes into reach. On an outside cluster there is nothing to copy.
func (b *Bus) replicate(ctx context.Context, conn *rpc.Conn) error {
	var copied *store.Store
	if !b.shared() {
		copied = b.Store
	}
	replicas, err := replica.Start(conn, copied, b.options.Log)
	if err != nil {
		return err
	}
	members := b.Handles.Members
	lacksEra := (b.shared() || !b.Store.Clock.HasEra()) && b.Store.Events.Reopened() && members.ExpectedPeers() > 0
	err = members.Join(conn, b.Store,
		cluster.PeerHooks{Joined: replicas.Follow, Left: replicas.Forget, Behind: replicas.Behind})
	for start := time.Now(); lacksEra && len(members.Peers()) == 0 && time.Since(start) < eraWait; {
		lacksEra = sleep.For(ctx, 10*time.Millisecond)
	}
	return err
}

// handOver waits until another master has all that this one has stored. That master can then carry on with its jobs.
func (b *Bus) handOver() {
	deadline := time.Now().Add(store.MemberSilence)
	for len(b.Handles.Members.Peers()) > 0 && !b.Store.Copied() && time.Now().Before(deadline) {
		time.Sleep(5 * time.Millisecond)
	}
	b.Store.State.AwaitCopy(context.Background()) // by a master that has just started, and has yet to be heard
}

// health implements cluster.Health.
type health struct {
	store *store.Store
	*repair.Repair
}

func (h health) Fault() error { return h.store.Fault() }

// Listen offers the bus on a Unix socket in sockDir to root and to the master's own user, until the bus closes.
func (b *Bus) Listen(sockDir string) error { return b.servers.Listen(sockDir) }

// The errors of Watch. After any of them, the bus has to be closed and opened anew.
var (
	ErrStoreBroken  = server.ErrStoreBroken
	ErrStoreDamaged = store.ErrHole
	ErrRewound      = store.ErrRewound
	ErrCopied       = errors.New("another master has this one's id, since the cachedir of one is a copy of the other's")
)

// Watch returns nil when ctx ends. It returns an error as soon as the store is found damaged,
// or has refused a write and has room again.
func (b *Bus) Watch(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.repair.AwaitReopen(ctx) })
	group.Go(func() error { return b.repair.Guard(ctx) })
	if b.Handles.Members.Clustered() {
		group.Go(func() error { return b.awaitTwin(ctx) })
	}
	return group.Wait()
}

func (b *Bus) awaitTwin(ctx context.Context) error {
	for !b.Handles.Members.Displaced() {
		if !sleep.For(ctx, time.Second) {
			return nil
		}
	}
	b.Store.GiveUpID()
	return ErrCopied
}

// LocalCredentials returns those with which a part dials any master, on a host that has the bus key.
func LocalCredentials(secret keyring.Secret, part subject.Part) (rpc.Credentials, error) {
	return server.LocalCredentials(secret, part)
}

// ProbeDisk returns nil if a store's folder has room for one more of its files.
func ProbeDisk(dir string) error { return repair.ProbeDisk(dir) }

// Close stores what is queued and stops the servers. Close the connections of the parts first.
func (b *Bus) Close() {
	for _, closer := range slices.Backward(b.closers) {
		closer()
	}
	b.closers = nil
}

// readStore answers subject.ReadStore.
func (b *Bus) readStore(ctx context.Context, query subject.StoreQuery) (subject.StorePage, error) {
	l, err := b.Store.Named(query.Stream)
	if err != nil {
		return subject.StorePage{}, err
	}
	if b.repair.Salvaging() {
		return subject.StorePage{}, errors.New("a stream was found damaged and is being refilled: " +
			"try again when `natron status` says that it has been")
	}
	page := subject.StorePage{Cursor: query.After, End: l.End()}
	page.Records, err = l.Read(ctx, store.Everything, query.After)
	if len(page.Records) > 0 {
		page.Cursor = page.Records[len(page.Records)-1].Seq
	}
	l.NoteSent(page.Records)
	page.Records = l.Export(page.Records)
	return page, err
}
