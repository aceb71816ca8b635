package reports

import (
	"context"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// digest is the records that wait for one log. An event that yields nothing there is a void record.
type digest struct {
	log     *store.Log
	records []store.Record
	// voids has, for each boot, the place of the void record that its next such event can join.
	voids map[rpc.BootID]int
}

// add enters a record under the id of its event, and returns its place.
func (d *digest) add(r, event store.Record) int {
	r.ID, r.Skips, r.Time, r.Born = event.ID, event.Skips, event.Time, event.Born
	d.records = append(d.records, r)
	return len(d.records) - 1
}

// skip enters an event that yields nothing.
func (d *digest) skip(event store.Record) {
	last, known := d.voids[event.ID.Boot]
	if known && d.records[last].ID.N+1 == event.Span().First {
		void := &d.records[last]
		void.ID.N = event.ID.N
		void.Skips += 1 + event.Skips
		void.Time, void.Born = event.Time, event.Born
		return
	}
	if d.voids == nil {
		d.voids = map[rpc.BootID]int{}
	}
	d.voids[event.ID.Boot] = d.add(event.Voided(), event)
}

// write stores the records. Unless all is set, the void ones wait for a later record to account for them.
func (d *digest) write(ctx context.Context, all bool) error {
	d.records = store.Collapse(d.records)
	clear(d.voids)
	var due, later []store.Record
	for _, r := range d.records {
		if all || !r.Void() || len(later) >= maxVoids {
			due = append(due, r)
		} else {
			later = append(later, r)
		}
	}
	err := d.log.Import(ctx, d.log.Export(due))
	if err == nil {
		d.records = later
	}
	return err
}

// maxVoids bounds the void records that wait after a write. As a rule there is one for each master.
const maxVoids = 1000
