// Package sinks copies events, jobs and returns to MongoDB, PostgreSQL, a file, syslog or a webhook.
// Where Salt has a returner for one of them, the sink keeps its layout.
//
// Each sink is a consumer (see package subscriber) and writes in batches. While its
// database is down the records stay in the store, and nothing else waits. Every
// row has a key that derives from its record, so one that is written again, here
// or by another master, is not there twice. A row is set aside in a file only
// once the fault is proved to be its own (see proof.go). For any other fault it waits.
package sinks

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/subscriber"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// A batch ends at batchRows or past batchBytes, and as much again may wait in memory.
	batchRows  = 500
	batchBytes = 16 << 20
	// batchPause lets a batch gather.
	batchPause   = 50 * time.Millisecond
	writeTimeout = 2 * time.Minute
	maxBackoff   = 10 * time.Second
	tidyInterval = time.Hour
)

// destination is where a sink writes. One goroutine uses it.
type destination interface {
	// write stores the rows that it does not have yet. A refusal blames one of them, a rejection may, and any other
	// error blames the store.
	write(ctx context.Context, rows []row) error
	// tidy drops what has outlived keep_jobs_seconds, where Salt's returner does.
	// It may drop a part, and say that there is more.
	tidy(ctx context.Context) (more bool, err error)
	close()
}

// narrowed is a destination that takes only some events, or smaller batches than the others.
type narrowed interface {
	wants(tag string) bool
	batchRows() int
}

// kindOfStore is one of Salt's returners.
type kindOfStore struct {
	// open reads the settings, and connects to nothing yet. option is the one that names the returner.
	open func(cfg *config.Master, option string) (destination, error)
	// eventsOnly says that it cannot be a job cache, and keyless that it cannot always tell a row which it has already.
	eventsOnly, keyless bool
}

const jobCacheOption = "master_job_cache"

// returners lists the sinks by name. A new one adds its line here.
func returners() map[string]kindOfStore {
	return map[string]kindOfStore{
		"mongo":        {open: newMongo},
		"pgjsonb":      {open: newPostgres},
		"rawfile_json": {open: newFile, eventsOnly: true, keyless: true},
		"syslog":       {open: newSyslog, keyless: true},
		"webhook":      {open: newWebhook, eventsOnly: true, keyless: true},
	}
}

type rowMaker func(context.Context, *subscriber.Item) (row, error)

type sink struct {
	name     string
	store    destination
	rowOf    rowMaker
	cfg      *config.Master
	hub      *subscriber.Hub
	log      hclog.Logger
	warnings loglimit.Log
	items    chan *subscriber.Item
	capacity *semaphore.Weighted
	trouble  atomic.Pointer[string]
	// taken holds a small row of each kind that the store has taken lately.
	taken map[kind]row
}

// Start adds the sinks of event_return and master_job_cache to the hub. It connects to nothing yet.
// python runs the returners that are not built in.
func Start(cfg *config.Master, python *pyhost.Host, hub *subscriber.Hub, log hclog.Logger) error {
	add := func(option, returner string, selector subject.Selector, rowOf rowMaker) (err error) {
		s := &sink{
			name: option + " " + returner, rowOf: rowOf, cfg: cfg, hub: hub, log: log,
			items: make(chan *subscriber.Item, batchRows), capacity: semaphore.NewWeighted(batchBytes),
			taken: map[kind]row{},
		}
		known := returners()
		maps.DeleteFunc(known, func(_ string, r kindOfStore) bool { return option == jobCacheOption && r.eventsOnly })
		kind, ok := known[returner]
		switch _, noPython := python.Interpreter(); {
		case noPython == nil && (!ok || python.OwnFile(pyhost.Returners, returner) != ""):
			kind = pythonStore(python, returner)
		case !ok:
			return cfg.Errorf(option, "names %s, which Natron does not have (there are %s, and `natron reader` can feed "+
				"any store), and %v", returner, strings.Join(slices.Sorted(maps.Keys(known)), ", "), noPython)
		}
		if s.store, err = kind.open(cfg, option); err != nil {
			return cfg.Errorf(option, "names %s, but %v", returner, err)
		}
		hub.Add(subscriber.Consumer{
			Subscription: subject.Subscription{Name: s.name, Select: selector, Idempotent: !kind.keyless},
			Take:         s.take, Trouble: s.describeTrouble,
		})
		hub.Go(s.run)
		return nil
	}
	for _, returner := range slices.Compact(slices.Sorted(slices.Values(cfg.EventReturn))) {
		selector := subject.Selector{Events: true, Tags: cfg.EventReturnWhitelist, Except: cfg.EventReturnBlacklist}
		if err := add("event_return", returner, selector, eventRow); err != nil {
			return err
		}
	}
	if cfg.MasterJobCache == "local_cache" || cfg.MasterJobCache == "" {
		return nil
	}
	returns := cfg.JobCache && cfg.ExtJobCache != cfg.MasterJobCache
	if !returns {
		log.Warn("as in Salt, master_job_cache gets jobs but no returns, " +
			"since job_cache is off or ext_job_cache has the minions write them")
	}
	return add(jobCacheOption, cfg.MasterJobCache,
		subject.Selector{Jobs: true, Returns: returns},
		func(ctx context.Context, item *subscriber.Item) (row, error) {
			return jobOrReturnRow(ctx, item, cfg.ID)
		})
}

