package simulation

import (
	"context"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// A snapshot of memory is played by a second start under the same boot, on the disk as it was before the first.
func TestAMasterThatGoesBackToASnapshotOfItsMemoryTellsWhatOthersLack(t *testing.T) {
	for _, masters := range []int{1, 2} {
		for _, early := range []int{2, 9} { // fewer events than it has lost, and more
			t.Run(fmt.Sprint(masters, " masters, ", early, " events"), func(t *testing.T) {
				ctx := context.Background()
				w := &world{random: rand.New(rand.NewPCG(1, 0)), trace: fnv.New64(), events: []*event{nil}, calm: true}
				top := w.addSite("top", nil, 1)
				s := w.addSite("ams", top, masters)
				m, snapshot := s.masters[0], newDisk(0)
				fire := func(events int) (last int) {
					for range events {
						w.events = append(w.events, &event{site: s})
						last = len(w.events) - 1
						w.must(m.events.Fire(ctx, subject.Event{Tag: fmt.Sprint("e/", last), Data: []byte{0x80}}))
					}
					return last
				}
				rest := func() {
					s.disturbed = true
					for range 20 {
						w.round()
					}
				}
				for _, each := range append(top.masters, s.masters...) {
					each.start()
				}
				w.must(m.notes.Put(ctx, "before", 1))
				fire(5)
				rest()

				boot := m.boot
				m.crash()
				m.disk = snapshot
				rest()
				m.startAs(boot)
				m.store.State.OnReuse(func() {})
				m.events.ReportLosses(m.events.Log, m.name, m.store.Clock)
				w.must(m.notes.Put(ctx, "after", 2))
				fire(early)
				era := m.store.Clock.Serial().Era
				rest()
				later := fire(1)
				rest()

				losses, _ := m.events.Losses(ctx)
				if len(losses) != 1 || !strings.Contains(losses[0], "snapshot of its memory") {
					t.Errorf("it tells %q", losses)
				}
				if top.masters[0].disk.events()[later] != 1 || m.store.Clock.Serial().Era == era {
					t.Error("it goes on with ids or serials that it has given before")
				}
				for _, each := range s.masters {
					before, _ := each.notes.Get("before")
					after, _ := each.notes.Get("after")
					if after != 2 || masters > 1 && before != 1 {
						t.Errorf("the STATE of %s has %d and %d", each.name, before, after)
					}
				}
			})
		}
	}
}
