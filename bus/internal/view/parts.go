package view

import (
	"context"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// ownerTimeout is how long a large event may pause between its records, before its parts are left out.
const ownerTimeout = 10 * time.Second

// partOwner is what was last found out about a large event.
type partOwner struct {
	subject string
	shown   bool
}

// showsPart reports whether the scope has the whole of the event that a part is of.
// That event follows its parts among the records of their boot, and a site's may be there twice, under two tags.
func (v *view) showsPart(ctx context.Context, part store.Record) (bool, error) {
	if v.scope.ID() == "" {
		return true, nil
	}
	if v.parts.subject == part.Subject {
		return v.parts.shown, nil
	}
	shown, err := v.findOwner(ctx, part)
	if err == nil {
		v.parts = partOwner{part.Subject, shown}
	}
	return shown, err
}

func (v *view) findOwner(ctx context.Context, part store.Record) (shown bool, _ error) {
	for last, after := part, part.Seq; ; {
		wait := ownerTimeout - v.log.AgeOf(last).Total()
		if last.ID.FromBelow() { // its age includes its time at the site
			wait = ownerTimeout
		}
		if !subject.IsPart(last.Subject) {
			wait = 0
		}
		next, found, err := v.nextOfBoot(ctx, last, &after, wait)
		if !found {
			return false, err
		}
		if next.Subject != part.Subject {
			envelope, _ := subject.OpenEnvelope(next.Data) // what is no event owns no parts
			if envelope.Parts.Subject != part.Subject {
				return false, nil
			}
			if message, _ := v.options.Events.Message(ctx, next, v.scope); message.Parts == part.Subject {
				return true, nil
			}
		}
		last = next
	}
}

// nextOfBoot returns the next record of another's boot behind a number, which it moves on.
func (v *view) nextOfBoot(
	ctx context.Context, of store.Record, after *uint64, wait time.Duration,
) (store.Record, bool, error) {
	for deadline, end := time.Now().Add(wait), v.log.End(); *after < end || time.Now().Before(deadline); {
		records, err := v.log.Await(ctx, store.Everything, *after, time.Until(deadline))
		if len(records) == 0 {
			return store.Record{}, false, err
		}
		for _, r := range records {
			*after = r.Seq
			if r.ID.Boot == of.ID.Boot {
				return r, true, nil
			}
		}
	}
	return store.Record{}, false, nil
}
