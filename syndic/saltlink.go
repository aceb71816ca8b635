package syndic

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/masterconn"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// jobQueue bounds the jobs from above that wait for this site's master. Further ones are dropped and logged.
	jobQueue = 1024
)

// saltLink does what Salt's own syndic does, with the site's store behind it.
type saltLink struct {
	*upper
	local     *rpc.Conn
	jobs      chan *value.Dict
	connected chan struct{}
	self      subject.SyndicBeat

	forwarding sync.Mutex // held from sending a batch until it is noted

	mu     sync.Mutex
	others map[subject.SyndicBeat]time.Time // the site's other syndics with this master above, and when they were heard
}

// overSalt serves a master that grants no link, until it does.
func (u *upper) overSalt(ctx context.Context, shared *rpc.Conn) error {
	local, err := rpc.Dial(u.sockDir) // its own, so that the subscription below ends with it
	if err != nil {
		return err
	}
	defer local.Close()
	l := &saltLink{
		upper: u, local: local, jobs: make(chan *value.Dict, jobQueue), connected: make(chan struct{}, 1),
		self:   subject.SyndicBeat{Above: u.address, ID: fmt.Sprintf("%016x%s", time.Now().UnixMicro(), rand.Text())},
		others: map[subject.SyndicBeat]time.Time{},
	}
	if err := subject.Syndics.Subscribe(local, l.hear); err != nil {
		return err
	}
	defer u.reachable.Store(false)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return u.link.Run(ctx, l) })
	group.Go(func() error { return l.announce(ctx, shared) })
	group.Go(func() error {
		for {
			select {
			case job := <-l.jobs:
				if err := l.publish(ctx, job); err != nil {
					l.warn(ctx, fmt.Errorf("a job from above was not run: %w", err))
				}
			case <-ctx.Done():
				return nil
			}
		}
	})
	identity, err := subject.Identify.Call(ctx, local, subject.Naming{})
	for _, returns := range []bool{false, true} {
		if err == nil && (!returns || identity.Split) {
			group.Go(func() error {
				for sleep.For(ctx, 2*beatInterval) { // in which the others are heard
					l.warn(ctx, l.carry(ctx, returns))
				}
				return nil
			})
		}
	}
	group.Go(func() error { return err })
	return group.Wait()
}

// Connected implements link.Listener.
func (l *saltLink) Connected(masterconn.Address, bool) {
	select {
	case l.connected <- struct{}{}:
	default:
	}
}

// Job implements link.Listener.
func (l *saltLink) Job(_ masterconn.Address, load *value.Dict) {
	select {
	case l.jobs <- load:
	default:
		l.warnings.Warn(l.log, "queue", "dropped a job from above, since this site's master does not keep up",
			"jid", load.Text("jid"), "dropped", loglimit.DroppedJob)
	}
}

// announce announces the syndic to both levels, and asks for a link at each new connection.
func (l *saltLink) announce(ctx context.Context, shared *rpc.Conn) error {
	for first := true; ; {
		up := len(l.link.Up()) > 0
		l.reachable.Store(up)
		if up {
			l.warn(ctx, subject.Syndics.Publish(l.local, l.self))
		}
		select {
		case <-l.connected:
		case <-time.After(beatInterval):
			continue
		case <-ctx.Done():
			return nil
		}
		if !first {
			if grant, err := l.ask(ctx, shared); grant.Port != "" || errors.Is(err, errRefused) {
				l.reachable.Store(false)
				l.forwarding.Lock() // a batch that is cut off would go up again
				defer l.forwarding.Unlock()
				return errors.Join(err, errors.New("the master above has changed, so the syndic signs in anew"))
			}
		}
		first = false
		for _, tag := range []string{"syndic_start", "salt/syndic/" + l.cfg.ID + "/start"} {
			started := fmt.Sprintf("Syndic %s started at %s", l.cfg.ID, time.Now().Format(time.ANSIC))
			l.warn(ctx, l.link.Send(ctx, 5*time.Second, string(subject.CmdEvent),
				value.NewDict("tag", tag, "data", started, "pretag", nil)))
		}
	}
}

func (l *saltLink) hear(beat subject.SyndicBeat) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.others, func(_ subject.SyndicBeat, at time.Time) bool {
		return time.Since(at) > rpc.LinkSilence
	})
	if beat.Above == l.self.Above && beat != l.self {
		l.others[beat] = time.Now()
	}
}

// leads reports whether this is the oldest of the site's syndics that are connected to the master above.
func (l *saltLink) leads() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for other, at := range l.others {
		if other.ID < l.self.ID && time.Since(at) <= rpc.LinkSilence {
			return false
		}
	}
	return l.reachable.Load()
}

// A Natron master above waits for quiet jobs by their ids.
// Here they are ordinary jobs, under an id that does not look quiet.
const disguise = "_x"

func localJID(jid subject.JID) subject.JID {
	if kind, _, _ := subject.ParseQuietJID(jid); kind != 0 {
		return strings.Replace(jid, "_", disguise, 1)
	}
	return jid
}

func upperJID(text string) string {
	if at := strings.Index(text, disguise); at >= 20 {
		if kind, _, _ := subject.ParseQuietJID(strings.Split(text[at-20:at]+"_"+text[at+2:], "/")[0]); kind != 0 {
			return text[:at] + "_" + text[at+2:]
		}
	}
	return text
}

