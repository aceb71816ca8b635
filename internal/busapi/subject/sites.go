package subject

import (
	"cmp"
	"maps"
	"math"
	"slices"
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
	// YieldJob has a master take no order for a job for a while, and answers with the last records that it has written.
	YieldJob = rpc.NewEndpoint[JID, store.Position]("jobs.yield")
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
	MaskBelow     = rpc.NewDownward[NamedStates, NamedStates]("mask")
	SiteTreeBelow = rpc.NewDownward[rpc.None, []SiteStatus]("sites")
)

// What a site tells the master that holds its link.
var (
	BeginFeed     = rpc.NewUpward[rpc.LinkID, FeedStart]("begin")
	SendInventory = rpc.NewUpward[InventoryChange, map[string]string]("roster") // the reply says why rows were refused
	// CheckInventory is given the RosterSum of what the syndic takes the master above to hold.
	CheckInventory = rpc.NewUpward[string, InventoryCheck]("check")
)

// Identity tells a site from all others, whichever of its masters is asked. It is stored.
type Identity struct {
	// Cluster is random. Only the level above learns it; others see its Digest.
	Cluster string     `msgpack:"cluster"`
	Site    string     `msgpack:"site"`  // "" until a name is configured or granted
	Since   store.Tick `msgpack:"since"` // of its first link
	Named   store.Tick `msgpack:"named"` // when Site was set
	// Before has the records from before that link, which stay in the site.
	Before store.Position `msgpack:"before,omitempty"`
	// Secret proves the site's right to the ids of its records above. It outlives every cachedir of the site.
	Secret string `msgpack:"secret"`
	// Former has the secrets of the sites that it was joined from, under which the level above may hold records.
	Former []string `msgpack:"former,omitempty"`
	// Below names each site below by the digest of its cluster. Masters are the live ones, in the order of their names.
	Below   map[string]string `msgpack:"below,omitempty"`
	Masters []rpc.BootID      `msgpack:"masters,omitempty"`
	// Split says that returns have a log of their own, under job_cache: False.
	Split bool `msgpack:"split,omitempty"`
}

// maxFormer bounds Identity.Former.
const maxFormer = 32

// Secrets returns the secret, and then the former ones.
func (a Identity) Secrets() []string { return append([]string{a.Secret}, a.Former...) }

// Merge keeps the identity that was linked first.
// A master that is new, or has lost its store, makes one of its own before it hears the others'.
func (a Identity) Merge(b Identity) Identity {
	linked := func(i Identity) store.Tick { return cmp.Or(i.Since, math.MaxInt64) }
	if cmp.Or(cmp.Compare(linked(a), linked(b)), cmp.Compare(a.Cluster, b.Cluster),
		cmp.Compare(a.Secret, b.Secret)) > 0 {
		a, b = b, a
	}
	a.Secret = cmp.Or(a.Secret, b.Secret)
	former := slices.Concat(a.Former, b.Former)
	if b.Since != 0 && b.Secret != "" {
		former = append(former, b.Secret)
	}
	if a.Cluster == b.Cluster && a.Since == b.Since {
		a.Before = store.Union(a.Before, b.Before)
	}
	if a.Cluster == b.Cluster && cmp.Or(cmp.Compare(b.Named, a.Named), cmp.Compare(b.Site, a.Site)) > 0 {
		a.Site, a.Named = b.Site, b.Named
	}
	slices.Sort(former)
	former = slices.DeleteFunc(slices.Compact(former), func(secret string) bool { return secret == a.Secret })
	a.Former = former[:min(len(former), maxFormer)]
	return a
}

// Same reports whether two identities are equal in all that is stored.
func (a Identity) Same(b Identity) bool {
	return a.Cluster == b.Cluster && a.Site == b.Site && a.Since == b.Since && a.Named == b.Named &&
		slices.Equal(a.Secrets(), b.Secrets()) && maps.EqualFunc(a.Before, b.Before, slices.Equal)
}

// FeedStart says whether a link is to carry the site's records and inventory.
type FeedStart struct {
	Standby       bool              // another link of the site does
	SiteInventory map[string]string // digests by row
}

// Naming is a name that the level above has granted, or "", and the identity that had asked for it.
type Naming struct {
	Granted string
	Asked   Identity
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

// SyndicState is the stored decision on whether an id may act as a syndic.
type SyndicState string

// The states, as users see them.
const (
	SyndicAdmitted SyndicState = "admitted"
	// SyndicWaiting has asked, and nobody has decided.
	SyndicWaiting SyndicState = "waiting"
	SyndicRemoved SyndicState = "removed"
)

// Syndic describes an id that is, was or wants to be a syndic.
type Syndic struct {
	ID        MinionID
	Admission SyndicState
	// Configured says that bus.sites admits it.
	Configured bool
	Site       string // once it has linked
}

// The subjects by which an operator decides on syndics.
var (
	ListSyndics  = rpc.NewEndpoint[rpc.None, []Syndic]("sites.syndics")
	DecideSyndic = rpc.NewEndpoint[Syndic, rpc.None]("sites.decide")
)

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
	Version string   `msgpack:"v,omitempty"`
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
	SiteInventory map[string]string // digests by row
}

// SyndicBeat says that a syndic is connected to a master above by Salt's protocol.
type SyndicBeat struct {
	Above string
	ID    string // rises with the time of connecting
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
