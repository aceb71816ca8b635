// Package gateway answers one reader's JetStream requests, so that the reader never reaches the store itself.
//
// The reader knows its scope's stream as EVENTS. Its consumers have its owner's mark before their names, which no
// request can get past. A durable consumer's progress is stored as a position in the log, so the master to which the
// reader moves makes the consumer anew at the first event that it lacks.
//
// Events do not pass through here: a pull is handed on with its reply subject, and the store answers it.
package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/cache"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

// The subjects in a reader's account. The reader may publish under API and Acks, and the gateway under Pulls and
// Acknowledged, which the account imports from the store.
const (
	API          = "$JS." + subject.StoreDomain + ".API."
	Acks         = "$JS.ACK."
	Pulls        = "$JS.gateway.pull."
	Acknowledged = "$JS.gateway.ack."
	Inbox        = "_INBOX."
)

const (
	requestTimeout = 10 * time.Second
	// What may wait for one kind of a reader's requests. More is dropped.
	backlogRequests, backlogBytes = 65536, 8 << 20
	maxRequest                    = 64 << 10
	maxName                       = 200
)

// Store is what all gateways of a master share.
type Store struct {
	// NATS is a connection to the streams.
	NATS *nats.Conn
	// Reachable reports whether a pull would reach the store. For a moment after a start it would not.
	Reachable func() bool
	// Master is this master's id.
	Master    string
	Events    *store.Log
	State     *store.State
	Followers *store.Table[subject.Follower]
	Log       hclog.Logger
	// Peers returns the other masters that are in reach, and Conn carries the requests to them.
	Peers func() []cluster.Peer
	Conn  *rpc.Conn
}

// Gateway serves one reader.
type Gateway struct {
	Store
	reader subject.Reader
	conn   *nats.Conn
	stream string
	mark   string
	stop   context.CancelFunc
	saving sync.WaitGroup

	// changing is held while a consumer is made, moved, deleted or saved.
	changing sync.Mutex

	mu sync.Mutex
	// used has the durable consumers whose progress is to be saved, with the rounds for which that is so.
	used map[string]int
	// current has the durable consumers that are known to be in this master's store.
	current *cache.LRU[string, bool]
}

// Start answers on conn, which is in the reader's account, until Close.
func Start(s Store, reader subject.Reader, conn *nats.Conn) (*Gateway, error) {
	ctx, stop := context.WithCancel(context.Background())
	g := &Gateway{
		Store: s, reader: reader, conn: conn, stream: reader.Scope.Stream(), mark: markOf(reader), stop: stop,
		used: map[string]int{}, current: cache.New[string, bool](subject.MaxFollowers),
	}
	const events = store.EventsName
	var err error
	for name, handle := range map[string]func(context.Context, *nats.Msg){
		API + "INFO":                               g.answering(g.accountInfo),
		API + "STREAM.INFO." + events:              g.answering(g.streamInfo),
		API + "STREAM.NAMES":                       g.answering(g.streamNames),
		API + "STREAM.LIST":                        g.answering(g.streamList),
		API + "CONSUMER.NAMES." + events:           g.answering(g.consumerNames),
		API + "CONSUMER.LIST." + events:            g.answering(g.consumerList),
		API + "CONSUMER.CREATE." + events:          g.answering(g.create),
		API + "CONSUMER.CREATE." + events + ".>":   g.answering(g.create),
		API + "CONSUMER.INFO." + events + ".*":     g.answering(g.consumerInfo),
		API + "CONSUMER.DELETE." + events + ".*":   g.answering(g.remove),
		API + "CONSUMER.MSG.NEXT." + events + ".*": g.pull,
		Acks + g.stream + ".>":                     g.acknowledge,
	} {
		sub, failed := conn.Subscribe(name, func(msg *nats.Msg) {
			// NATS does not check a reply subject, and an answer would be written wherever it points.
			if len(msg.Data) <= maxRequest && (msg.Reply == "" || strings.HasPrefix(msg.Reply, Inbox)) {
				handle(ctx, msg)
			}
		})
		if failed == nil {
			failed = sub.SetPendingLimits(backlogRequests, backlogBytes)
		}
		err = errors.Join(err, failed)
	}
	g.saving.Go(func() { g.keepSaving(ctx) })
	if err = cmp.Or(err, conn.Flush()); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// Close saves the progress, and closes the connection.
func (g *Gateway) Close() {
	g.stop()
	g.saving.Wait()
	g.conn.Close()
}

func markOf(reader subject.Reader) string { return reader.Owner() + "_" }

func lastToken(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }

// answering sends what a handler returns, or its error in JetStream's form.
func (g *Gateway) answering(handle func(context.Context, *nats.Msg) (any, error)) func(context.Context, *nats.Msg) {
	return func(ctx context.Context, msg *nats.Msg) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		answer, err := handle(ctx, msg)
		if err != nil {
			refusal, known := errors.AsType[*server.ApiError](err)
			if !known {
				refusal = &server.ApiError{Code: http.StatusServiceUnavailable, Description: err.Error()}
			}
			answer = server.ApiResponse{Error: refusal}
		}
		text, _ := json.Marshal(answer) // JetStream's own types always encode
		_ = msg.Respond(text)           // the reader may have gone
	}
}

func badRequest(format string, args ...any) error {
	return &server.ApiError{
		Code: http.StatusBadRequest, ErrCode: uint16(server.JSBadRequestErr), Description: fmt.Sprintf(format, args...),
	}
}

