package bus

import (
	"cmp"
	"time"

	"golang.org/x/time/rate"

	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	// RecordOverhead is about what the store adds to a record's data.
	RecordOverhead = 256
	// budgetShare is the part of the EVENTS log that one sender may fill at once, and again each hour.
	budgetShare = 16
	// unboundedStore stands for the log's size where it has no bound.
	unboundedStore = 4 << 30
)

// Afford charges size bytes to a sender, and reports whether it is within its
// budget. Without one, a single minion could push all job history out of the
// store. Returns that the master asked for are not charged.
func (n *Node) Afford(sender string, size int) bool {
	budget, ok := n.budgets.Load(sender)
	if !ok {
		burst := min(cmp.Or(n.options.MaxBytes, unboundedStore)/budgetShare, 1<<30)
		budget, _ = n.budgets.LoadOrStore(sender, rate.NewLimiter(rate.Limit(float64(burst)/time.Hour.Seconds()), int(burst)))
	}
	if budget.(*rate.Limiter).AllowN(time.Now(), size+RecordOverhead) {
		return true
	}
	if n.warnings.Warn(n.log, "budget "+sender, "a sender is over its share of the store, so its events are dropped: quieten it, or raise bus.max_size", "sender", sender, "dropped", loglimit.DroppedEvent) {
		n.Note(NewEvent("natron/dropped", map[string]string{"id": sender, "reason": "over its share of the store"}))
	}
	return false
}
