package repair

import (
	"bytes"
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
	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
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
	// refillTimeout is how long the records behind a hole wait for another master to fill it.
	refillTimeout = 10 * time.Minute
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
				stream, filepath.Join(dir, entry.Name()), found, !pending,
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
			if damaged.Stream != l.Name() || damaged.Salvaged {
				continue
			}
			if err := rp.salvage(ctx, l, damaged); err != nil {
				if ctx.Err() == nil {
					rp.log.Error("cannot take in what is whole of a damaged stream; the next start tries again",
						"folder", damaged.Dir, "error", err)
				}
				return
			}
		}
	}
	salvageAll(ctx, rp.store.State.Log)
	rp.salvaging.Store(slices.ContainsFunc(rp.Quarantines(), func(a cluster.Quarantine) bool {
		return a.Stream == store.EventStream && !a.Salvaged
	}))
	conn.Go(func(ctx context.Context) {
		salvageAll(ctx, logs.Events)
		rp.salvaging.Store(false)
	})
}

// Salvaging reports whether some of this master's history is still on its way back from a damaged stream.
func (rp *Repair) Salvaging() bool { return rp.salvaging.Load() }

func (rp *Repair) salvage(ctx context.Context, l *store.Log, damaged cluster.Quarantine) error {
	files := streamfiles.Open(damaged.Dir, damaged.Stream)
	blocks, _ := files.Blocks()                                          // a folder that cannot be listed has nothing to give
	findings, _ := os.ReadFile(filepath.Join(damaged.Dir, findingsFile)) // a full disk may not have taken them
	var last uint64
	whole := 0
	corrupt := 0
	refilled := l == rp.store.State.Log
	for _, path := range blocks {
		block, unreadable := files.Read(path)
		var records []store.Record
		keep := unreadable != nil
		for e := range files.Entries(block) {
			if e.Kind == streamfiles.Corrupt {
				corrupt, keep = corrupt+e.Size, true
			}
			if e.Kind != streamfiles.Message {
				continue
			}
			// A boot's records are stored in order, so once those behind a hole are in, no copy can fill it.
			if !refilled && e.Seq != last+1 {
				if err := errors.Join(l.Import(ctx, records), rp.awaitRefill(ctx)); err != nil {
					return err
				}
				records, refilled = nil, true
			}
			last = e.Seq
			if r, ok := salvageable(e); ok && !rp.abandons(r) {
				records = append(records, r)
				whole++
			}
		}
		if err := l.Import(ctx, records); err != nil {
			return err
		}
		if !keep && l != rp.store.State.Log {
			_ = os.Remove(path) // it only takes up room
		}
	}
	dir := strings.TrimSuffix(damaged.Dir, unsalvaged)
	rp.log.Warn("took in what is whole of a damaged stream", "stream", l.Name(), "records", whole,
		"unreadable_bytes", corrupt, "folder", dir)
	rp.events.Note(subject.NewEvent(DamagedTag,
		value.NewDict("master", rp.options.Members.Name, "stream", l.Name(), "damage", string(findings), "folder", dir,
			"salvaged", whole, "unreadable_bytes", corrupt)))
	return os.Rename(damaged.Dir, dir)
}

// salvageable returns the record of an entry. The files also hold values that were replaced, and one whose successor
// is lost comes back. So whatever admits somebody is left out, but for keys, whose deletions are also in pki_dir.
func salvageable(e streamfiles.Entry) (store.Record, bool) {
	header, err := nats.DecodeHeadersMsg(e.Headers)
	r := store.RecordOf(string(e.Subject), header, bytes.Clone(e.Data))
	kind, _, _ := strings.Cut(r.Subject, ".")
	return r, err == nil && r.ID.Boot != "" && !r.Private() &&
		(len(r.Data) == 0 || kind != "token" && kind != "reader" && kind != "grant")
}

// abandons reports whether a record is of a queued job that a lone master must give up, since the note of a delivery
// may be among the lost.
func (rp *Repair) abandons(r store.Record) bool {
	if !strings.HasPrefix(r.Subject, "queued.") || !rp.lone() {
		return false
	}
	var queued subject.Queued
	if r.Decode(&queued) == nil && time.Now().Before(queued.Until) {
		rp.log.Error("a queued job is not delivered further, since the damaged store may have lost who has had it: "+
			"send it again to the minions that have not run it",
			"jid", queued.Offer.JID, "dropped", loglimit.DroppedJob)
	}
	return true
}

func (rp *Repair) lone() bool {
	return !rp.options.Members.Clustered() || rp.options.Members.ExpectedPeers() == 0
}

// awaitRefill waits until this master has all that the others in reach have, or none has been in reach for
// refillTimeout.
func (rp *Repair) awaitRefill(ctx context.Context) error {
	if rp.lone() {
		return nil
	}
	for start := time.Now(); time.Since(start) < refillTimeout || len(rp.options.Members.Peers()) > 0; {
		if rp.store.Events.Level(rp.peers()) {
			return nil
		}
		if !sleep.For(ctx, 100*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

func (rp *Repair) peers() (boots []rpc.BootID) {
	for _, peer := range rp.options.Members.Peers() {
		boots = append(boots, peer.Boot)
	}
	return boots
}
