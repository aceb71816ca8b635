package sites

import (
	"context"
	"errors"
	"time"

	"github.com/natron-salt/natron/internal/busapi/feed"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// feedWait is how long an empty ReadFeed is held.
const feedWait = 2 * time.Second

// serveFeeds gives the site's syndics what is to go up.
func (s *Service) serveFeeds(conn *rpc.Conn) error {
	s.sender = &feed.Sender{
		Deps: s.Feed, Master: s.Members.Name, Wait: feedWait,
		NameOf: func(e subject.Event) subject.MinionID { return s.Sites.NameOf(nil, e) },
	}
	return errors.Join(
		subject.ReadFeed.Serve(conn, 64, s.sender.Read),
		subject.ListBoots.Serve(conn, 4, func(context.Context, rpc.None) ([]rpc.BootID, error) {
			return s.sender.Boots(), nil
		}),
		subject.NoteFed.Serve(conn, 16, func(ctx context.Context, note subject.FedNote) (rpc.None, error) {
			return rpc.None{}, s.sender.Note(ctx, note)
		}),
		subject.ListAbove.Serve(conn, 1, func(ctx context.Context, listing subject.Listing) (rpc.None, error) {
			return rpc.None{}, s.sender.List(ctx, listing)
		}),
	)
}
