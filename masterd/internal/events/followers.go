package events

import (
	"context"
	"fmt"
	"maps"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

const (
	// A stored position may have maxSpans. Past keptBoots it loses the boots that the log no longer knows.
	maxSpans  = 10_000
	keptBoots = 1000
)

// follow serves the durable positions of bus/client.
func (s *Service) follow(ctx context.Context, query subject.FollowQuery) (page subject.Followed, err error) {
	if !validName(query.Name) {
		return page, fmt.Errorf("%.80q cannot name a position: use up to 64 letters, digits, - and _", query.Name)
	}
	follower := subject.Follower{Owner: query.Owner, Name: query.Name, Have: query.Have}
	if query.Open {
		if stored, known := s.Followers.Get(follower.Row()); known {
			return subject.Followed{Passed: stored.Have}, nil
		}
		if follower.Have, err = s.Events.PositionSince(ctx, query.Since); err != nil {
			return page, unavailable(err)
		}
		err = s.save(ctx, follower)
		s.State.AwaitCopy(ctx) // another master would start it at its own present
		return subject.Followed{Passed: follower.Have}, err
	}
	if query.Save {
		err = s.save(ctx, follower)
	}
	if err != nil || query.Last {
		return page, err
	}
	page, err = s.Events.Follow(ctx, query)
	return page, unavailable(err)
}

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return rpc.Errorf(rpc.Unavailable, "%v", err)
}

func (s *Service) save(ctx context.Context, follower subject.Follower) error {
	follower.Have = store.Union(follower.Have)
	if len(follower.Have) > keptBoots {
		maps.DeleteFunc(follower.Have, func(boot rpc.BootID, _ store.Spans) bool {
			return len(s.Events.Log.Spans(boot))+len(s.Events.Returns.Spans(boot)) == 0
		})
	}
	size := 0
	for boot, spans := range follower.Have {
		size += len(spans) + len(boot)/64
	}
	if size > maxSpans {
		return fmt.Errorf("the position %s has over %d gaps, so it cannot be stored", follower.Name, maxSpans)
	}
	if err := cluster.CheckRoomFor(s.Followers, follower); err != nil {
		return err
	}
	return unavailable(s.Followers.Put(ctx, follower.Row(), follower))
}

func (s *Service) forget(ctx context.Context, query subject.FollowQuery) (rpc.None, error) {
	row := subject.Follower{Owner: query.Owner, Name: query.Name}.Row()
	if _, known := s.Followers.Get(row); !known {
		return rpc.None{}, fmt.Errorf("there is no position %.80q", query.Name)
	}
	return rpc.None{}, s.State.Append(ctx, s.Followers.Deletion(row))
}
