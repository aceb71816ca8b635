package syndic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/masterconn"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	beatInterval = 500 * time.Millisecond
	// checkInterval lies between two comparisons of the inventory with its copy above.
	checkInterval = 2 * time.Second
)

// overBus keeps a link up, until the master above no longer grants one.
func (u *upper) overBus(ctx context.Context, local *rpc.Conn, first wire.SiteReply) error {
	var grant atomic.Pointer[wire.SiteReply]
	grant.Store(&first)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for sleep.For(ctx, askInterval) {
			switch renewed, err := u.ask(ctx, local); {
			case errors.Is(err, errRefused), errors.As(err, new(*masterconn.PendingError)),
				errors.As(err, new(*masterconn.RejectedError)):
				return err
			case err != nil:
				u.warn(ctx, err)
			case renewed.Port == "":
				return errors.New(
					"the master above no longer offers a link, so the syndic falls back on Salt's protocol")
			default:
				grant.Store(&renewed)
			}
		}
		return nil
	})
	group.Go(func() error {
		for ; ctx.Err() == nil; sleep.For(ctx, retry) {
			if err := u.holdLink(ctx, local, &grant); err != nil {
				u.warn(ctx, fmt.Errorf("the link is down, and this site's records wait in its store: %w", err))
			}
		}
		return nil
	})
	return group.Wait()
}

// busLink is one connection to the bus above.
type busLink struct {
	*upper
	local    *rpc.Conn
	up       *rpc.Uplink
	site     string
	backlogs [2]atomic.Uint64 // of each log
	stored   chan struct{}    // a batch has been acknowledged
}

func (u *upper) holdLink(ctx context.Context, local *rpc.Conn, latest *atomic.Pointer[wire.SiteReply]) error {
	grant := *latest.Load()
	host, _, err := net.SplitHostPort(u.address)
	if err != nil {
		host = strings.Trim(u.address, "[]")
	}
	up, err := rpc.DialUp(net.JoinHostPort(cmp.Or(grant.Host, host), grant.Port), grant.Authority, grant.Site, u.key,
		u.log)
	if err != nil {
		return err
	}
	defer up.Close()
	l := &busLink{upper: u, local: local, up: up, site: grant.Site, stored: make(chan struct{}, 1)}
	if err := l.serve(); err != nil {
		return err
	}
	u.log.Info("linked to the master above", "master", u.address, "site", grant.Site)
	u.reachable.Store(true)
	defer u.reachable.Store(false)
	ctx, cancel := context.WithCancel(ctx)
	var work sync.WaitGroup
	defer func() {
		cancel()
		work.Wait()
	}()
	err = up.Beat(0, false)
	work.Go(func() { l.noteFed(ctx) })
	work.Go(func() {
		for ; ctx.Err() == nil; sleep.For(ctx, retry) {
			if err := l.carry(ctx); err != nil {
				u.warn(ctx, fmt.Errorf("this site's records are held up: %w", err))
			}
		}
	})
	for err == nil {
		select {
		case <-up.Done():
			return errors.New("the connection closed")
		case <-time.After(beatInterval):
		case <-ctx.Done():
		}
		// A master that is frozen must not look reachable.
		probe, stop := context.WithTimeout(ctx, rpc.LinkSilence)
		_, silent := subject.FleetEpoch.CallNode(probe, local, local.Home(), rpc.None{})
		stop()
		now := latest.Load()
		if silent != nil || now.Site != grant.Site || now.Authority != grant.Authority {
			return errors.Join(silent, up.Beat(0, true))
		}
		err = up.Beat(l.backlogs[0].Load()+l.backlogs[1].Load(), false)
	}
	return err
}

// pass serves a request from above by asking this site's master.
func pass[Q, R any](l *busLink, from rpc.Downward[Q, R], to rpc.Endpoint[Q, R]) error {
	return from.Serve(l.up, 256, func(ctx context.Context, request Q) (R, error) {
		return to.CallNode(ctx, l.local, l.local.Home(), request)
	})
}

func (l *busLink) serve() error {
	return errors.Join(
		subject.OrderBelow.Serve(l.up, 256, l.order),
		pass(l, subject.ResolveBelow, subject.Resolve), pass(l, subject.CheckBelow, subject.Check),
		pass(l, subject.AskBelow, subject.Ask),
		pass(l, subject.ExpectedBelow, subject.Expected), pass(l, subject.WhyBelow, subject.Why),
		pass(l, subject.SiteTreeBelow, subject.SiteTree), pass(l, subject.MaskBelow, subject.Mask),
		pass(l, subject.RunBelow, subject.RunFromAbove),
	)
}

func (l *busLink) order(ctx context.Context, order subject.Order) (rpc.None, error) {
	request := order.Request
	left := order.By - l.up.Age()
	if left <= 0 {
		return rpc.None{}, errors.New("it arrived after its deadline, and was not run")
	}
	request.Above, request.Timeout = true, left
	if request.QueueFor > 0 {
		request.QueueFor, request.Timeout = left, 0
	}
	// The master drops a request that it gets to after the deadline.
	ctx, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	_, err := subject.Publish.CallNode(ctx, l.local, l.local.Home(), request)
	if err != nil && rpc.CodeOf(err) == "" {
		err = rpc.Errorf(rpc.UnknownOutcome, "its master did not answer: %v", err)
	}
	return rpc.None{}, err
}

// carry sends the inventory and the records up, unless another link of the site does.
func (l *busLink) carry(ctx context.Context) error {
	begin, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	start, err := subject.BeginFeed.Start(begin, l.up, l.up.ID)()
	if errors.Is(err, rpc.ErrNoService) || start.Standby {
		return nil
	}
	identity, failed := subject.Identify.Call(ctx, l.local, subject.Naming{})
	if err = errors.Join(err, failed); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return l.sendInventory(ctx, start.SiteInventory) })
	group.Go(func() error { return l.sendLog(ctx, identity, false) })
	if identity.Split {
		group.Go(func() error { return l.sendLog(ctx, identity, true) })
	}
	return group.Wait()
}

func (l *busLink) sendInventory(ctx context.Context, digests map[string]string) error {
	known := maps.Collect(maps.All(digests))
	for checked := time.Now(); ; {
		// A row that an earlier link gave to another master may reach this one at any time, and replace a truer one.
		if time.Since(checked) >= checkInterval {
			check, err := subject.CheckInventory.Start(ctx, l.up, subject.InventorySum(known))()
			if err != nil {
				return err
			}
			checked = time.Now()
			if check.Differs {
				known = maps.Collect(maps.All(check.SiteInventory))
			}
		}
		change, err := subject.ReadInventory.Call(ctx, l.local, known)
		if err != nil {
			return err
		}
		change.Link = l.up.ID
		if len(change.Rows)+len(change.Gone) == 0 {
			continue
		}
		refusals, err := subject.SendInventory.Start(ctx, l.up, change)()
		if err != nil {
			return err
		}
		for _, key := range change.Gone {
			delete(known, key)
		}
		for key, row := range change.Rows {
			known[key] = row.Digest
		}
		for key, why := range refusals {
			delete(known, key)
			l.warn(ctx, errors.New("the master above refuses a site: "+why))
		}
		if len(refusals) > 0 {
			sleep.For(ctx, askInterval)
		}
		sleep.For(ctx, 100*time.Millisecond) // so that a wave of minions goes up in few changes
	}
}