// ask makes a request of the store. A refusal is a *server.ApiError.
func (s Store) ask(ctx context.Context, what string, request []byte, into any) error {
	reply, err := s.NATS.RequestWithContext(ctx, "$JS.API."+what, request)
	if err != nil {
		return err
	}
	var outcome server.ApiResponse
	if err := errors.Join(json.Unmarshal(reply.Data, &outcome), json.Unmarshal(reply.Data, into)); err != nil {
		return err
	}
	return outcome.ToError()
}

func (g *Gateway) accountInfo(ctx context.Context, _ *nats.Msg) (any, error) {
	var info server.JSApiAccountInfoResponse
	return &info, g.ask(ctx, "INFO", nil, &info)
}

func (g *Gateway) streamInfo(ctx context.Context, msg *nats.Msg) (any, error) {
	return g.describeStream(ctx, msg.Data)
}

func (g *Gateway) describeStream(ctx context.Context, request []byte) (*server.JSApiStreamInfoResponse, error) {
	var info server.JSApiStreamInfoResponse
	if err := g.ask(ctx, "STREAM.INFO."+g.stream, request, &info); err != nil {
		return nil, err
	}
	info.Config.Name = store.EventsName
	return &info, nil
}

// described returns a consumer under the names that its reader knows.
func (g *Gateway) described(kind string, info *server.ConsumerInfo) *server.JSApiConsumerInfoResponse {
	info.Stream = store.EventsName
	for _, name := range []*string{&info.Name, &info.Config.Name, &info.Config.Durable} {
		*name = strings.TrimPrefix(*name, g.mark)
	}
	return &server.JSApiConsumerInfoResponse{ApiResponse: server.ApiResponse{Type: kind}, ConsumerInfo: info}
}

func (g *Gateway) consumerInfo(ctx context.Context, msg *nats.Msg) (any, error) {
	g.changing.Lock()
	defer g.changing.Unlock()
	info, err := g.find(ctx, lastToken(msg.Subject))
	if err != nil {
		return nil, err
	}
	return g.described(server.JSApiConsumerInfoResponseType, info), nil
}

func (g *Gateway) create(ctx context.Context, msg *nats.Msg) (any, error) {
	var request server.CreateConsumerRequest
	if err := json.Unmarshal(msg.Data, &request); err != nil {
		return nil, badRequest("the request cannot be read: %v", err)
	}
	config := request.Config
	name := cmp.Or(config.Durable, config.Name, rpc.RandomHex(8))
	odd := func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r) || strings.ContainsRune(`.*>/\`, r)
	}
	switch {
	case len(name) > maxName || strings.ContainsFunc(name, odd):
		return nil, badRequest("a consumer's name has up to %d bytes, and no space, dot, slash or wildcard", maxName)
	case config.DeliverSubject != "" || config.Direct || config.Sourcing:
		return nil, badRequest("only pull consumers are served: leave out the deliver subject")
	}
	g.changing.Lock()
	defer g.changing.Unlock()
	old, err := g.find(ctx, name)
	if err == nil { // it may have been moved here, and then starts elsewhere than its reader once said
		config.DeliverPolicy = old.Config.DeliverPolicy
		config.OptStartSeq, config.OptStartTime = old.Config.OptStartSeq, old.Config.OptStartTime
	} else if !isMissing(err) {
		return nil, err
	}
	info, err := g.add(ctx, name, config, request.Action)
	if err != nil {
		return nil, err
	}
	return g.described(server.JSApiConsumerCreateResponseType, info), nil
}

func (g *Gateway) remove(ctx context.Context, msg *nats.Msg) (any, error) {
	name := lastToken(msg.Subject)
	g.changing.Lock()
	defer g.changing.Unlock()
	if _, err := g.find(ctx, name); err != nil {
		return nil, err
	}
	if follower, durable := g.follower(name); durable {
		if err := g.State.Append(ctx, g.Followers.Deletion(follower.Row())); err != nil {
			return nil, err
		}
	}
	return server.JSApiConsumerDeleteResponse{
		ApiResponse: server.ApiResponse{Type: server.JSApiConsumerDeleteResponseType}, Success: true,
	}, g.delete(ctx, g.stream, g.mark+name)
}

func (g *Gateway) pull(ctx context.Context, msg *nats.Msg) {
	for start := time.Now(); !g.Reachable() && time.Since(start) < requestTimeout; {
		if !sleep.For(ctx, 10*time.Millisecond) {
			return
		}
	}
	name := lastToken(msg.Subject)
	if !g.isCurrent(name) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		g.changing.Lock()
		_, _ = g.find(ctx, name) // without the consumer the pull gets no answer, and the client then asks after it
		g.changing.Unlock()
	}
	g.handOn(Pulls+g.mark+name, msg)
	g.markUsed(name)
}

func (g *Gateway) acknowledge(_ context.Context, msg *nats.Msg) {
	rest := strings.TrimPrefix(msg.Subject, Acks+g.stream+".")
	consumer, _, _ := strings.Cut(rest, ".")
	if name, own := strings.CutPrefix(consumer, g.mark); own {
		g.handOn(Acknowledged+rest, msg)
		g.markUsed(name)
	}
}

func (g *Gateway) handOn(to string, msg *nats.Msg) {
	if err := g.conn.PublishMsg(&nats.Msg{Subject: to, Reply: msg.Reply, Data: msg.Data}); err != nil {
		g.Log.Debug("cannot hand on a reader's request", "reader", g.reader.Name, "error", err)
	}
}
