package view

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Views keeps a stream for each scope that a reader has.
type Views struct {
	options Options
	conn    *rpc.Conn

	mu      sync.Mutex
	running map[string]running // by stream
}

type running struct {
	*view
	stop func()
}

// Start keeps the streams until conn closes.
func Start(ctx context.Context, conn *rpc.Conn, options Options) (*Views, error) {
	all := &Views{options: options, conn: conn, running: map[string]running{}}
	// On an outside cluster readers have credentials that no master knows of.
	isWhole := func(scope subject.Scope) bool { return scope.ID() == "" }
	err := all.start(ctx, subject.Scope{}, func() bool {
		return options.Disk.Shared || slices.ContainsFunc(all.scopes(), isWhole)
	})
	if err != nil {
		return nil, err
	}
	options.Readers.Watch(func(string) { conn.Go(all.update) })
	all.update(ctx)
	return all, nil
}

func (all *Views) scopes() []subject.Scope {
	if !all.options.Replayed {
		return nil
	}
	return cluster.Scopes(all.options.Readers)
}

func (all *Views) start(ctx context.Context, scope subject.Scope, wanted func() bool) error {
	v, err := openView(ctx, all.options, scope, wanted)
	if err != nil {
		return err
	}
	life, cancel := context.WithCancel(all.conn.Context())
	ended := make(chan struct{})
	all.conn.Go(func(context.Context) {
		defer close(ended)
		v.run(life)
	})
	all.running[scope.Stream()] = running{v, func() {
		cancel()
		select {
		case <-ended:
		case <-all.conn.Done():
		}
	}}
	return nil
}

// update makes the streams of new scopes, and deletes those that no reader has.
func (all *Views) update(ctx context.Context) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.running[store.EventsName].wake()
	if all.options.Disk.Shared {
		return
	}
	names, err := all.options.Disk.Names(ctx)
	scopes := all.scopes()
	for _, scope := range scopes {
		if _, has := all.running[scope.Stream()]; !has {
			err = errors.Join(err, all.start(ctx, scope, func() bool { return true }))
		}
	}
	for _, name := range names {
		isOwn := func(scope subject.Scope) bool { return scope.Stream() == name }
		if !strings.HasPrefix(name, subject.ScopedStream) || slices.ContainsFunc(scopes, isOwn) {
			continue
		}
		if v, has := all.running[name]; has {
			v.stop()
			delete(all.running, name)
		}
		err = errors.Join(err, all.options.Disk.Delete(ctx, name))
	}
	if err != nil && ctx.Err() == nil {
		all.options.Disk.Log.Error("cannot bring the readers' streams up to date", "error", err)
	}
}

// Await waits until the streams that are wanted have all that the log has now, so that a new reader finds its whole.
func (all *Views) Await(ctx context.Context) {
	all.update(ctx)
	all.mu.Lock()
	views := slices.Collect(maps.Values(all.running))
	all.mu.Unlock()
	for _, v := range views {
		v.await(ctx)
	}
}
