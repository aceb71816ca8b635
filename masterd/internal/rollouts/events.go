package rollouts

import (
	"maps"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// A driver can die after it has stored an event, and before another master has copied it. The next driver then stores
// it too. So the event's id is in the journal first, and both copies are one record.

// takeEventIDs notes the ids that earlier terms have chosen, and returns the other steps.
func (d *drive) takeEventIDs(steps []subject.Step) []subject.Step {
	for _, step := range steps {
		maps.Copy(d.eventIDs, step.Events)
	}
	return slices.DeleteFunc(steps, func(step subject.Step) bool { return step.Events != nil })
}

// fireOnce fires events whose tags come once in a rollout, whatever earlier terms have done.
func (d *drive) fireOnce(log *store.Log, events ...subject.Event) error {
	reserved := map[string]store.RecordID{}
	for _, e := range events {
		if _, known := d.eventIDs[e.Tag]; !known {
			reserved[e.Tag] = log.Reserve()
		}
	}
	if len(reserved) > 0 {
		if err := d.append(subject.Step{Events: reserved}); err != nil {
			return err
		}
		maps.Copy(d.eventIDs, reserved)
	}
	var records []store.Record
	for _, e := range events {
		records = append(records, d.Events.Records(e)...)
		last := len(records) - 1 // the parts of a large event come before it
		records[last] = log.Under(d.eventIDs[e.Tag], records[last])
	}
	return log.Append(d.ctx, records...)
}
