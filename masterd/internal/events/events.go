// Package events takes in the events that minions fire, and serves the stream
// to commands. A minion is acknowledged once its events are stored, each beside
// its proved sender. It cannot fire a tag that passes for the master's or for
// another minion's, and has a budget in the store. The package also keeps the
// list of outside readers.
package events

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const (
	maxTag = 4096
	// maxEvents bounds the events of one request.
	maxEvents = 10_000
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members   *cluster.Members
	Processes *cluster.Processes
	Sites     *cluster.Sites
	Events    *cluster.Events
	Budget    *cluster.Budget
	State     *store.State
	Gate      cluster.Gate
	Keys      cluster.Keys
	Readers   *store.Table[subject.Reader]
	Followers *store.Table[subject.Follower]
	AwaitView func(context.Context)
}

// Service is the events service.
type Service struct {
	cfg *config.Master
	Deps
	conn           *rpc.Conn
	log            hclog.Logger
	copies, starts copies
	warnings       loglimit.Log
}

// New subscribes.
func New(cfg *config.Master, deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{cfg: cfg, Deps: deps, conn: conn, log: log}
	s.copies.length, s.starts.length = copyWindow, startWindow
	return s, errors.Join(
		subject.CmdEvent.Endpoint().Serve(conn, 1024, func(ctx context.Context, r subject.MinionRequest) (wire.Raw, error) {
			return wire.Marshal(nil), s.fromMinion(ctx, r)
		}),
		subject.FireEvent.Serve(conn, 256, s.fromMaster),
		subject.NoteEvent.Serve(conn, 256, s.note),
		subject.StoreJob.Serve(conn, 64, s.storeJob),
		subject.ReplayEvents.Serve(conn, 1024, deps.Events.Replay),
		subject.ClaimEvents.Serve(conn, 1024, s.claimEvents),
		subject.PresenceChanges.Subscribe(conn, s.presenceChanged),
		subject.EventOutcomes.Subscribe(conn, s.copies.settle),
		subject.FollowEvents.Serve(conn, 4096, s.follow),
		subject.ForgetFollower.Serve(conn, 4, s.forget),
		subject.EventOutcomes.Subscribe(conn, s.starts.settle),
		serveReaders(deps, conn),
	)
}

// fromMaster also holds a minion to its own tags when it fires through a runner.
func (s *Service) fromMaster(ctx context.Context, e subject.Event) (rpc.None, error) {
	if e.Sender != "" && (!s.mayFire(e.Sender, e.Tag) || s.posesAsAnother(e)) {
		return rpc.None{}, errors.New(
			"a minion may not fire an event that passes for the master's or for another minion's")
	}
	return rpc.None{}, s.Events.Fire(ctx, e)
}

func (s *Service) note(_ context.Context, e subject.Event) (rpc.None, error) {
	s.Events.Note(e)
	return rpc.None{}, nil
}

func (s *Service) storeJob(ctx context.Context, announced subject.AnnouncedJob) (rpc.None, error) {
	job := announced.Job
	job.Origin = s.Members.Boot
	records := []store.Record{store.NewRecord(subject.JobSubject(job.JID), job)}
	return rpc.None{}, s.Events.Log.Append(ctx, append(records, s.Events.Records(announced.Event)...)...)
}

func (s *Service) fromMinion(ctx context.Context, request subject.MinionRequest) error {
	id, load := request.Minion, request.Load
	var events []subject.Event
	fire := func(tag string, data any) {
		if len(tag) > maxTag {
			s.warnings.Warn(s.log, "long tag "+id, "dropped an event whose tag is too long", "minion", id,
				"limit", maxTag, "tag", tag[:200], "dropped", loglimit.DroppedEvent)
		} else if !s.mayFire(id, tag) {
			s.warnings.Warn(s.log, "tag "+id, "dropped an event whose tag a minion may not use", "minion", id,
				"tag", tag[:min(len(tag), 200)], "dropped", loglimit.DroppedEvent)
		} else if e := subject.NewEvent(tag, data).From(id); s.posesAsAnother(e) {
			s.warnings.Warn(s.log, "id "+id, "dropped an event whose id names another minion than its sender",
				"minion", id, "tag", tag[:min(len(tag), 200)], "dropped", loglimit.DroppedEvent)
		} else {
			events = append(events, e)
		}
	}
	items := load.Get("events").Items()
	if len(items) > maxEvents {
		s.warnings.Warn(s.log, "many "+id, "dropped the events past the limit for one request", "minion", id,
			"events", len(items), "limit", maxEvents, "dropped", loglimit.DroppedEvent)
		items = items[:maxEvents]
	}
	if !load.Has("events") {
		fire(load.Text("tag"), load)
	}
	for _, item := range items {
		entry, _ := wire.Split(item)
		data := entry.Get("data")
		if !entry.Has("data") {
			data = item
		} else if !data.IsMap() {
			data = wire.Marshal(value.NewDict("data", data))
		}
		if pretag := load.Text("pretag"); pretag != "" {
			fire(pretag+"/"+entry.Text("tag"), data)
		}
		fire(entry.Text("tag"), data)
	}
	if load.Text("tag") == "_salt_error" {
		s.warnings.Warn(s.log, "error "+id, "a minion reports an error; its _salt_error event has the details",
			"minion", id)
	}
	if len(events) == 0 {
		return nil
	}
	if err := s.Budget.ChargeEvents(id, events); err != nil {
		return err
	}
	return s.store(ctx, id, cmp.Or(request.Bridge, s.Members.Boot), events)
}

// posesAsAnother reports whether an event's id, by which reactor files choose their target, is another minion's.
// Any other id stays, since an engine's event may carry a container's.
func (s *Service) posesAsAnother(e subject.Event) bool {
	data, _ := e.Data.Value().(*value.Dict)
	claimed := data.Text("id")
	key, _ := s.Keys.Get(claimed)
	return claimed != e.Sender && (key.State != subject.KeyAbsent || len(s.Sites.Homes(claimed)) > 0)
}

// mayFire reports whether a tag is open to a minion. Salt's own list leaves out
// salt/auth, returns and other minions' tags, and skips single events altogether.
func (s *Service) mayFire(id subject.MinionID, tag string) bool {
	parts := strings.Split(tag, "/")
	part := func(i int) string {
		if i < len(parts) {
			return parts[i]
		}
		return ""
	}
	switch {
	case tag == "" || len(tag) > maxTag || tag == "key" || tag == "__schedule_return" ||
		part(0) == "natron" || part(0) == "syndic" || part(0) == "minion" && part(1) == "refresh":
		return false
	case part(0) != "salt":
		return true
	case part(1) == "job":
		return (part(3) == "prog" || part(3) == "start") && part(4) == id
	case part(1) == "state_result":
		return part(2) == id || part(3) == id
	case part(1) == "minion" || part(1) == "beacon" || part(1) == "syndic":
		return part(2) == id
	}
	return !slices.Contains([]string{
		"auth", "key", "run", "wheel", "cloud", "cluster", "presence", "netapi", "fileserver", "batch", "stats",
		"reactors",
	}, part(1))
}
