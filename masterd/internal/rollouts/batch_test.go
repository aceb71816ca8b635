package rollouts

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

func TestABatchHaltsOnceAllItsMinionsAtWorkHaveBeenOutOfReachForFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &drive{jid: "7"}
		opening := request{
			Batch:  &subject.Batch{Options: subject.BatchOptions{Size: "2"}},
			Groups: [][]subject.MinionID{{"a", "b", "c"}},
		}
		b := &batchRun{drive: d, progress: replay(journal{request: opening})}
		b.watch = &watch{drive: d, atWork: map[subject.MinionID]*worker{}}
		b.watch.add(b.start(b.room(0)), time.Now())
		b.watch.crowded.Store(b.crowded())

		for _, step := range []struct {
			outOfReach   string
			lasts        time.Duration
			waits, halts bool
		}{
			{"a", time.Hour, false, false},
			{"ab", 5*time.Minute - time.Second, true, false},
			{"a", time.Second, false, false},
			{"ab", 5*time.Minute - time.Second, true, false},
			{"ab", time.Second, true, true},
		} {
			var states []subject.JobState
			for _, id := range b.activeMinions() {
				unseen := strings.Contains(step.outOfReach, id)
				states = append(states, subject.JobState{Minion: id, OutOfSight: unseen, Reason: "site ams unreachable"})
			}
			b.watch.keepPlaces(states)
			time.Sleep(step.lasts)
			halt := b.reviewSight()
			if waits := b.blocked.Load() != nil; waits != step.waits || (halt != nil) != step.halts {
				t.Fatalf("%+v: it waits: %v; its halt: %v", step, waits, halt)
			}
			if halt != nil && (halt.Reason != "unreachable" || !strings.Contains(halt.Text, "b: site ams unreachable")) {
				t.Errorf("the halt is %+v", halt)
			}
		}
	})
}
