package feed

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// A site keeps a receipt of what the consumers above have finished, and hands it back with the records that are asked
// for again. Two entries also speak for the levels further up, so a receipt outlives the loss of them all.
const (
	// allLevels has what every consumer has finished, at the receipt's level and above it.
	allLevels = "*"
	// higherLevels is the same for the levels above it alone. A master keeps it in Done when it is handed back.
	higherLevels = "^"
)

// Boots answers subject.ListBoots.
func (s *Sender) Boots() []rpc.BootID {
	return store.Union(s.Events.Log.Position(), s.Events.Returns.Position()).Boots()
}

// Receipts answers subject.AskFed.
func (rc *Receiver) Receipts(query subject.FedQuery) map[rpc.BootID]subject.Fed {
	rows := map[rpc.BootID]subject.Fed{}
	for boot, spans := range rc.held(query.Secrets) {
		sum, asked := query.Sums[boot]
		if !asked { // sites that share a bus key share a prefix
			continue
		}
		row := subject.Fed{Linked: spans}
		for _, secret := range query.Secrets[:min(len(query.Secrets), maxSecrets)] {
			row.Receipt = row.Receipt.Merge(rc.receipt(secret, boot))
		}
		if row.Sum() != sum {
			rows[boot] = row
		}
	}
	return rows
}

// receipt returns what has been finished of a site's boot.
func (rc *Receiver) receipt(secret string, boot rpc.BootID) subject.Done {
	lifted := rpc.BootID(prefixOf(secret, false)) + boot
	durable, _ := rc.Done.Get(string(lifted))
	transient, _ := rc.Done.Get(prefixOf(secret, true) + string(boot))
	done, byAll := durable.Merge(transient), rc.Events.Log.Spans(lifted)
	for _, masters := range rc.Listed.All() {
		for _, above := range masters {
			byAll = byAll.Shared(rc.row(above, lifted).Receipt[allLevels])
			done[higherLevels] = byAll
		}
	}
	for _, name := range rc.consumers() {
		byAll = byAll.Shared(done[name])
	}
	done[allLevels] = byAll
	return done
}

// consumers returns the names of those that any master of this level has.
func (rc *Receiver) consumers() (names []string) {
	for _, row := range rc.Consumers.All() {
		names = slices.AppendSeq(names, maps.Keys(row.Named))
	}
	return names
}

// receiptsFor returns the receipts that go with some records. Most records go up for the first time, and need none.
func (s *Sender) receiptsFor(above string, ids store.Position) map[rpc.BootID]subject.Done {
	receipts := map[rpc.BootID]subject.Done{}
	for boot, spans := range ids {
		row := s.row(above, boot)
		done, _ := s.Done.Get(string(boot))
		handedBack := done[higherLevels].Shared(spans)
		if len(handedBack) > 0 || len(row.Linked.Shared(spans)) > 0 {
			receipts[boot] = row.Receipt.Merge(subject.Done{allLevels: handedBack})
		}
	}
	return receipts
}

// restoreReceipts goes ahead of records that this level has had before and lost, so that they start no second reaction.
// A receipt counts only for the records that come with it, and for consumers that this level has.
func (rc *Receiver) restoreReceipts(ctx context.Context, batch subject.FeedBatch, records []store.Record) error {
	if len(batch.Receipts) == 0 {
		return nil
	}
	finished := map[string]store.Position{higherLevels: {}} // by consumer
	for _, name := range rc.consumers() {
		finished[name] = store.Position{}
	}
	rows := map[rpc.BootID]subject.Done{} // by the site's own boots
	for _, r := range records {
		_, rest, _ := strings.Cut(string(r.ID.Boot), "/")
		r.ID.Boot = rpc.BootID(rest)
		receipt := batch.Receipts[r.ID.Boot]
		for name, ids := range finished {
			if receipt[name].Has(r.ID.N) || receipt[allLevels].Has(r.ID.N) {
				ids.Add(r)
				if rows[r.ID.Boot] == nil {
					rows[r.ID.Boot] = subject.Done{}
				}
				rows[r.ID.Boot][name] = ids[r.ID.Boot]
			}
		}
	}
	var puts []store.Record
	for _, boot := range slices.Sorted(maps.Keys(rows)) {
		for _, l := range rc.Events.Logs() {
			puts = append(puts, rc.Done.Record(prefixOf(batch.Secret, l != rc.Events.Log)+string(boot), rows[boot]))
		}
	}
	if len(puts) == 0 {
		return nil
	}
	defer rc.State.Barrier()
	return rc.State.Append(ctx, puts...)
}
