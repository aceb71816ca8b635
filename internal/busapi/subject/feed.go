package subject

import (
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// What a syndic asks the master beside it about the records that go up.
var (
	// ReadFeed answers with the next records for the level above, waiting for some if there are none.
	ReadFeed = rpc.NewEndpoint[FeedQuery, Feed]("sites.feed")
	// ListBoots answers with the boots of which the site has had records.
	ListBoots = rpc.NewEndpoint[rpc.None, []rpc.BootID]("sites.boots")
	// NoteFed stores how far a master above has been fed.
	NoteFed = rpc.NewEndpoint[FedNote, rpc.None]("sites.fed")
	// ListAbove is told a syndic's masters before any is fed.
	ListAbove = rpc.NewEndpoint[Listing, rpc.None]("sites.above")
	// RefusalsAbove is served by a syndic. It answers with a warning for each master above that turns it away.
	RefusalsAbove = rpc.NewEndpoint[rpc.None, []string]("syndic.refusals")
)

// What a site tells the master that holds its link about them.
var (
	// AskPosition is given the site's Identity.Secrets.
	AskPosition = rpc.NewUpward[[]string, UpperPosition]("position")
	// SendFeed fails with rpc.OverShare when the site has to wait.
	SendFeed = rpc.NewUpward[FeedBatch, rpc.None]("feed")
	// AskFed answers with the rows of those boots whose Sum differs.
	AskFed = rpc.NewUpward[FedQuery, map[rpc.BootID]Fed]("fed")
)

// UpperPosition says which of a site's records a master has, by the site's own ids.
type UpperPosition struct {
	Have store.Position
	// Keeps is the age at which records expire there. Zero is never.
	Keeps time.Duration
}

// FeedQuery reads records for the level above.
type FeedQuery struct {
	Above   string // the master, as syndic_master has it
	Query   store.Query
	Returns bool // read the log of job_cache: False
	// Link is set for records that go up a link. Without it they come as Events.
	Link *FeedLink
}

// FeedLink describes the link of a FeedQuery.
type FeedLink struct {
	// Site and Secrets are those under which the master above was asked for its position.
	Site    string
	Secrets []string
	Keeps   time.Duration
	// Urgent leaves out all but the returns of jobs from above. They overtake the rest while the site is held back.
	Urgent bool
}

// Feed is a run of a site's records.
type Feed struct {
	Hint   store.Hint
	Behind uint64
	// Batch is for a link, and Last is the id of its last record.
	Batch FeedBatch
	Last  store.RecordID
	// Events are for Salt's protocol. Names has, for each that is a return, its minion as it is shown.
	Events []Event
	Names  []MinionID
	// Note is to be given to NoteFed once the master above has taken the rest.
	Note FedNote
}

// FeedBatch is records on their way up a link.
type FeedBatch struct {
	Link   rpc.LinkID
	Secret string
	// After is the last record of the batch before, if any. Without it this one is refused, so that none overtakes.
	After  store.RecordID
	Urgent bool
	Packed []byte // the records, compressed
	// Receipts go with records that the master above has had before.
	Receipts map[rpc.BootID]Done
	// Missed counts the records that left the site's store before they could go up.
	Missed uint64
}

// Empty reports whether there is nothing to send.
func (b FeedBatch) Empty() bool { return len(b.Packed) == 0 && b.Missed == 0 }

// FedQuery asks what a master has, and has finished, of a site's records.
type FedQuery struct {
	Secrets []string
	Sums    map[rpc.BootID]uint64
}

// FedNote adds to what the site knows of a master above.
type FedNote struct {
	Above  string
	Rows   map[rpc.BootID]Fed
	Missed uint64
}

// Listing is the syndic_master of one syndic.
type Listing struct {
	Syndic MinionID
	Above  []string
}
