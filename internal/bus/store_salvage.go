package bus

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

	"github.com/natron-salt/natron/internal/bus/streamfiles"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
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

// Quarantine is a stream that was found damaged.
type Quarantine struct {
	Stream, Dir string
	Found       time.Time
	Salvaged    bool
}

// Quarantines returns the damaged streams that are still kept, newest first.
func (n *Node) Quarantines() (quarantines []Quarantine) {
	if !n.hasFiles() {
		return nil
	}
	dir := filepath.Join(n.options.Dir, "damaged")
	entries, _ := os.ReadDir(dir) // as a rule there is no such folder
	for _, entry := range slices.Backward(entries) {
		name, pending := strings.CutSuffix(entry.Name(), unsalvaged)
		moment, stream, _ := strings.Cut(name, "-")
		if found, err := time.Parse(quarantineTime, moment); err == nil && slices.Contains(fileStreams, stream) {
			quarantines = append(quarantines, Quarantine{stream, filepath.Join(dir, entry.Name()), found, !pending})
		}
	}
	return quarantines
}

func (n *Node) quarantine(stream string, damage streamfiles.Damage) error {
	for i, old := range n.Quarantines() {
		if i >= keptQuarantines-1 && old.Salvaged {
			_ = os.RemoveAll(old.Dir) // it only takes up room
		}
	}
	dir := filepath.Join(n.options.Dir, "damaged", time.Now().UTC().Format(quarantineTime)+"-"+stream+unsalvaged)
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return fmt.Errorf("%w, and it cannot be set aside: %w", damage, err)
	}
	if err := os.Rename(n.streamDir(stream), dir); err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w, and it cannot be set aside: %w", damage, err)
	}
	// The log has the same words.
	_ = os.MkdirAll(dir, 0o700)
	_ = os.WriteFile(filepath.Join(dir, findingsFile), []byte(damage), 0o600)
	n.log.Error("the store is damaged, so one stream is set aside and refilled from what is whole in it, the other masters and pki_dir: check the disk",
		"stream", stream, "damage", string(damage), "folder", strings.TrimSuffix(dir, unsalvaged))
	return nil
}

// startSalvage takes in STATE before the services read it, and EVENTS, which may be gigabytes, while they serve.
// A newer folder holds the start of what an older one had, so it goes first.
func (n *Node) startSalvage(ctx context.Context) error {
	salvageAll := func(ctx context.Context, l *Log) {
		for _, damaged := range n.Quarantines() {
			if damaged.Stream != l.name || damaged.Salvaged {
				continue
			}
			if err := n.salvage(ctx, l, damaged); err != nil {
				if ctx.Err() == nil {
					n.log.Error("cannot take in what is whole of a damaged stream; the next start tries again", "folder", damaged.Dir, "error", err)
				}
				return
			}
		}
	}
	salvageAll(ctx, n.State)
	n.salvaging.Store(slices.ContainsFunc(n.Quarantines(), func(a Quarantine) bool { return a.Stream == EventStream && !a.Salvaged }))
	n.conn.spawn(func() {
		salvageAll(n.conn.ctx, n.Events)
		n.salvaging.Store(false)
	})
	return nil
}

// Salvaging reports whether some of this master's history is still on its way back from a damaged stream.
func (n *Node) Salvaging() bool { return n.salvaging.Load() }

func (n *Node) salvage(ctx context.Context, l *Log, damaged Quarantine) error {
	files := streamfiles.Open(damaged.Dir, damaged.Stream)
	blocks, _ := files.Blocks()                                          // a folder that cannot be listed has nothing to give
	findings, _ := os.ReadFile(filepath.Join(damaged.Dir, findingsFile)) // a full disk may not have taken them
	var last uint64
	whole, corrupt, refilled := 0, 0, l == n.State
	for _, path := range blocks {
		block, unreadable := files.Read(path)
		var records []Record
		keep := unreadable != nil
		for e := range files.Entries(block) {
			if e.Kind == streamfiles.Corrupt {
				corrupt, keep = corrupt+e.Size, true
			}
			if e.Kind != streamfiles.Message {
				continue
			}
			// A run's records are stored in order, so once those behind a hole are in, no copy can fill it.
			if !refilled && e.Seq != last+1 {
				if err := errors.Join(l.Import(ctx, records), n.awaitRefill(ctx)); err != nil {
					return err
				}
				records, refilled = nil, true
			}
			last = e.Seq
			if r, ok := salvageable(e); ok && !n.abandons(r) {
				records, whole = append(records, r), whole+1
			}
		}
		if err := l.Import(ctx, records); err != nil {
			return err
		}
		if !keep && l != n.State {
			_ = os.Remove(path) // it only takes up room
		}
	}
	dir := strings.TrimSuffix(damaged.Dir, unsalvaged)
	n.log.Warn("took in what is whole of a damaged stream", "stream", l.name, "records", whole, "unreadable_bytes", corrupt, "folder", dir)
	n.Note(NewEvent(DamagedTag, value.NewDict("master", n.Name, "stream", l.name, "damage", string(findings), "folder", dir, "salvaged", whole, "unreadable_bytes", corrupt)))
	return os.Rename(damaged.Dir, dir)
}

// salvageable returns the record of an entry. The files also hold values that were replaced, and one whose successor
// is lost comes back. So whatever admits somebody is left out, but for keys, whose deletions are also in pki_dir.
func salvageable(e streamfiles.Entry) (Record, bool) {
	header, err := nats.DecodeHeadersMsg(e.Headers)
	r := Record{ID: parseRecordID(header.Get(headerID)), Subject: string(e.Subject), Sender: untoken(header.Get(headerSender)), Data: bytes.Clone(e.Data)}
	kind, _, _ := strings.Cut(r.Subject, ".")
	return r, err == nil && r.ID.Boot != "" && !private(r) && (len(r.Data) == 0 || kind != "token" && kind != "reader" && kind != "grant")
}

// abandons reports whether a record is of a queued job that a lone master must give up, since the note of a delivery may be among the lost.
func (n *Node) abandons(r Record) bool {
	if !strings.HasPrefix(r.Subject, "queued.") || !n.lone() {
		return false
	}
	var queued Queued
	if r.Decode(&queued) == nil && time.Now().Before(queued.Until) {
		n.log.Error("a queued job is not delivered further, since the damaged store may have lost who has had it: send it again to the minions that have not run it",
			"jid", queued.Offer.JID, "dropped", loglimit.DroppedJob)
	}
	return true
}

func (n *Node) lone() bool { return !n.Clustered() || n.ExpectedPeers() == 0 }

// awaitRefill waits until this master has all that the others in reach have, or none has been in reach for refillTimeout.
func (n *Node) awaitRefill(ctx context.Context) error {
	if n.lone() {
		return nil
	}
	for start := time.Now(); time.Since(start) < refillTimeout || len(n.Peers()) > 0; {
		if n.Events.level(n.Peers()) {
			return nil
		}
		if !pause(ctx, 100*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// level reports whether the log has read each of some other masters' to its end. One alone may have just been emptied itself.
func (l *Log) level(peers []Peer) bool {
	l.copies.mu.Lock()
	defer l.copies.mu.Unlock()
	return len(peers) > 0 && !slices.ContainsFunc(peers, func(p Peer) bool {
		behind, heard := l.copies.behind[p.Boot]
		return behind > 0 || !heard
	})
}
