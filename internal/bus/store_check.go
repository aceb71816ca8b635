package bus

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"time"

	"github.com/natron-salt/natron/internal/bus/streamfiles"
)

// ErrStoreDamaged ends Node.Guard. Closing the node sets the damaged stream aside, and opening one refills it.
var ErrStoreDamaged = errors.New("the store is damaged")

const (
	// checkInterval lies between two looks at the files that have changed, and scrubInterval between two at all of them.
	checkInterval = 10 * time.Second
	scrubInterval = 24 * time.Hour
)

var fileStreams = []string{StateStream, EventStream}

func (n *Node) hasFiles() bool { return n.options.Dir != "" && n.options.StoreURL == "" }

func (n *Node) streamDir(stream string) string {
	return filepath.Join(n.options.Dir, "jetstream", "$G", "streams", stream)
}

// checkStore sets aside each stream that is damaged, before JetStream can cut it short.
func (n *Node) checkStore(ctx context.Context) error {
	if !n.hasFiles() {
		return nil
	}
	for _, stream := range fileStreams {
		err := n.checkStream(ctx, stream)
		if damage, ok := errors.AsType[streamfiles.Damage](err); ok {
			err = n.quarantine(stream, damage)
		}
		if err != nil {
			return fmt.Errorf("cannot open the store in %s: %w", n.options.Dir, err)
		}
	}
	return nil
}

func (n *Node) checkStream(ctx context.Context, stream string) error {
	files := streamfiles.Open(n.streamDir(stream), stream)
	if metadata, err := files.Metadata(); err != nil || metadata[formatKey] != strconv.Itoa(Format) {
		return err // another format is not ours to judge, and openLog refuses it
	}
	end, indexed := files.IndexedEnd()
	check := streamfiles.Check{End: end, Dense: stream == EventStream}
	if check.Dense && !files.ChangedSince(indexed) {
		check.Newest = 2 // after a clean stop JetStream reads no more either, and Guard checks the rest
	}
	torn, err := files.Check(ctx, check)
	if torn {
		n.log.Warn("the store ends in half a record, which is dropped. A crash or a full disk leaves one, before it is acknowledged; "+
			"if there was neither, the file was cut short", "stream", stream)
	}
	return err
}

// Guard watches the store's files until ctx ends, or it finds damage.
func (n *Node) Guard(ctx context.Context) error {
	if !n.hasFiles() {
		<-ctx.Done()
		return nil
	}
	files := map[string]*streamfiles.Stream{}
	for _, stream := range fileStreams {
		files[stream] = streamfiles.Open(n.streamDir(stream), stream)
	}
	for scrubbed := time.Now(); pause(ctx, checkInterval); {
		if time.Since(scrubbed) > scrubInterval {
			scrubbed = time.Now()
			files[StateStream].Forget()
			files[EventStream].Forget()
		}
		for _, l := range []*Log{n.State, n.Events} {
			if damage := n.lastingDamage(ctx, l, files[l.name]); damage != "" {
				// Closers run backwards, so this one runs once the servers have stopped.
				n.closers = append([]func(){func() {
					if err := n.quarantine(l.name, damage); err != nil {
						n.log.Error("cannot set the damaged stream aside", "stream", l.name, "error", err)
					}
				}}, n.closers...)
				return fmt.Errorf("%w: %w", ErrStoreDamaged, damage)
			}
		}
	}
	return nil
}

// lastingDamage looks again before it believes a finding, since JetStream is writing, removing and compacting the files.
func (n *Node) lastingDamage(ctx context.Context, l *Log, files *streamfiles.Stream) (damage streamfiles.Damage) {
	for try := range 3 {
		if try > 0 && !pause(ctx, 200*time.Millisecond) {
			return ""
		}
		_, err := files.Metadata()
		if err == nil {
			_, err = files.Check(ctx, streamfiles.Check{End: l.End(), Dense: l.name == EventStream})
		}
		if !errors.As(err, &damage) {
			if err != nil && ctx.Err() == nil {
				n.warn("check", "cannot check the store's files", "error", err)
			}
			return ""
		}
	}
	return damage
}
