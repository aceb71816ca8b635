package consumer

import (
	"cmp"
	"context"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"maps"
	"reflect"
	"slices"
	"time"
)

// progress is one master's row of the table, under its name. It is stored.
type progress struct {
	Run       rpc.BootID          `msgpack:"run"`
	End       place               `msgpack:"end"` // of the EVENTS log
	Consumers map[string]standing `msgpack:"consumers"`
}

// standing is how far one master has got for one consumer. It is stored.
type standing struct {
	Since store.Tick `msgpack:"since"` // older records are the past
	// Floor is a position in this master's log up to which nothing is left to do.
	Floor   uint64                      `msgpack:"floor"`
	Marks   map[rpc.BootID]subject.Mark `msgpack:"marks,omitempty"`
	Stopped bool                        `msgpack:"stopped,omitempty"`
}

// covers reports whether a mark shows all records between two ticks as finished.
func covers(m subject.Mark, first, last store.Tick) bool {
	i, _ := slices.BinarySearch(m.Open, first)
	return m.From <= first && last <= m.Through && (i == len(m.Open) || m.Open[i] > last)
}

// horizon is the age past which no record can be met again. Where the store has no limit, a month stands for it.
func (h *Hub) horizon() store.Tick {
	return store.TickOf(time.Now().Add(-cmp.Or(h.keep, 30*24*time.Hour) - time.Hour))
}

func (h *Hub) readOthers() {
	var others []progress
	for name, row := range h.table.All() {
		if name != h.Members.Name {
			others = append(others, row)
		}
	}
	h.others.Store(&others)
}

// load takes up what the last boot left. A floor holds only in the stream that it was taken from;
// in any other the consumer reads from the start, and its marks keep it from repeating itself.
func (h *Hub) load(ctx context.Context) error {
	row, _ := h.table.Get(h.Members.Name)
	log := h.Events.Log
	start, err := log.Start(ctx)
	if err != nil {
		return err
	}
	same := row.End.Seq <= log.End()
	if same && row.End.Seq >= start {
		records, err := log.Read(ctx, store.Everything, row.End.Seq-1)
		if err != nil {
			return err
		}
		same = len(records) > 0 && records[0].ID == row.End.ID
	}
	h.earlier = map[string]standing{}
	for name, s := range row.Consumers {
		if !same {
			s.Floor = start - 1
		}
		h.earlier[name] = s
	}
	return nil
}

// Save stores the progress of all consumers.
// The first call forgets those of the last boot that have not been added again.
func (h *Hub) Save(ctx context.Context) error {
	h.saving.Lock()
	defer h.saving.Unlock()
	h.mu.Lock()
	h.earlier = nil
	maps.DeleteFunc(h.cursors, func(_ string, c *cursor) bool { return c.forgettable() })
	h.mu.Unlock()
	row := progress{Run: h.Members.Boot, Consumers: map[string]standing{}}
	for _, c := range h.snapshot() {
		row.Consumers[c.name] = c.standing()
	}
	if reflect.DeepEqual(row.Consumers, h.saved) {
		return nil
	}
	row.End = h.tails[0].last()
	if row.End.Seq == 0 && h.Events.Log.End() > 0 { // nothing has been stored since the start
		records, err := h.Events.Log.Read(ctx, store.Everything, h.Events.Log.End()-1)
		if err != nil {
			return err
		}
		if len(records) > 0 {
			row.End = place{records[0].Seq, records[0].ID}
		}
	}
	if err := h.table.Put(ctx, h.Members.Name, row); err != nil {
		return err
	}
	h.saved = row.Consumers
	return nil
}

// forgetMasters drops the rows of masters that have been gone for longer than any of their records.
func (h *Hub) forgetMasters(ctx context.Context) {
	for name, row := range h.table.All() {
		if !h.Members.Alive(row.Run) && h.table.Written(name) < h.horizon() {
			if err := h.table.Forget(ctx, name); err != nil {
				h.log.Debug("cannot forget the progress of a master that is gone", "master", name, "error", err)
			}
			h.readOthers()
		}
	}
}
