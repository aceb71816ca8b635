package repair

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/bus/internal/streamfiles"
	"github.com/natron-salt/natron/bus/internal/streams"
	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/busapi/upgrade"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// A damaged stream moves to damaged/TIME-STREAM.new, and an empty one takes its
// place. What is whole in the old files is then taken in like another master's
// records, so that a salvage can be interrupted and repeated. At its end the
// folder loses the suffix, and holds only the files that were damaged.

const (
	unsalvaged      = ".new"
	quarantineTime  = "20060102T150405.000Z"
	findingsFile    = "findings"
	keptQuarantines = 4
	// refillTimeout is how long the records behind a hole wait for another master to fill it, so that the order holds.
	// A hole can be filled at any later time too.
	refillTimeout = 5 * time.Second
)

// DamagedTag is the event that tells of a stream that was set aside.
const DamagedTag = "natron/store/damaged"

// Quarantines returns the damaged streams that are still kept, newest first.
func (rp *Repair) Quarantines() (quarantines []cluster.Quarantine) {
	if !rp.hasFiles() {
		return nil
	}
	dir := filepath.Join(rp.options.Dir, "damaged")
	entries, _ := os.ReadDir(dir) // as a rule there is no such folder
	for _, entry := range slices.Backward(entries) {
		name, pending := strings.CutSuffix(entry.Name(), unsalvaged)
		moment, stream, _ := strings.Cut(name, "-")
		if found, err := time.Parse(quarantineTime, moment); err == nil && slices.Contains(fileStreams, stream) {
			quarantines = append(quarantines, cluster.Quarantine{
				Stream: stream, Dir: filepath.Join(dir, entry.Name()), Found: found, Salvaged: !pending,
			})
		}
	}
	return quarantines
}

func (rp *Repair) quarantine(stream string, damage streamfiles.Damage) error {
	for i, old := range rp.Quarantines() {
		if i >= keptQuarantines-1 && old.Salvaged {
			_ = os.RemoveAll(old.Dir) // it only takes up room
		}
	}
	dir := filepath.Join(rp.options.Dir, "damaged", time.Now().UTC().Format(quarantineTime)+"-"+stream+unsalvaged)
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return fmt.Errorf("%w, and it cannot be set aside: %w", damage, err)
	}
	if err := os.Rename(rp.streamDir(stream), dir); err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w, and it cannot be set aside: %w", damage, err)
	}
	// The log has the same words.
	_ = os.MkdirAll(dir, 0o700)
	_ = os.WriteFile(filepath.Join(dir, findingsFile), []byte(damage), 0o600)
	rp.log.Error("the store is damaged, so one stream is set aside and refilled from what is whole in it, "+
		"the other masters and pki_dir: check the disk",
		"stream", stream, "damage", string(damage), "folder", strings.TrimSuffix(dir, unsalvaged))
	return nil
}

// Salvage takes in STATE before the services read it, and EVENTS, which may be gigabytes, while they serve.
// A newer folder holds the start of what an older one had, so it goes first.
func (rp *Repair) Salvage(ctx context.Context, logs *store.Store, events *cluster.Events, conn *rpc.Conn) {
	rp.store, rp.events = logs, events
	salvageAll := func(ctx context.Context, l *store.Log) {
		for _, damaged := range rp.Quarantines() {
			if damaged.Stream != l.Stream() && damaged.Stream != l.Name() || damaged.Salvaged {
				continue
			}
			if err := rp.salvage(ctx, l, damaged); err != nil {
				if ctx.Err() == nil {
					rp.log.Error("cannot recover the intact records of a damaged stream; the next start tries again",
						"folder", damaged.Dir, "error", err)
				}
				return
			}
		}
	}
	salvageAll(ctx, rp.store.State.Log)
	rp.salvaging.Store(slices.ContainsFunc(rp.Quarantines(), func(a cluster.Quarantine) bool {
		return a.Stream != store.StateStream && !a.Salvaged
	}))
	conn.Go(func(ctx context.Context) {
		for _, l := range logs.Histories() {
			salvageAll(ctx, l)
		}
		rp.salvaging.Store(false)
	})
}

// Salvaging reports whether some of this master's history is still on its way back from a damaged stream.
func (rp *Repair) Salvaging() bool { return rp.salvaging.Load() }

// salvaging is one damaged stream on its way into a log.
type salvaging struct {
	*Repair
	into  *store.Log
	old   *upgrade.Converter // for records of format 1
	state bool

	records        []store.Record
	last           uint64
	waited         bool
	whole, corrupt int
}

