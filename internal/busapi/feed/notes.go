package feed

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// settling returns the note that some records are never to be sent to a master again.
func settling(above string, ids store.Position, missed uint64) subject.FedNote {
	note := subject.FedNote{Above: above, Rows: map[rpc.BootID]subject.Fed{}, Missed: missed}
	for boot, spans := range ids {
		note.Rows[boot] = subject.Fed{Settled: spans}
	}
	return note
}

// Note answers subject.NoteFed.
func (s *Sender) Note(ctx context.Context, note subject.FedNote) error {
	if note.Missed > 0 {
		s.Events.Missed("the master above at "+note.Above, s.Master, note.Missed,
			"records left this site's store before they could go up; raise keep_jobs_seconds or bus.max_size")
	}
	var records []store.Record
	for _, boot := range slices.Sorted(maps.Keys(note.Rows)) {
		row := note.Rows[boot]
		row.Above, row.Boot = note.Above, boot
		records = append(records, s.Fed.Record(subject.FedName(note.Above, boot), row.Merge(subject.Fed{})))
	}
	if len(records) == 0 {
		return nil
	}
	return s.State.Append(ctx, records...)
}

// List answers subject.ListAbove. It gives a start to each master that no syndic has listed.
// One that replaces others may be one of them under another address, and one that is new altogether may have copied
// from any. So it counts as having what all of those have had.
func (s *Sender) List(ctx context.Context, listing subject.Listing) error {
	old, _ := s.Listed.Get(listing.Syndic)
	if slices.Equal(old, listing.Above) {
		return nil
	}
	var known []string
	for _, above := range s.Listed.All() {
		known = append(known, above...)
	}
	fed, boots := map[string]bool{}, map[rpc.BootID]bool{}
	for _, row := range s.Fed.All() {
		fed[row.Above], boots[row.Boot] = true, true
	}
	for _, above := range without(listing.Above, known) {
		sources := without(old, listing.Above)
		if len(sources) == 0 && !fed[above] { // one that is back in the list goes on where it was
			sources = known
		}
		note := subject.FedNote{Above: above, Rows: map[rpc.BootID]subject.Fed{}}
		for boot := range boots {
			if row := s.fedToAll(sources, boot); len(row.Linked)+len(row.Settled) > 0 {
				note.Rows[boot] = row
			}
		}
		if err := s.Note(ctx, note); err != nil {
			return err
		}
	}
	return s.Listed.Put(ctx, listing.Syndic, listing.Above)
}

// fedToAll returns how far a boot has gone to the slowest of some masters.
func (s *Sender) fedToAll(masters []string, boot rpc.BootID) (least subject.Fed) {
	for i, above := range masters {
		row := s.row(above, boot)
		row.Linked = row.Linked.Union(row.Settled)
		if i > 0 {
			row.Linked = row.Linked.Shared(least.Linked)
			row.Settled = row.Settled.Shared(least.Settled)
			row.Receipt = row.Receipt.Merge(least.Receipt)
		}
		least = row
	}
	return least
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(one string) bool { return slices.Contains(some, one) })
}

// Forget drops the notes about boots that the site no longer remembers. keep is the age to which it holds records.
func (s *Sender) Forget(ctx context.Context, keep time.Duration) error {
	return cluster.ForgetBoots(ctx, s.Events, s.Fed, keep, func(_ string, row subject.Fed) rpc.BootID {
		return row.Boot
	})
}
