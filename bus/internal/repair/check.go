// Package repair deals with a store whose files are damaged, or whose disk is full.
//
// JetStream cuts a file off at its first bad record, and says nothing. So a damaged stream is moved aside before
// JetStream opens it, and what is whole in it is imported into a new one. No whole record is dropped in silence.
package repair

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bus/internal/streamfiles"
	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// ErrStoreDamaged ends Guard. Closing the bus sets the damaged stream aside, and opening one refills it.
var ErrStoreDamaged = errors.New("the store is damaged")

const (
	// checkInterval lies between two looks at the files that have changed, and scrubInterval between two at all of
	// them.
	checkInterval = 10 * time.Second
	scrubInterval = 24 * time.Hour
)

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
	warnings  loglimit.Log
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

var fileStreams = []string{store.StateStream, store.EventStream}

func (rp *Repair) hasFiles() bool { return rp.options.Dir != "" }

func (rp *Repair) streamDir(stream string) string {
	return filepath.Join(rp.options.Dir, "jetstream", "$G", "streams", stream)
}

// Check sets aside each stream that is damaged, before JetStream can cut it short.
func (rp *Repair) Check(ctx context.Context) error {
	if !rp.hasFiles() {
		return nil
	}
	for _, stream := range fileStreams {
		err := rp.checkStream(ctx, stream)
		if damage, ok := errors.AsType[streamfiles.Damage](err); ok {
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
	if metadata, err := files.Metadata(); err != nil || metadata[store.FormatKey] != strconv.Itoa(store.Format) {
		return err // another format is not ours to judge, and openLog refuses it
	}
	end, indexed := files.IndexedEnd()
	check := streamfiles.Check{End: end, Dense: stream == store.EventStream}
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

// Guard watches the store's files until ctx ends, or it finds damage.
func (rp *Repair) Guard(ctx context.Context) error {
	if !rp.hasFiles() {
		<-ctx.Done()
		return nil
	}
	files := map[string]*streamfiles.Stream{}
	for _, stream := range fileStreams {
		files[stream] = streamfiles.Open(rp.streamDir(stream), stream)
	}
	for scrubbed := time.Now(); sleep.For(ctx, checkInterval); {
		if time.Since(scrubbed) > scrubInterval {
			scrubbed = time.Now()
			files[store.StateStream].Forget()
			files[store.EventStream].Forget()
		}
		for _, l := range []*store.Log{rp.store.State.Log, rp.store.Events} {
			if damage := rp.lastingDamage(ctx, l, files[l.Name()]); damage != "" {
				rp.found = func() {
					if err := rp.quarantine(l.Name(), damage); err != nil {
						rp.log.Error("cannot set the damaged stream aside", "stream", l.Name(), "error", err)
					}
				}
				return fmt.Errorf("%w: %w", ErrStoreDamaged, damage)
			}
		}
	}
	return nil
}

// lastingDamage looks again before it believes a finding, since JetStream is writing, removing and compacting the
// files.
func (rp *Repair) lastingDamage(
	ctx context.Context, l *store.Log, files *streamfiles.Stream,
) (damage streamfiles.Damage) {
	for try := range 3 {
		if try > 0 && !sleep.For(ctx, 200*time.Millisecond) {
			return ""
		}
		_, err := files.Metadata()
		if err == nil {
			_, err = files.Check(ctx, streamfiles.Check{End: l.End(), Dense: l.Name() == store.EventStream})
		}
		if !errors.As(err, &damage) {
			if err != nil && ctx.Err() == nil {
				rp.warnings.Warn(rp.log, "check", "cannot check the store's files", "error", err)
			}
			return ""
		}
	}
	return damage
}
