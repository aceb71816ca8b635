package reactor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/reactors/internal/host"
)

// rerun names a rule and an event.
type rerun struct{ rule, event string }

func replay(ctx context.Context, r *Reactor, a struct {
	Event   string `arg:"event" doc:"The id of a stored event."`
	Rule    string `arg:"rule,keyword" default:"*" doc:"A rule's name, or a glob of them."`
	Failed  bool   `arg:"failed,keyword" doc:"Take the events for which a rule's last run failed."`
	Skipped bool   `arg:"skipped,keyword" doc:"Take those that it skipped, for their age or its rate."`
	Tag     string `arg:"tag,keyword" default:"*" doc:"With failed or skipped, a glob of the events' tags."`
	Count   int    `arg:"count,keyword" default:"50" doc:"With failed or skipped, the most to run. If there are more, none runs."`
	Test    bool   `arg:"test,keyword" doc:"Only list what would run."`
},
) (*value.List, error) {
	var chosen []rerun
	var err error
	switch {
	case a.Failed || a.Skipped:
		chosen, err = r.unfinished(ctx, a.Tag, a.Rule, func(last record) bool {
			return (a.Event == "" || a.Event == last.Event) &&
				(a.Failed && len(last.Errors) > 0 || a.Skipped && last.Skipped != "")
		})
		if len(chosen) > a.Count && !a.Test {
			err = function.Invalid("%d reactions would run again, over the count of %d, so none did: "+
				"narrow them with tag= or rule=, or raise count=", len(chosen), a.Count)
		}
	case a.Event != "":
		chosen, err = r.rulesFor(ctx, a.Event, a.Rule)
	default:
		err = function.Invalid("give an event's id from `salt-run reactor.history`, or failed=True")
	}
	if err != nil {
		return nil, err
	}
	if len(chosen) == 0 {
		host.Note(ctx, "there is nothing to run again; `salt-run reactor.history errors=True` shows what failed")
	}
	list := value.NewList()
	for _, one := range chosen {
		result := value.NewDict("rule", one.rule, "event", one.event)
		if !a.Test {
			result = r.runAgain(ctx, one, result)
		}
		if result.Has("errors") {
			function.SetRetcode(ctx, 1)
		}
		list.Append(result)
	}
	return list, nil
}

// unfinished returns what the history's last word on a rule and an event selects, oldest first.
func (r *Reactor) unfinished(ctx context.Context, tag, rule string, selects func(record) bool) ([]rerun, error) {
	var order []rerun
	selected := map[rerun]bool{}
	err := readHistory(ctx, r.conn, tag, rule, func(last record) {
		one := rerun{last.Rule, last.Event}
		_, listed := selected[one]
		if !listed && selects(last) {
			order, listed = append(order, one), true
		}
		if listed {
			selected[one] = selects(last)
		}
	})
	return slices.DeleteFunc(order, func(one rerun) bool { return !selected[one] }), err
}

// rulesFor returns those of some rules whose glob matches a stored event.
func (r *Reactor) rulesFor(ctx context.Context, id, pattern string) (chosen []rerun, _ error) {
	e, err := r.storedEvent(ctx, id)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, u := range r.order {
		if namesRule(pattern, u.name) && fnmatch.Match(u.current.Load().glob, e.Tag) {
			chosen = append(chosen, rerun{u.name, id})
		}
	}
	return chosen, nil
}

// runAgain waits for a rule's reactions to an event. It returns their record, or else named with the reason.
func (r *Reactor) runAgain(ctx context.Context, one rerun, named *value.Dict) *value.Dict {
	h, err := r.handleAgain(ctx, one)
	switch {
	case err != nil:
		named.Set("errors", value.NewList(err.Error()))
	case h == nil:
		named.Set("skipped", "the rule does not react to it, because of its when, or because an earlier rule has the same files")
	default:
		return h.record.shown()
	}
	return named
}

func (r *Reactor) handleAgain(ctx context.Context, one rerun) (*handling, error) {
	r.mu.Lock()
	rules := r.order
	r.mu.Unlock()
	i := slices.IndexFunc(rules, func(u *rule) bool { return u.name == one.rule })
	if i < 0 {
		return nil, errors.New("this master has no such rule: replay it on one that has, or add the rule here")
	}
	ended := make(chan bool, 1)
	item, err := r.hub.Find(ctx, one.event, func(done bool) { ended <- done })
	if item == nil {
		return nil, errors.Join(err, noEvent(one.event))
	}
	h := rules[i].handle(ctx, item, rpc.RandomHex(8))
	select {
	case done := <-ended:
		if done {
			return h, nil
		}
	case <-r.hub.Stopped():
	}
	return nil, errStopping
}

func noEvent(id string) error {
	return fmt.Errorf("the store has no event %s: `natron events --all --json` shows those that it has", clip(id, 100))
}

func (r *Reactor) storedEvent(ctx context.Context, id string) (subject.Event, error) {
	item, err := r.hub.Find(ctx, id, nil)
	if err != nil {
		return subject.Event{}, err
	}
	if item == nil {
		return subject.Event{}, noEvent(id)
	}
	return item.Event(ctx)
}
