package masterconn

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// maxQueued bounds the broadcasts that wait for one master. Past it that master misses them, with a warning in the log.
const maxQueued = 1024

// outbox keeps one master's broadcasts in order. Link.mu guards it.
type outbox struct {
	last   chan struct{} // closed when the newest has ended
	queued int
}

// Broadcast makes one attempt to give a load to every master that is up, since they may share nothing. It returns once
// one has taken it, so a master that hangs holds nothing back. The others get it in order, until the timeout.
func (l *Link) Broadcast(ctx context.Context, timeout time.Duration, cmd string, load *value.Dict) error {
	l.joinOthers(ctx)
	up := l.recipients(cmd)
	if len(up) < 2 {
		return l.Send(ctx, timeout, cmd, load)
	}
	load = load.Copy() // the caller may go on to change it
	results := make(chan error, len(up))
	for _, m := range up {
		m.enqueue(timeout, cmd, load, results)
	}
	var problems []error
	for range up {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case err := <-results:
			if err == nil {
				return nil
			}
			problems = append(problems, err)
		}
	}
	return errors.Join(problems...)
}

// recipients returns the masters that are up. The masters of a cluster store the copies of an event as one, but would
// make a job of each copy of a return. They share their fleet key, so only one master for each key gets a return.
func (l *Link) recipients(cmd string) (up []*master) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range l.masters {
		sameFleet := func(other *master) bool {
			return bytes.Equal(other.credentials.Load().fleet.Text(), m.credentials.Load().fleet.Text())
		}
		if m.up != nil && (cmd != "_return" || !slices.ContainsFunc(up, sameFleet)) {
			up = append(up, m)
		}
	}
	return up
}

// Announce is Broadcast for an event: it tries as often as Request does, until a master has taken it.
func (l *Link) Announce(ctx context.Context, load *value.Dict) (err error) {
	timeout := max(l.config.ReturnRetryTimer, l.config.ReturnRetryTimerMax)
	for range max(l.config.ReturnRetryTries, 1) {
		if err = l.Broadcast(ctx, timeout, "_minion_event", load); err == nil || ctx.Err() != nil {
			break
		}
	}
	return err
}

// enqueue sends a load to this master alone, after those before it, and puts the outcome in results.
func (m *master) enqueue(timeout time.Duration, cmd string, load *value.Dict, results chan<- error) {
	report := func(err error) {
		if err != nil {
			err = fmt.Errorf("master %s has missed a request %s: %w", m.address, cmd, err)
			m.log.Warn(err.Error())
		}
		results <- err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.outbox.queued >= maxQueued {
		report(fmt.Errorf("%d are waiting for it already", maxQueued))
		return
	}
	ctx, cancel := context.WithTimeout(cmp.Or(m.up, context.Background()), timeout)
	previous, done := m.outbox.last, make(chan struct{})
	m.outbox.last = done
	m.outbox.queued++
	m.broadcasts.Go(func() {
		defer close(done)
		defer cancel()
		if previous != nil {
			<-previous
		}
		report(m.deliver(ctx, cmd, load))
		m.mu.Lock()
		defer m.mu.Unlock()
		m.outbox.queued--
	})
}

// joinOthers signs a command in to the masters that Connect passed over, if the daemon would hold them all.
// Most commands need one master, so this waits for the first broadcast.
func (l *Link) joinOthers(ctx context.Context) {
	l.joining.Do(func() {
		var group sync.WaitGroup
		for _, m := range l.untried {
			group.Go(func() {
				if _, err := m.signIn(ctx, nil); err != nil {
					l.log.Warn("an event will miss a master: " + err.Error())
					return
				}
				m.markUp()
			})
		}
		group.Wait()
	})
}
