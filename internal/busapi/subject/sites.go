package subject

import (
	"cmp"
	"maps"
	"math"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// What a syndic asks the master beside it.
var (
	// Identify answers with this site's identity, after it has taken a name that is given.
	Identify = rpc.NewEndpoint[Naming, Identity]("sites.identify")
	// ReadInventory answers with the rows that differ from the given digests, waiting for some if none do.
	ReadInventory = rpc.NewEndpoint[map[string]string, InventoryChange]("inventory.roster")
	// ReadFeed answers with the next records for the level above, waiting for some if there are none.
	ReadFeed = rpc.NewEndpoint[FeedQuery, Feed]("sites.feed")
	// KeepProgress stores how far a master that speaks only Salt's protocol has been fed, and answers with that.
	// Empty marks only ask.
	KeepProgress = rpc.NewEndpoint[Progress, store.Marks]("sites.progress")
	// NoteHeld stores how far a link has fed a master.
	NoteHeld = rpc.NewEndpoint[Holding, rpc.None]("sites.held")
	// ListAbove is told a syndic's masters before any is fed.
	ListAbove = rpc.NewEndpoint[Listing, rpc.None]("sites.above")
	// Syndics is how the syndics of one site learn of one another.
	Syndics = rpc.NewTopic[SyndicBeat]("syndics")
	// AskAbove is served by a syndic: it passes a file request of Salt's protocol to the level above.
	AskAbove = rpc.NewEndpoint[FileRequest, wire.Raw]("syndic.files")
)

// What the parts of a master ask one another about the sites below.
var (
	// NoteStock records a syndic that speaks only Salt's protocol, and answers with the name of its site.
	NoteStock = rpc.NewEndpoint[StockReport, string]("sites.stock")
	// Expectations tells the job's master whom a stock syndic expects to return, and Expected answers with all such.
	Expectations = rpc.NewTopic[Expectation]("expectations")
	Expected     = rpc.NewEndpoint[JID, []MinionID]("jobs.expected")
	// SiteTree answers with the sites below, each after its parent.
	SiteTree = rpc.NewEndpoint[rpc.None, []SiteStatus]("inventory.sites")
)

// What a master asks a site. Minions are named ID@SITE in both directions.
var (
	OrderBelow    = rpc.NewDownward[Order, rpc.None]("order")
	ResolveBelow  = rpc.NewDownward[Selection, Resolution]("resolve")
	CheckBelow    = rpc.NewDownward[CheckRequest, []JobState]("check")
	AskBelow      = rpc.NewDownward[Question, map[MinionID]wire.Raw]("ask")
	ExpectedBelow = rpc.NewDownward[JID, []MinionID]("expected")
	WhyBelow      = rpc.NewDownward[MinionID, Diagnosis]("why")
	SiteTreeBelow = rpc.NewDownward[rpc.None, []SiteStatus]("sites")
)

// What a site tells the master that holds its link.
var (
	BeginFeed     = rpc.NewUpward[rpc.LinkID, FeedStart]("begin")
	SendFeed      = rpc.NewUpward[FeedBatch, rpc.None]("feed")
	SendInventory = rpc.NewUpward[InventoryChange, map[string]string]("roster") // the reply says why rows were refused
	// CheckInventory is given the RosterSum of what the syndic takes the master above to hold.
	CheckInventory = rpc.NewUpward[string, InventoryCheck]("check")
	// AskHeld answers with the last tick that the master above has of each boot of the site.
	AskHeld = rpc.NewUpward[rpc.None, map[rpc.BootID]store.Tick]("held")
)

// Identity tells a site from all others, whichever of its masters is asked. It is stored.
type Identity struct {
	// Cluster is random. Only the level above learns it; others see its Digest.
	Cluster string     `msgpack:"cluster"`
	Site    string     `msgpack:"site"`  // "" until a name is configured or granted
	Since   store.Tick `msgpack:"since"` // earlier events stay in the site
	Named   store.Tick `msgpack:"named"` // when Site was set
	// Below names each site below by the digest of its cluster. Masters are the live ones, in the order of their names.
	Below   map[string]string `msgpack:"below,omitempty"`
	Masters []rpc.BootID      `msgpack:"masters,omitempty"`
	// Split says that returns have a log of their own, under job_cache: False.
	Split bool `msgpack:"split,omitempty"`
}

// Naming is a name that the level above has granted, or "", and the identity that had asked for it.
type Naming struct {
	Granted string
	Asked   Identity
}

// Merge keeps the identity that was linked first.
// A master that is new, or has lost its store, makes one of its own before it hears the others'.
func (a Identity) Merge(b Identity) Identity {
	linked := func(i Identity) store.Tick { return cmp.Or(i.Since, math.MaxInt64) }
	if cmp.Or(cmp.Compare(linked(a), linked(b)), cmp.Compare(a.Cluster, b.Cluster)) > 0 {
		a, b = b, a
	}
	if a.Cluster == b.Cluster && cmp.Or(cmp.Compare(b.Named, a.Named), cmp.Compare(b.Site, a.Site)) > 0 {
		a.Site, a.Named = b.Site, b.Named
	}
	return a
}

// Same reports whether two identities are equal in all that is stored.
func (a Identity) Same(b Identity) bool {
	return a.Cluster == b.Cluster && a.Site == b.Site && a.Since == b.Since && a.Named == b.Named
}

// SiteGrant is what a master has granted to one syndic, whose id names it in Sites.Grants. It is stored.
type SiteGrant struct {
	Site    string `msgpack:"site"`
	Cluster string `msgpack:"cluster"` // the digest
	Key     string `msgpack:"key"`     // the public nkey of its link; "" on Salt's protocol
	// For is the digest of the accepted key that it was granted to, and Pinned the master key that the syndic trusts.
	For    string `msgpack:"for"`
	Pinned string `msgpack:"pinned"`
}

// SiteInventory is one row of what a master knows of the sites below. It is stored. The
// row under a site's name describes the site, and those under NAME/N hold its minions.
type SiteInventory struct {
	Site string `msgpack:"site"`
	// Branch is the site directly below this master through which Site is reached, and Parent the one directly above
	// Site.
	Branch  string `msgpack:"branch,omitempty"`
	Parent  string `msgpack:"parent,omitempty"`
	Cluster string `msgpack:"cluster,omitempty"`
	// Stock says that its syndic speaks only Salt's protocol, so that its minions are known only from their returns.
	Stock bool `msgpack:"stock,omitempty"`
	// Down is when the link to its parent was lost.
	Down    time.Time    `msgpack:"down,omitempty"`
	Minions []SiteMinion `msgpack:"minions,omitempty"`
	Digest  string       `msgpack:"digest,omitempty"` // of the row as the site sent it
}

// SiteMinion is a minion of a site.
type SiteMinion struct {
	ID      MinionID `msgpack:"i"`
	Address string   `msgpack:"a,omitempty"` // "" unless it is connected
	Away    string   `msgpack:"w,omitempty"` // the reason, if it has been gone too long to wait for
}

// InventoryChange brings a copy of an inventory up to date.
type InventoryChange struct {
	Link rpc.LinkID
	Rows map[string]SiteInventory
	Gone []string
}

// InventoryCheck says whether the master above holds other rows than a syndic thinks, and then which.
type InventoryCheck struct {
	Differs       bool
	SiteInventory map[string]string `msgpack:"Roster"` // digests by row
}

// SyndicBeat says that a syndic is connected to a master above by Salt's protocol.
type SyndicBeat struct {
	Above string
	ID    string // rises with the time of connecting
}

// FeedStart says where a site's records are to go on from.
type FeedStart struct {
	Standby       bool // another link of the site carries them
	Marks         store.Marks
	SiteInventory map[string]string `msgpack:"Roster"` // digests by row
}

// FeedQuery reads records for the level above.
type FeedQuery struct {
	Above   string // the master, as syndic_master has it
	Marks   store.Marks
	Returns bool // read the log of job_cache: False
	// Site is the name under which they go up a link. Without it they come as Events.
	Site string
}

// Feed is a run of a site's records.
type Feed struct {
	Source string // the key of Cursor in Marks
	Cursor store.Cursor
	Packed []byte // the records, compressed
	Events []Event
	Names  []MinionID // for each of Events that is a return, its minion as it is shown
	Behind uint64
	// Missed counts the records that left the site's store before they could go up.
	Missed uint64
}

// FeedBatch is a Feed on its way up. Numbers count from 1 after BeginFeed, for each log.
type FeedBatch struct {
	Link    rpc.LinkID
	Returns bool
	Number  uint64
	Feed    Feed
}

// Progress is a master above, and how far it has been fed.
type Progress struct {
	Above   string
	Returns bool
	Marks   store.Marks
}

// Holding is what a master above has answered to AskHeld, on a link under the name Site.
type Holding struct {
	Above, Site string
	Held        map[rpc.BootID]store.Tick
}

// Listing is the syndic_master of one syndic.
type Listing struct {
	Syndic MinionID
	Above  []string
}

// FileRequest is a command of the file server with its fields.
type FileRequest struct {
	Command Command
	Load    wire.Raw
}

// SiteDelivery is a job's part for one site directly below. It is stored with a queued job.
type SiteDelivery struct {
	Site   string `msgpack:"site"`
	Target Target `msgpack:"target"`
	// Barred are the minions whose caller has heard that they did not get the job.
	Barred []MinionID `msgpack:"barred,omitempty"`
}

// Order is a job on its way down a link.
type Order struct {
	Request JobRequest
	// By is the job's deadline as an age of the link, so that no two clocks are compared.
	By time.Duration
}

// StockReport is what a stock syndic has shown of its minions.
type StockReport struct {
	Syndic  MinionID
	Minions []MinionID
	All     bool // there are no others
}

// Expectation names minions below a stock syndic that a job has gone to.
type Expectation struct {
	JID     JID
	Minions []MinionID
}

// SiteStatus describes one site.
type SiteStatus struct {
	Name, Parent       string // Parent is "" for a site directly below
	Stock              bool
	Awaited            bool   // it has no link yet, and may be about to make one
	Trouble            string // why it cannot be reached
	Minions, Connected int
	Backlog            uint64
}

// Advance moves the marks past a feed.
func (feed Feed) Advance(m *store.Marks) {
	m.Cursors = maps.Collect(maps.All(m.Cursors))
	m.Newest = maps.Collect(maps.All(m.Newest))
	m.Place(feed.Source, feed.Cursor)
	for _, e := range feed.Events {
		id := store.ParseRecordID(e.ID)
		m.Newest[id.Boot] = max(m.Newest[id.Boot], id.Tick)
	}
}