func (l *saltLink) publish(ctx context.Context, job *value.Dict) error {
	identity, err := subject.Identify.Call(ctx, l.local, subject.Naming{})
	if err != nil {
		return err
	}
	if job.Has("auth_list") && value.Truth(job.Get("auth_list")) {
		return fmt.Errorf("%s is limited by an access list of Salt's that this site cannot check; "+
			"run it as root there, or on this site's master", job.Text("jid"))
	}
	if kind, _, _ := subject.ParseQuietJID(job.Text("jid")); kind == subject.QuietProbe {
		// Answered even if the site has no minion.
		l.warn(ctx, l.send(ctx, subject.CmdSyndicReturn,
			value.NewDict("load", value.NewList(value.NewDict("jid", job.Text("jid"), "return", value.NewDict())))))
	}
	extra := value.NewDict()
	for _, key := range []string{
		"metadata", "ret_config", "ret_kwargs", "module_executors", "executor_opts", "start_event",
	} {
		if job.Has(key) {
			extra.Set(key, job.Get(key))
		}
	}
	// Every syndic of the site gets the job. They all give it to one master, which runs it once.
	_, err = subject.Publish.CallNode(ctx, l.local, identity.Masters[0], subject.JobRequest{
		Caller: subject.Caller{User: job.Text("user")}, JID: localJID(job.Text("jid")), Above: true,
		Target: subject.Target{
			Expression: wire.Marshal(job.Get("tgt")), Type: job.Text("tgt_type"), Delimiter: job.Text("delimiter"),
		},
		Function: wire.Marshal(job.Get("fun")), Args: wire.Marshal(job.Get("arg")), Returner: job.Text("ret"),
		Extra: wire.Marshal(extra),
	})
	return err
}

// carry sends one log upward for as long as this syndic leads. Salt cannot say what it has, so the site's own notes
// stand for that, and a batch whose acknowledgement is lost goes again.
func (l *saltLink) carry(ctx context.Context, returns bool) (err error) {
	loop := store.Loop[subject.Feed]{
		Where: func(context.Context) (store.Position, error) { return nil, nil },
		Read: func(ctx context.Context, q store.Query) (subject.Feed, store.Hint, error) {
			return readFeed(ctx, l.local, subject.FeedQuery{Above: l.address, Returns: returns}, q)
		},
		Take: func(ctx context.Context, feed subject.Feed) error {
			l.forwarding.Lock()
			defer l.forwarding.Unlock()
			if !l.leads() {
				return context.Canceled
			}
			if err := l.forward(ctx, feed); err != nil {
				return err
			}
			// What has been acknowledged is noted even if the syndic is stopping.
			return note(context.WithoutCancel(ctx), l.local, feed.Note)
		},
	}
	for err == nil && l.leads() {
		err = loop.Step(ctx)
	}
	return err
}

func (l *saltLink) forward(ctx context.Context, feed subject.Feed) error {
	events := value.NewList()
	jobs := value.NewDict()
	for i, e := range feed.Events {
		jid, _ := subject.ReturnTag(e.Tag)
		data, _ := e.Data.Value().(*value.Dict)
		if jid == "" {
			if _, isList := value.Items(data.Get("minions")); data.Has("minions") && !isList {
				// Beside a jid, Salt takes that key for a list, and fails on anything else.
				counted, _ := data.Delete("minions")
				data.Set("minion_count", counted)
			}
			if data.Has("jid") {
				data.Set("jid", upperJID(data.Text("jid")))
			}
			events.Append(value.NewDict("tag", upperJID(e.Tag), "data", data))
			continue
		}
		if !jobs.Has(jid) {
			job, err := l.gathering(ctx, jid, data)
			if err != nil {
				return err
			}
			jobs.Set(jid, job)
		}
		result := value.NewDict()
		for _, key := range []string{"return", "retcode", "success", "fun_args", "out"} {
			if data.Has(key) {
				result.Set(key, data.Get(key))
			}
		}
		jobs.Dict(jid).Dict("return").Set(feed.Names[i], result)
	}
	// The events go first, since one of them says whom to expect.
	if len(events.Items) > 0 {
		if err := l.send(ctx, subject.CmdEvent, value.NewDict("events", events, "pretag", "syndic/"+
			l.cfg.ID)); err != nil {
			return err
		}
	}
	gathered := value.NewList()
	for _, job := range jobs.All() {
		gathered.Append(job)
	}
	if jobs.Len() == 0 {
		return nil
	}
	return l.send(ctx, subject.CmdSyndicReturn, value.NewDict("load", gathered))
}

// send fails only if the batch is worth sending again. One on which Salt's handler fails would hold up all later ones.
func (l *saltLink) send(ctx context.Context, cmd subject.Command, load *value.Dict) error {
	answer, err := l.link.Request(ctx, string(cmd), load)
	if answer == "" {
		l.log.Error("the master above failed on a batch, so part of it may be missing there; its log says why",
			"master", l.address, "cmd", cmd)
	}
	return err
}

// gathering returns the entry for a job's returns. A job that was started here brings its record along.
func (l *saltLink) gathering(ctx context.Context, jid subject.JID, first *value.Dict) (*value.Dict, error) {
	record, err := subject.GetJob.Call(ctx, l.local, jid)
	load := value.NewDict()
	if record != nil && !record.Above {
		load = value.NewDict("jid", jid, "fun", record.Function, "arg", record.Args, "tgt", record.Target.Expression,
			"tgt_type", record.Target.Type, "user", record.Caller.User)
	}
	return value.NewDict("id", l.cfg.ID, "jid", upperJID(jid), "fun", first.Get("fun"), "arg", nil, "tgt", nil,
		"tgt_type", nil, "load", load, "return", value.NewDict()), err
}
