package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	// saveInterval lies between two savings of a consumer's progress.
	saveInterval = 250 * time.Millisecond
	// saveRounds is how often it is saved after its last use, since the store takes in an acknowledgement later.
	saveRounds = 2
	// handoverTimeout bounds the wait for the progress that a consumer has made on another master.
	handoverTimeout = 3 * time.Second
)

func isMissing(err error) bool { return server.IsNatsErr(refusalIn(err), server.JSConsumerNotFoundErr) }

func refusalIn(err error) error {
	if refusal, ok := errors.AsType[*server.ApiError](err); ok {
		return refusal
	}
	return nil
}

// isDurable reports whether a consumer lasts until it is deleted.
func isDurable(config *server.ConsumerConfig) bool {
	return config.Durable != "" && config.InactiveThreshold == 0
}

// follower returns what is stored of a consumer, and whether anything is.
func (g *Gateway) follower(name string) (subject.Follower, bool) {
	fresh := subject.Follower{Owner: g.reader.Owner(), Name: name, Consumer: true}
	if stored, known := g.Followers.Get(fresh.Row()); known {
		return stored, true
	}
	return fresh, false
}

func (s Store) info(ctx context.Context, stream, consumer string) (*server.ConsumerInfo, error) {
	var reply server.JSApiConsumerInfoResponse
	err := s.ask(ctx, "CONSUMER.INFO."+stream+"."+consumer, nil, &reply)
	return reply.ConsumerInfo, err
}

func (s Store) delete(ctx context.Context, stream, consumer string) error {
	return s.ask(ctx, "CONSUMER.DELETE."+stream+"."+consumer, nil, new(server.JSApiConsumerDeleteResponse))
}

// isCurrent reports whether a pull can be handed on as it is.
func (g *Gateway) isCurrent(name string) bool {
	follower, durable := g.follower(name)
	current, _ := g.current.Get(name)
	return durable && follower.Master == g.Master && current
}

// find returns a consumer, once it is here as its reader has last left it on any master. The caller holds g.changing.
func (g *Gateway) find(ctx context.Context, name string) (*server.ConsumerInfo, error) {
	follower, durable := g.follower(name)
	info, err := g.info(ctx, g.stream, g.mark+name)
	missing := isMissing(err)
	switch {
	case err != nil && !missing:
		return nil, err
	case !durable && missing:
		return g.adopt(ctx, name)
	case !durable && isDurable(info.Config): // it was deleted on another master
		return nil, errors.Join(g.delete(ctx, g.stream, g.mark+name), server.NewJSConsumerNotFoundError())
	case !durable:
		return info, nil
	case !missing && (follower.Master == g.Master || info.NumWaiting > 0):
		g.markCurrent(name)
		return info, nil
	case !missing:
		if err := g.delete(ctx, g.stream, g.mark+name); err != nil {
			return nil, err
		}
	}
	follower = g.awaitProgress(ctx, follower)
	var config server.ConsumerConfig
	start, err := g.Events.FirstLacking(ctx, follower.Have)
	if err := errors.Join(err, json.Unmarshal(follower.Config, &config)); err != nil {
		return nil, err
	}
	return g.addAt(ctx, name, config, start)
}

// awaitProgress has the other masters save a consumer that moves here, and returns its row once that and its
// events have been copied.
// If one does not answer in time, the events since its last saving come again.
func (g *Gateway) awaitProgress(ctx context.Context, follower subject.Follower) subject.Follower {
	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	for _, peer := range g.Peers() {
		saved, err := subject.SaveConsumer.CallNode(ctx, g.Conn, peer.Boot, follower)
		copied := func() bool { return follower.Have.Covers(saved.Have) && g.Events.Position().Covers(saved.Have) }
		for err == nil && !copied() && sleep.For(ctx, 5*time.Millisecond) {
			if latest, known := g.follower(follower.Name); known {
				follower = latest
			}
		}
	}
	return follower
}

// SaveConsumer stores the progress of a consumer that was last used on this master, and returns its row.
// For any other consumer the row is empty.
func (g *Gateway) SaveConsumer(name string) (subject.Follower, error) {
	if follower, _ := g.follower(name); follower.Master != g.Master {
		return subject.Follower{}, nil
	}
	err := g.saveProgress(name)
	follower, _ := g.follower(name)
	return follower, err
}

// adopt gives a consumer of release 0.1.0, which has no owner, to the first reader with every event that names it.
func (g *Gateway) adopt(ctx context.Context, name string) (*server.ConsumerInfo, error) {
	if g.stream != store.EventsName || isMarked(name) {
		return nil, server.NewJSConsumerNotFoundError()
	}
	old, err := g.info(ctx, g.stream, name)
	if err != nil {
		return nil, err
	}
	info, err := g.addAt(ctx, name, *old.Config, finished(old)+1)
	if err != nil {
		return nil, err
	}
	return info, g.delete(ctx, g.stream, name)
}

