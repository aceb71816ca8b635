package estate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// breakEachPromise does to a sound estate what each promise rules out, and wants the checker to name that promise, and not before.
func (e *estate) breakEachPromise(t *testing.T) {
	ctx, a, b := t.Context(), e.top.masters[0], e.top.masters[1]
	send := func(to target, token string) { harness.Check(t, publish(ctx, a, to, token)) }
	steps := []struct {
		promises []error
		do       func()
	}{
		{[]error{errRunTwice}, func() {
			to := only("native", e.ams)
			token := e.history.ask(e.top, to)
			send(to, token)
			send(to, token)
		}},
		{[]error{errRunDenied}, func() {
			to := only("sim0", e.top)
			token := e.history.ask(e.top, to)
			e.history.with(func() { e.history.denied[run{token, e.top.ticker.place}] = "the test" })
			send(to, token)
		}},
		{[]error{errWrongMinion}, func() { send(only("sim0", e.ams), e.history.ask(e.top, only("sim0", e.eu))) }},
		{[]error{errRevokedKey}, func() {
			for m := range e.history.deleted {
				keys := subject.KeyList{subject.FolderAccepted: {m.ID: m.Key.Public.PEM}}
				_, err := ask(ctx, m.site.masters[0], subject.ChangeKeys, subject.KeyChange{Action: subject.EnterKey, Keys: keys})
				harness.Check(t, err)
			}
		}},
		{[]error{errReactor}, func() { removeAll(t, a.Path("reactions/tick*"), b.Path("reactions/tick*")) }},
		{[]error{errSink}, func() { removeAll(t, a.Path("sink.json"), b.Path("sink.json")) }},
		{[]error{errReader}, func() {
			a.Run("natron", "reader", "remove", "checker").Want(0)
			e.awaitTick(e.top, true)
		}},
		{[]error{errViewsDiffer}, func() {
			e.top.routes.Of(a, (*harness.Proxy).Cut)
			a.Run("salt-run", "event.send", "one/side").Want(0)
		}},
		{[]error{errLostReturn, errLostEvent}, func() {
			b.Kill()
			removeAll(t, b.Path("cache/*"))
			e.eu.wan.Each((*harness.Proxy).Cut)
			e.ams.wan.Each((*harness.Proxy).Cut)
			b.Start()
		}},
	}
	for done, step := range steps {
		step.do()
		// The views differ for a moment while a step's records travel.
		harness.Await(t, fmt.Sprint("the checker to say ", step.promises, ", and nothing of later steps"), func() error {
			_, said := e.check()
			for i, later := range steps[done:] {
				for _, promise := range later.promises {
					if errors.Is(said, promise) != (i == 0) {
						return fmt.Errorf("it says: %w", said)
					}
				}
			}
			return nil
		})
	}
}

func removeAll(t testing.TB, patterns ...string) {
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			harness.Check(t, os.RemoveAll(path))
		}
	}
}