// settings reads a returner's options, which Salt takes both as PREFIX.name and within a mapping under PREFIX.
type settings func(name string) string

func settingsOf(cfg *config.Master, prefix string) settings {
	return func(name string) string {
		for _, v := range []any{cfg.Opts.Dict(prefix).Get(name), cfg.Opts.Get(prefix + "." + name)} {
			if v != nil && v != false {
				return value.Str(v)
			}
		}
		return ""
	}
}

// bindSettings reads all of a returner's options into a struct, and refuses one that it does not have.
func bindSettings[A any](cfg *config.Master, prefix string, into *A) error {
	all := cfg.Opts.Dict(prefix).Clone()
	for key, given := range cfg.Opts.All() {
		if name, own := strings.CutPrefix(value.Str(key), prefix+"."); own && !all.Has(name) {
			all.Set(name, given)
		}
	}
	return function.BindSettings(all, into)
}

func weight(item *subscriber.Item) int64 { return int64(min(len(item.Data), batchBytes)) }

func (s *sink) take(ctx context.Context, item *subscriber.Item) {
	if narrow, is := s.store.(narrowed); is && !narrow.wants(item.Tag) {
		item.Done()
		return
	}
	if s.capacity.Acquire(ctx, weight(item)) == nil {
		select {
		case s.items <- item:
			return
		case <-ctx.Done():
		}
	}
	item.Release()
}

func (s *sink) describeTrouble() string {
	if text := s.trouble.Load(); text != nil {
		return *text
	}
	return ""
}

func (s *sink) run(ctx context.Context) {
	defer s.store.close()
	tidy := time.NewTimer(time.Second)
	defer tidy.Stop()
	for {
		select {
		case first := <-s.items:
			if len(s.items) < s.batchLimit()/2 {
				sleep.For(ctx, batchPause)
			}
			s.writeBatch(ctx, first)
		case <-tidy.C:
			limited, cancel := context.WithTimeout(ctx, 10*time.Minute)
			next := tidyInterval
			if more, err := s.store.tidy(limited); err != nil && ctx.Err() == nil {
				next = time.Minute
				s.warnings.Warn(s.log, "tidy", "cannot drop old rows from a sink", "sink", s.name, "error", err)
			} else if more {
				next = batchPause
			}
			cancel()
			tidy.Reset(next)
		case <-ctx.Done():
			return
		}
	}
}

func (s *sink) batchLimit() int {
	if narrow, is := s.store.(narrowed); is {
		return narrow.batchRows()
	}
	return batchRows
}

func (s *sink) writeBatch(ctx context.Context, first *subscriber.Item) {
	var rows []row
	items := []*subscriber.Item{first}
	size := 0
	readAll := true
	for i := 0; i < len(items); i++ {
		s.capacity.Release(weight(items[i]))
		readAll = readAll && s.retry(ctx, func(ctx context.Context) error {
			r, err := s.rowOf(ctx, items[i])
			if errors.Is(err, subject.ErrExpired) || errors.Is(err, subject.ErrDamaged) {
				return s.setAside(r, err)
			}
			if err == nil {
				rows = append(rows, r)
				size += len(r.data)
			}
			return err
		})
		if len(items) < s.batchLimit() && size < batchBytes && len(s.items) > 0 {
			items = append(items, <-s.items)
		}
	}
	written := readAll && s.deliver(ctx, rows) && ctx.Err() == nil
	for _, item := range items {
		if written {
			item.Done()
		} else {
			item.Release()
		}
	}
}

// deliver tries until each row is written or set aside, and reports false if the master stops first.
func (s *sink) deliver(ctx context.Context, rows []row) bool {
	if len(rows) == 0 {
		return true
	}
	split := false
	done := s.retry(ctx, func(ctx context.Context) error {
		err := s.store.write(ctx, rows)
		switch {
		case err == nil:
			s.noteTaken(rows)
			return nil
		case !errors.As(err, new(refusal)) && !errors.As(err, new(rejection)):
			return err
		case len(rows) > 1:
			split = true
			return nil
		}
		return s.judge(ctx, rows[0], err)
	})
	if split {
		half := len(rows) / 2
		return s.deliver(ctx, rows[:half]) && s.deliver(ctx, rows[half:])
	}
	if done && s.trouble.Swap(nil) != nil {
		s.log.Warn("a sink takes writes again", "sink", s.name)
	}
	return done
}

// retry calls try until it succeeds, and reports false if the master stops first.
func (s *sink) retry(ctx context.Context, try func(context.Context) error) bool {
	for wait := 100 * time.Millisecond; ; wait = min(2*wait, maxBackoff) {
		limited, cancel := context.WithTimeout(ctx, writeTimeout)
		err := try(limited)
		cancel()
		if err == nil {
			return true
		}
		select {
		case <-s.hub.Stopping():
			return false
		default:
		}
		text := err.Error()
		s.trouble.Store(&text)
		s.warnings.Warn(s.log,
			"write", "cannot write to a sink, so its records wait in the store; jobs are not held up",
			"sink", s.name, "error", err)
		select {
		case <-s.hub.Stopping():
			return false
		case <-time.After(wait):
		}
	}
}