func isMarked(consumer string) bool {
	owner, _, found := strings.Cut(consumer, "_")
	return found && len(owner) == subject.OwnerLength && strings.Trim(owner, "0123456789abcdef") == ""
}

// finished returns the number up to which a consumer needs no event any more.
func finished(info *server.ConsumerInfo) uint64 {
	if info.NumAckPending > 0 {
		return info.AckFloor.Stream
	}
	return info.Delivered.Stream
}

func (g *Gateway) addAt(
	ctx context.Context, name string, config server.ConsumerConfig, start uint64,
) (*server.ConsumerInfo, error) {
	config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = server.DeliverByStartSequence, start, nil
	return g.add(ctx, name, config, server.ActionCreate)
}

// add makes or changes a consumer. A durable one is also stored, with a peer if one is up.
func (g *Gateway) add(
	ctx context.Context, name string, config server.ConsumerConfig, action server.ConsumerAction,
) (*server.ConsumerInfo, error) {
	follower, known := g.follower(name)
	if err := cluster.CheckRoomFor(g.Followers, follower); err != nil && isDurable(&config) {
		return nil, badRequest("%v", err)
	}
	config.Name = g.mark + name
	if config.Durable != "" {
		config.Durable = config.Name
	}
	// JetStream's own types always encode.
	request, _ := json.Marshal(server.CreateConsumerRequest{Stream: g.stream, Config: config, Action: action})
	var reply server.JSApiConsumerCreateResponse
	if err := g.ask(ctx, "CONSUMER.CREATE."+g.stream+"."+config.Name, request, &reply); err != nil {
		return nil, err
	}
	if !isDurable(reply.Config) && known {
		return reply.ConsumerInfo, g.State.Append(ctx, g.Followers.Deletion(follower.Row()))
	}
	if !isDurable(reply.Config) {
		return reply.ConsumerInfo, nil
	}
	follower.Config, _ = json.Marshal(reply.Config)
	if err := g.save(ctx, follower, reply.ConsumerInfo, true); err != nil {
		return nil, err
	}
	g.State.InsistOnCopy(ctx) // the last master must know that the consumer has left it
	g.markCurrent(name)
	return reply.ConsumerInfo, nil
}

// save stores a consumer's progress if that has grown, or in any case.
func (g *Gateway) save(ctx context.Context, follower subject.Follower, info *server.ConsumerInfo, always bool) error {
	have, err := g.Events.PositionAt(ctx, finished(info))
	if err != nil || !always && follower.Have.Covers(have) {
		return err
	}
	for boot, spans := range follower.Have {
		if len(g.Events.Spans(boot)) > 0 {
			have.Set(boot, have[boot].Union(spans))
		}
	}
	follower.Have, follower.Master = have, g.Master
	return g.Followers.Put(ctx, follower.Row(), follower)
}

func (g *Gateway) markCurrent(name string) { g.current.Add(name, true, 1) }

func (g *Gateway) markUsed(name string) {
	if _, durable := g.follower(name); durable {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.used[name] = saveRounds
	}
}

// takeUsed returns the consumers to save in this round.
func (g *Gateway) takeUsed() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	names := slices.Collect(maps.Keys(g.used))
	for _, name := range names {
		g.used[name]--
		if g.used[name] == 0 {
			delete(g.used, name)
		}
	}
	return names
}

func (g *Gateway) keepSaving(ctx context.Context) {
	for running := true; running; {
		running = sleep.For(ctx, saveInterval)
		for _, name := range g.takeUsed() {
			if err := g.saveProgress(name); err != nil {
				g.Log.Debug("cannot save a consumer's progress, so another master would repeat its latest events",
					"reader", g.reader.Name, "consumer", name, "error", err)
			}
		}
	}
}

func (g *Gateway) saveProgress(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	g.changing.Lock()
	defer g.changing.Unlock()
	follower, durable := g.follower(name)
	if !durable {
		return nil
	}
	info, err := g.info(ctx, g.stream, g.mark+name)
	if err != nil {
		return err
	}
	return g.save(ctx, follower, info, false)
}

// Sweep deletes the consumers of the readers that have been removed.
func (s Store) Sweep(ctx context.Context, readers *store.Table[subject.Reader]) (err error) {
	isGone := func(owner string) bool {
		for _, reader := range readers.All() {
			if reader.Owner() == owner {
				return false
			}
		}
		return true
	}
	streams := []string{store.EventsName}
	for _, scope := range cluster.Scopes(readers) {
		streams = append(streams, scope.Stream())
	}
	for _, stream := range slices.Compact(slices.Sorted(slices.Values(streams))) {
		var reply server.JSApiConsumerNamesResponse           // one page is more than a stream may have
		_ = s.ask(ctx, "CONSUMER.NAMES."+stream, nil, &reply) // a stream that has yet to be made has none
		for _, name := range reply.Consumers {
			if isMarked(name) && isGone(name[:subject.OwnerLength]) {
				err = errors.Join(err, s.delete(ctx, stream, name))
			}
		}
	}
	return err
}
