// Package repair deals with a store whose files are damaged, or whose disk is full.
//
// JetStream cuts a file off at its first bad record, and says nothing. So a damaged stream is moved aside before
// JetStream opens it, and what is whole in it is imported into a new one. No whole record is dropped in silence.
// The files are read only while JetStream is not running. While it is, damage shows as a record that it cannot give.
package repair

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bus/internal/streamfiles"
	"github.com/natron-salt/natron/bus/internal/streams"
	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// scrubInterval lies between two reads by Guard. At a mebibyte each, they go through 4 GiB in a day.
const scrubInterval = 20 * time.Second

// Options describe the store to look after.
type Options struct {
	// Dir is the store's folder. With "", there are no files to look after.
	Dir     string
	Members *cluster.Members
	Health  *store.Health
	Log     hclog.Logger
}

// Repair looks after the files of one store.
type Repair struct {
	options   Options
	log       hclog.Logger
	store     *store.Store // from Salvage on
	events    *cluster.Events
	salvaging atomic.Bool
	found     func() // quarantines what Guard has found
}

// New returns the repair of a store that has not been opened yet.
func New(options Options) *Repair { return &Repair{options: options, log: options.Log} }

// Close quarantines the stream that Guard has found damaged, if any. The servers must have stopped.
func (rp *Repair) Close() {
	if rp.found != nil {
		rp.found()
		rp.found = nil
	}
}

var fileStreams = []string{
	store.StateStream, store.LogStream, store.EventsName, store.ChangesStream, store.AuditStream,
}

func (rp *Repair) hasFiles() bool { return rp.options.Dir != "" }

func (rp *Repair) streamDir(stream string) string {
	return filepath.Join(rp.options.Dir, "jetstream", "$G", "streams", stream)
}

// Check sets aside each stream that is damaged, before JetStream can cut it short.
func (rp *Repair) Check(ctx context.Context) error {
	if !rp.hasFiles() {
		return nil
	}
	names := slices.Clone(fileStreams)
	entries, _ := os.ReadDir(rp.streamDir("")) // a new store has none
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), subject.ScopedStream) {
			names = append(names, entry.Name())
		}
	}
	for _, stream := range names {
		err := rp.checkStream(ctx, stream)
		if damage, ok := errors.AsType[streamfiles.Damage](err); ok && rp.isView(stream) {
			rp.log.Error("the stream EVENTS is damaged and is made anew, so outside readers may get some "+
				"events again: check the disk", "damage", string(damage))
			err = os.RemoveAll(rp.streamDir(stream))
		} else if ok {
			err = rp.quarantine(stream, damage)
		}
		if err != nil {
			return fmt.Errorf("cannot open the store in %s: %w", rp.options.Dir, err)
		}
	}
	return nil
}

func (rp *Repair) checkStream(ctx context.Context, stream string) error {
	files := streamfiles.Open(rp.streamDir(stream), stream)
	metadata, err := files.Metadata()
	if format, _ := strconv.Atoi(metadata[streams.FormatKey]); err != nil || format == 0 || format > store.Format {
		return err // a later format is not ours to judge, and is refused when it is opened
	}
	end, indexed := files.IndexedEnd()
	check := streamfiles.Check{End: end, Dense: stream != store.StateStream}
	if check.Dense && !files.ChangedSince(indexed) {
		check.Newest = 2 // after a clean stop JetStream reads no more either, and Guard checks the rest
	}
	torn, err := files.Check(ctx, check)
	if torn {
		rp.log.Warn("the store ends in half a record, which is dropped. A crash or a full disk leaves one, "+
			"before it is acknowledged; "+
			"if there was neither, the file was cut short", "stream", stream)
	}
	return err
}

// isView reports whether a stream can be made anew from the log. Until it is migrated, EVENTS is the log itself.
func (rp *Repair) isView(stream string) bool {
	if strings.HasPrefix(stream, subject.ScopedStream) {
		return true
	}
	for _, name := range []string{store.StateStream, store.EventsName} {
		if metadata, _ := streamfiles.Open(rp.streamDir(name), name).Metadata(); metadata[streams.PendingKey] != "" {
			return false
		}
	}
	_, err := os.Stat(rp.streamDir(store.LogStream))
	hasLog := err == nil ||
		slices.ContainsFunc(rp.Quarantines(), func(q cluster.Quarantine) bool { return q.Stream == store.LogStream })
	return stream == store.EventsName && hasLog
}

// Guard reads through the histories, a little at a time, until ctx ends or any reader meets damage.
// It then returns a store.ErrHole. Closing the bus sets the stream aside, and opening one refills it.
// STATE is not read, since all of it is in memory. Its files are checked at each start.
func (rp *Repair) Guard(ctx context.Context) error {
	if !rp.hasFiles() {
		<-ctx.Done()
		return nil
	}
	after := map[*store.Log]uint64{}
	scrub := time.NewTicker(scrubInterval)
	defer scrub.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-scrub.C:
			for _, l := range rp.store.Histories() {
				after[l] = scrubAfter(ctx, l, after[l])
			}
		case hole := <-rp.options.Health.Holes():
			l, seq := hole.Log, hole.Seq
			// A disk that refuses writes is no damage, and has its own way out.
			if _, err := l.Read(ctx, store.Everything, seq-1); errors.Is(err, store.ErrHole) &&
				rp.options.Health.Err() == nil {
				rp.found = func() {
					damage := streamfiles.Damage(fmt.Sprintf("the record %d cannot be read", seq))
					if err := rp.quarantine(l.Stream(), damage); err != nil {
						rp.log.Error("cannot set the damaged stream aside", "stream", l.Stream(), "error", err)
					}
				}
				return err
			}
		}
	}
}

// scrubAfter reads one batch, and returns where the next begins. A batch ends before a hole, which a second read finds.
func scrubAfter(ctx context.Context, l *store.Log, after uint64) uint64 {
	records, _ := l.Read(ctx, store.Everything, after) // the log reports a hole by itself
	if len(records) == 0 {
		return 0
	}
	after = records[len(records)-1].Seq
	if after >= l.End() {
		return 0
	}
	if next, found, err := l.At(ctx, after+1); err == nil && (!found || next.Seq != after+1) {
		_, _ = l.Read(ctx, store.Everything, after) // as above
	}
	return after
}
