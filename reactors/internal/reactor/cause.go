package reactor

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// chain is the reactions that led to something, oldest first.
type chain []subject.CauseStep

func parseChain(cause string) chain { return subject.ParseChain(cause) }

func (c chain) cause() string {
	text, _ := json.Marshal(c) // texts always encode
	return string(text)
}

// with adds a link. A script gets the cause in a variable, which therefore holds nothing that a minion chose freely.
func (c chain) with(e subject.Event, rule string) chain {
	tag := strings.Map(func(r rune) rune {
		if r < 128 && (r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' ||
			strings.ContainsRune("/._-@:", r)) {
			return r
		}
		return '_'
	}, clip(e.Tag, 200))
	return append(slices.Clip(c), subject.CauseStep{Event: e.ID, Tag: tag, Rule: rule})
}

func (c chain) loopError(limit int) error {
	var b strings.Builder
	for _, l := range c {
		fmt.Fprintf(&b, "\n  %s -> rule %s", l.Tag, l.Rule)
	}
	return fmt.Errorf("stopped a chain of more than %d reactions, which is likely a loop: "+
		"have one of these rules test for the job that it is meant for, "+
		"or raise reactor_max_depth%s", limit, b.String())
}

// causes remembers those of the latest jobs, in two generations of keptCauses.
type causes struct {
	mu          sync.Mutex
	now, before map[subject.JID]string
}

const keptCauses = 1024

// chainOf returns the reactions that led to an event.
func (r *Reactor) chainOf(ctx context.Context, e subject.Event) (chain, error) {
	var jid subject.JID
	if parts := strings.SplitN(e.Tag, "/", 4); len(parts) == 4 && parts[0] == "salt" &&
		(parts[1] == "job" || parts[1] == "run" || parts[1] == "wheel" || parts[1] == "state_result") {
		jid = parts[2]
	} else {
		fields, _ := wire.Split(e.Data)
		if e.Sender == "" && fields.Has(subject.CauseField) {
			return parseChain(fields.Text(subject.CauseField)), nil
		}
		sent, _ := wire.Split(fields.Get("data")) // what event.send adds when it is a job's function
		jid = sent.Text("__pub_jid")
	}
	if jid == "" {
		return nil, nil
	}
	c := &r.causes
	c.mu.Lock()
	cause, known := c.now[jid]
	if !known {
		cause, known = c.before[jid]
	}
	c.mu.Unlock()
	if known {
		return parseChain(cause), nil
	}
	job, err := subject.GetJob.Call(ctx, r.conn, jid)
	if job == nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.now == nil || len(c.now) >= keptCauses {
		c.now, c.before = map[subject.JID]string{}, c.now
	}
	c.now[jid] = job.Caller.Cause
	return parseChain(job.Caller.Cause), nil
}
