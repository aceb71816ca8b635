package sinks

import (
	"context"
	"errors"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// python is a returner in Python. It keeps one process, which is started again if it ends.
//
// Such a returner cannot be asked what it has. So the rows that it has taken are remembered until their batch is
// through, and only a crash in between writes one twice.
type python struct {
	returner   string
	host       *pyhost.Host
	isJobCache bool
	// eventsAtOnce is event_return_queue: how many events one call may get.
	eventsAtOnce int

	unit    context.Context
	endUnit func()
	written map[string]bool
}

// pythonStore returns the kind of store for a returner that is not built in.
func pythonStore(host *pyhost.Host, returner string) kindOfStore {
	return kindOfStore{keyless: true, open: func(cfg *config.Master, option string) (destination, error) {
		p := &python{returner: returner, host: host, isJobCache: option == jobCacheOption, written: map[string]bool{}}
		queue, _ := cfg.Opts.Get("event_return_queue").(int)
		p.eventsAtOnce = max(queue, 1)
		p.unit, p.endUnit = pyhost.Begin(context.Background(), pyhost.Limits{})
		return p, nil
	}}
}

func (p *python) write(ctx context.Context, rows []row) error {
	var pending []row
	for _, r := range rows {
		if !p.written[r.key] {
			pending = append(pending, r)
		}
	}
	for len(pending) > 0 {
		n := 1
		if !p.isJobCache {
			n = min(p.eventsAtOnce, len(pending))
		}
		if err := p.store(ctx, pending[:n]); err != nil {
			return p.classify(err)
		}
		for _, r := range pending[:n] {
			p.written[r.key] = true
		}
		pending = pending[n:]
	}
	for _, r := range rows {
		delete(p.written, r.key)
	}
	return nil
}

func (p *python) store(ctx context.Context, rows []row) error {
	events, jobs := value.NewList(), value.NewList()
	for _, r := range rows {
		if r.kind == anEvent {
			events.Append(value.NewDict("data", r.data.Value(), "tag", r.tag))
		} else {
			jobs.Append(value.NewList(r.kind == aReturn, r.data.Value()))
		}
	}
	_, err := p.host.Call(pyhost.Within(ctx, p.unit), pyhost.Call{
		Name: "the returner " + p.returner, Op: "store_rows",
		Args: value.NewDict("returner", p.returner, "events", events, "jobs", jobs),
	})
	return err
}

// isOutage matches the exceptions by which libraries say that a server is out of reach.
var isOutage = lazyregexp.New(`Connect|Timeout|Operational|Interface|OSError|URLError|gaierror|Permission`)

// classify takes any other exception for one that may be the row's fault. The probe that tells stays in the store.
func (p *python) classify(err error) error {
	failure, ok := errors.AsType[*pyhost.Error](err)
	if !ok || failure.Exception == "" || isOutage().MatchString(failure.Exception) {
		return err
	}
	return rejection{error: err, signature: failure.Exception, probe: func(ctx context.Context, r row) error {
		if r.tag != probeName { // a copy of a real row would be there twice
			return err
		}
		return p.store(ctx, []row{r})
	}}
}

func (p *python) tidy(ctx context.Context) (bool, error) {
	if !p.isJobCache {
		return false, nil
	}
	name := p.returner + ".clean_old_jobs"
	if clean, _ := p.host.Resolve(pyhost.Returners, name, false); clean == nil { // it is optional
		return false, nil
	}
	_, err := p.host.Invoke(pyhost.Within(ctx, p.unit), pyhost.Invocation{Kind: pyhost.Returners, Name: name})
	return false, err
}

func (p *python) close() { p.endUnit() }

// IsBuiltIn reports whether a returner needs no Python.
func IsBuiltIn(name string) bool {
	_, found := returners()[name]
	return found
}