func (rp *Repair) salvage(ctx context.Context, l *store.Log, damaged cluster.Quarantine) error {
	files := streamfiles.Open(damaged.Dir, damaged.Stream)
	blocks, _ := files.Blocks()                                          // a folder that cannot be listed has nothing to give
	findings, _ := os.ReadFile(filepath.Join(damaged.Dir, findingsFile)) // a full disk may not have taken them
	s := &salvaging{Repair: rp, into: l, old: upgrade.New(time.Now()), state: l == rp.store.State.Log}
	for _, path := range blocks {
		corrupt := s.corrupt
		block, unreadable := files.Read(path)
		for e := range files.Entries(block) {
			if err := s.take(ctx, e); err != nil {
				return err
			}
		}
		if err := s.flush(ctx); err != nil {
			return err
		}
		if unreadable == nil && s.corrupt == corrupt && !s.state {
			_ = os.Remove(path) // it only takes up room
		}
	}
	s.records = s.old.Rest(rp.options.Members.Name, false)
	if err := s.flush(ctx); err != nil {
		return err
	}
	dir := strings.TrimSuffix(damaged.Dir, unsalvaged)
	rp.log.Warn("recovered the intact records of a damaged stream", "stream", damaged.Stream, "records", s.whole,
		"unreadable_bytes", s.corrupt, "folder", dir)
	rp.events.Note(subject.NewEvent(DamagedTag,
		value.NewDict("master", rp.options.Members.Name, "stream", damaged.Stream, "damage", string(findings),
			"folder", dir, "salvaged", s.whole, "unreadable_bytes", s.corrupt)))
	return os.Rename(damaged.Dir, dir)
}

func (s *salvaging) flush(ctx context.Context) error {
	records := s.records
	s.records = nil
	return s.into.Import(ctx, records)
}

func (s *salvaging) take(ctx context.Context, e streamfiles.Entry) error {
	if e.Kind == streamfiles.Corrupt {
		s.corrupt += e.Size
	}
	if e.Kind != streamfiles.Message {
		return nil
	}
	if !s.state && e.Seq != s.last+1 {
		s.old.Hole()
		if err := cmp.Or(s.flush(ctx), s.awaitRefill(ctx)); err != nil {
			return err
		}
	}
	s.last = e.Seq
	header, err := nats.DecodeHeadersMsg(e.Headers)
	r := streams.RecordOf(string(e.Subject), header, bytes.Clone(e.Data))
	if err == nil && r.ID.Boot != "" { // a record without its headers is damaged too
		s.keep(r)
	}
	return nil
}

// keep takes a record that is whole. The files also hold values that were replaced, and one whose successor is lost
// comes back. So whatever admits somebody is left out, but for keys, whose deletions are also in pki_dir.
func (s *salvaging) keep(r store.Record) {
	r.Age = s.into.AgeOf(r)
	kept := true
	switch old, isOld := upgrade.Old(r); {
	case isOld && s.state:
		if strings.HasPrefix(old.Subject, strings.TrimSuffix(upgrade.ProgressRows, ">")) {
			s.old.Progress(old)
		}
		r, kept = s.old.State(old)
	case isOld:
		r = s.old.Event(old)
	}
	switch kind, _, _ := strings.Cut(r.Subject, "."); {
	case !kept, len(r.Data) > 0 && slices.Contains([]string{"token", "reader", "grant", "admission"}, kind):
	case kind == "queued":
		s.abandon(r)
	default:
		s.records = append(s.records, r)
		s.whole++
	}
}

func (rp *Repair) lone() bool {
	return !rp.options.Members.Clustered() || rp.options.Members.ExpectedPeers() == 0
}

// abandon leaves out a queued job, since the note of a delivery may be among the lost. Another master has both.
func (s *salvaging) abandon(r store.Record) {
	var queued subject.Queued
	if !s.lone() {
		return
	}
	s.records = append(s.records, r.Voided())
	if r.Decode(&queued) == nil && r.Age.Total() < queued.For {
		s.log.Error("a queued job is not delivered further, since the damaged store may have lost who has had it: "+
			"send it again to the minions that have not run it",
			"jid", queued.Offer.JID, "dropped", loglimit.DroppedJob)
	}
}

// awaitRefill waits, once, until this master has all that the others have, or none has been in reach for refillTimeout.
func (s *salvaging) awaitRefill(ctx context.Context) error {
	for start := time.Now(); !s.waited && !s.lone() && sleep.For(ctx, 100*time.Millisecond); {
		peers := s.options.Members.Peers()
		s.waited = (len(peers) > 0 || time.Since(start) > refillTimeout) && !cluster.Lags(peers)
	}
	return ctx.Err()
}
