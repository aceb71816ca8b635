package gateway

import (
	"context"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/busapi/store"
)

// onePage says that a listing is complete.
func onePage(total int) server.ApiPaged { return server.ApiPaged{Total: total, Limit: max(total, 1)} }

func (g *Gateway) streamNames(context.Context, *nats.Msg) (any, error) {
	return server.JSApiStreamNamesResponse{
		ApiResponse: server.ApiResponse{Type: server.JSApiStreamNamesResponseType},
		ApiPaged:    onePage(1), Streams: []string{store.EventsName},
	}, nil
}

func (g *Gateway) streamList(ctx context.Context, _ *nats.Msg) (any, error) {
	info, err := g.describeStream(ctx, nil)
	if err != nil {
		return nil, err
	}
	return server.JSApiStreamListResponse{
		ApiResponse: server.ApiResponse{Type: server.JSApiStreamListResponseType},
		ApiPaged:    onePage(1), Streams: []*server.StreamInfo{info.StreamInfo},
	}, nil
}

// durables returns the names of the reader's durable consumers, on whichever master they were last used.
func (g *Gateway) durables() []string {
	names, owner := []string{}, g.reader.Owner()
	for _, follower := range g.Followers.All() {
		if follower.Consumer && follower.Owner == owner {
			names = append(names, follower.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (g *Gateway) consumerNames(context.Context, *nats.Msg) (any, error) {
	names := g.durables()
	return server.JSApiConsumerNamesResponse{
		ApiResponse: server.ApiResponse{Type: server.JSApiConsumerNamesResponseType},
		ApiPaged:    onePage(len(names)), Consumers: names,
	}, nil
}

// consumerList names as missing the consumers that were last used on another master. To describe one would move it here.
func (g *Gateway) consumerList(ctx context.Context, _ *nats.Msg) (any, error) {
	g.changing.Lock()
	defer g.changing.Unlock()
	all := []*server.ConsumerInfo{}
	var elsewhere []string
	for _, name := range g.durables() {
		if follower, _ := g.follower(name); follower.Master != g.Master {
			elsewhere = append(elsewhere, name)
			continue
		}
		info, err := g.find(ctx, name)
		if err != nil {
			return nil, err
		}
		all = append(all, g.described(server.JSApiConsumerInfoResponseType, info).ConsumerInfo)
	}
	return server.JSApiConsumerListResponse{
		ApiResponse: server.ApiResponse{Type: server.JSApiConsumerListResponseType},
		ApiPaged:    onePage(len(all)), Consumers: all, Missing: elsewhere,
	}, nil
}
