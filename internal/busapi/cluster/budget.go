package cluster

import (
	"cmp"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// budgetShare is the part of the EVENTS log that one sender may fill at once, and again each hour.
	budgetShare = 16
	// unboundedStore stands for the log's size where it has no bound.
	unboundedStore = 4 << 30
)

// Budget gives each sender a share of the store.
type Budget struct {
	maxBytes int64
	events   *Events
	senders  sync.Map // name to *rate.Limiter
	log      hclog.Logger
	warnings loglimit.Log
}

// NewBudget returns the budget of a store that holds maxBytes. It tells of a sender over its share in events.
func NewBudget(maxBytes int64, events *Events, log hclog.Logger) *Budget {
	return &Budget{maxBytes: maxBytes, events: events, log: log}
}

// Afford charges size bytes to a sender, and reports whether it is within its
// budget. Without one, a single minion could push all job history out of the
// store. Returns that the master asked for are not charged.
func (b *Budget) Afford(sender string, size int) bool {
	budget, ok := b.senders.Load(sender)
	if !ok {
		burst := min(cmp.Or(b.maxBytes, unboundedStore)/budgetShare, 1<<30)
		budget, _ = b.senders.LoadOrStore(sender,
			rate.NewLimiter(rate.Limit(float64(burst)/time.Hour.Seconds()), int(burst)))
	}
	if budget.(*rate.Limiter).AllowN(time.Now(), size+2*store.RecordOverhead) {
		return true
	}
	if b.warnings.Warn(b.log, "budget "+sender,
		"a sender is over its share of the store, so its events are refused: quieten it, or raise bus.max_size",
		"sender", sender, "dropped", loglimit.DroppedEvent) {
		b.events.Note(subject.NewEvent("natron/dropped", map[string]string{
			"id": sender, "reason": "over its share of the store",
		}))
	}
	return false
}

// Charge is Afford for a sender that is waiting for an acknowledgement. It gets the error instead of one.
func (b *Budget) Charge(sender string, size int) error {
	if b.Afford(sender, size) {
		return nil
	}
	return rpc.Errorf(rpc.OverShare, "%s is over its share of the master's store, so this was not stored: "+
		"send less, or raise bus.max_size", sender)
}

// ChargeEvents is Charge for all the events of one request.
func (b *Budget) ChargeEvents(sender string, events []subject.Event) error {
	size := 0
	for _, e := range events {
		size += len(e.Tag) + len(e.Data) + store.RecordOverhead
	}
	return b.Charge(sender, size)
}
