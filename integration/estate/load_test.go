package estate

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// target is one of Salt's, with the test's own idea of whom it means.
type target struct {
	kind, expression string
	means            func(place) bool
}

func everyone() target { return target{"glob", "*", func(place) bool { return true }} }

func withRole(role string) target {
	return target{"grain", "role:" + role, func(p place) bool { return p.role == role }}
}

func only(id string, s *site) target {
	return target{"glob", id + "@" + s.name, func(p place) bool { return p.id == id && p.site == s }}
}

// targets are those that the masters of a site take in turn. Only the first reaches the stock minion, whose jobs are dear.
func (e *estate) targets(from *site) []target {
	all := []target{
		everyone(), withRole("web"), withRole("db"),
		{"list", "sim1,native", func(p place) bool { return p.id == "sim1" || p.id == "native" }},
		{"compound", "G@role:web and not native", func(p place) bool { return p.role == "web" && p.id != "native" }},
	}
	for _, s := range e.sites {
		if s.within(from) {
			all = append(all, only("sim0", s), only("native", s))
		}
	}
	return all
}

// startLoad has every master publish a job, and a minion of every site send an event, once in each interval.
func (e *estate) startLoad(interval time.Duration) {
	ctx, stop := context.WithCancel(e.t.Context())
	e.load, e.stopLoad = ctx, func() { stop(); e.steady.Wait() }
	e.t.Cleanup(e.stopLoad)
	if e.rollouts != nil {
		e.steady.Go(func() { e.rollouts.keepStarting(ctx, interval) })
	}
	for _, s := range e.sites {
		for i, m := range s.masters {
			e.steady.Go(func() {
				pause(ctx, interval*time.Duration(i)/3)
				for targets := e.targets(s); pause(ctx, interval); i++ {
					to := targets[i%len(targets)]
					e.publishAndAsk(ctx, s, m, to, i/len(targets)%2 == 1)
				}
			})
		}
		e.steady.Go(func() {
			for pause(ctx, interval) {
				_, _ = e.tick(ctx, s, false) // as above
			}
		})
	}
}

func request(to target, token string) subject.JobRequest {
	return subject.JobRequest{
		Target:   subject.Target{Expression: wire.Marshal(to.expression), Type: to.kind},
		Function: wire.Marshal("cmd.run"), Args: wire.Marshal(value.NewList(command(token))),
	}
}

func publish(ctx context.Context, m *harness.Node, to target, token string) error {
	_, err := ask(ctx, m, subject.Publish, request(to, token))
	return err
}

// tick sends an event from a site, and does not send it again, since that would be a second one.
func (e *estate) tick(ctx context.Context, s *site, calm bool) (name string, err error) {
	h := e.history
	h.with(func() {
		name = fmt.Sprint("tick", len(h.ticks))
		h.ticks[name] = tick{from: s}
	})
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_, err = s.ticker.Send(ctx, "_minion_event", "tag", "estate/tick/"+name, "data", value.NewDict("name", name))
	if err == nil {
		h.with(func() { h.ticks[name] = tick{s, uptime(), calm} })
	}
	return name, err
}

// awaitTick sends ticks until one is acknowledged, and returns its name.
func (e *estate) awaitTick(s *site, calm bool) (name string) {
	harness.Await(e.t, "an event to be taken", func() (err error) {
		name, err = e.tick(e.t.Context(), s, calm)
		return err
	})
	return name
}

// reader is how a program outside reaches the first master of the top.
type reader struct{ URL, CA, Nkey string }

func (e *estate) addReader() reader {
	m := e.top.masters[0]
	var printed map[string]reader
	m.Run("natron", "reader", "add", "checker", "--dir", m.Path("reader"), "--out=json").Want(0).JSON(&printed)
	return printed["checker"]
}

// follow reads the ticks through a durable consumer until ctx ends, with a new connection after every error.
func (e *estate) follow(ctx context.Context, r reader) {
	for pause(ctx, 200*time.Millisecond) {
		_ = e.readTicks(ctx, r) // the checker finds what it has missed
	}
}

// dialEvents reaches the top's stream EVENTS, which under bus.store_url is on that cluster.
func (e *estate) dialEvents(r reader) (jetstream.JetStream, error) {
	if e.top.storeURL != "" {
		conn, err := nats.Connect(e.top.storeURL, nats.NoReconnect())
		if err != nil {
			return nil, err
		}
		return jetstream.New(conn)
	}
	key, err := nats.NkeyOptionFromSeed(r.Nkey)
	if err != nil {
		return nil, err
	}
	conn, err := nats.Connect(r.URL, key, nats.RootCAs(r.CA), nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	return jetstream.NewWithDomain(conn, "natron")
}

func (e *estate) readTicks(ctx context.Context, r reader) error {
	js, err := e.dialEvents(r)
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	consumer, err := js.CreateOrUpdateConsumer(attempt, "EVENTS", jetstream.ConsumerConfig{Durable: "checker", FilterSubject: "ev.estate.tick.*", AckWait: 2 * time.Second})
	// Each connection ends after a while, so that the soak sees readers come and go.
	for until := time.Now().Add(20 * time.Second); err == nil && ctx.Err() == nil && time.Now().Before(until); {
		var batch jetstream.MessageBatch
		if batch, err = consumer.Fetch(100, jetstream.FetchMaxWait(time.Second)); err != nil {
			break
		}
		for msg := range batch.Messages() {
			var event struct{ Tag string }
			if json.Unmarshal(msg.Data(), &event) == nil {
				e.history.with(func() { e.history.read[path.Base(event.Tag)] = true })
			}
			_ = msg.Ack() // it comes again otherwise
		}
		err = batch.Error()
	}
	return err
}

func pick[T any](intN func(int) int, from []T, but ...T) T {
	rest := slices.DeleteFunc(slices.Clone(from), func(x T) bool {
		return slices.ContainsFunc(but, func(y T) bool { return any(x) == any(y) })
	})
	return rest[intN(len(rest))]
}
