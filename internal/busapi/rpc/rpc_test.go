package rpc_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// overBoth runs a test through the shortcut in memory, and through NATS.
func overBoth(t *testing.T, test func(t *testing.T, server, caller *rpc.Conn)) {
	for name, dial := range map[string]func(*bustest.Bus) *rpc.Conn{
		"direct": (*bustest.Bus).Conn, "nats": (*bustest.Bus).Dial,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := bustest.Open(t)
			test(t, b.Conn(), dial(b))
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var echo = rpc.NewEndpoint[[]byte, []byte]("echo")

func TestALargeMessageArrivesWhole(t *testing.T) {
	overBoth(t, func(t *testing.T, server, caller *rpc.Conn) {
		check(t, echo.Serve(server, 1, func(_ context.Context, request []byte) ([]byte, error) { return request, nil }))
		large := make([]byte, 3*rpc.MaxPayload)
		bustest.Must(rand.Read(large))
		if !bytes.Equal(bustest.Must(echo.Call(t.Context(), caller, large)), large) {
			t.Error("it has changed")
		}
	})
}

func TestAnErrorCrossesAsItsCodeAndText(t *testing.T) {
	overBoth(t, func(t *testing.T, server, caller *rpc.Conn) {
		fail := rpc.NewEndpoint[string, rpc.None]("fail")
		check(t, fail.Serve(server, 1, func(_ context.Context, how string) (rpc.None, error) {
			switch how {
			case "forbidden":
				return rpc.None{}, fmt.Errorf("wrapped: %w", rpc.Errorf(rpc.Forbidden, "no"))
			case "sentinel":
				return rpc.None{}, rpc.ErrNoService
			}
			panic("on purpose")
		}))
		for how, want := range map[string]rpc.Error{
			"forbidden": {Code: rpc.Forbidden, Text: "wrapped: no"},
			"sentinel":  {Code: rpc.Failed, Text: rpc.ErrNoService.Error()},
			"panic":     {Code: rpc.Failed, Text: "internal error in fail; the master's log has the details"},
		} {
			_, err := fail.Call(t.Context(), caller, how)
			if got, ok := errors.AsType[*rpc.Error](err); !ok || *got != want || errors.Is(err, rpc.ErrNoService) {
				t.Errorf("%s: got %#v", how, err)
			}
		}
		_, err := rpc.NewEndpoint[rpc.None, rpc.None]("absent").Call(t.Context(), caller, rpc.None{})
		if !errors.Is(err, rpc.ErrNoService) || rpc.CodeOf(err) != "" {
			t.Errorf("with no handler: %v", err)
		}
	})
}

func TestCallerAndHandlerShareNoMemory(t *testing.T) {
	overBoth(t, func(t *testing.T, server, caller *rpc.Conn) {
		kept := wire.Marshal("kept")
		check(t, subject.ServeCommands(server, 1, map[subject.Command]subject.CommandHandler{
			subject.CmdMine: func(_ context.Context, _ subject.MinionID, load wire.Fields) (any, error) {
				clear(load.Get("data"))
				return kept, nil
			},
		}))
		raw := rpc.NewEndpoint[wire.Raw, wire.Raw]("raw")
		check(t, raw.Serve(server, 1, func(_ context.Context, request wire.Raw) (wire.Raw, error) {
			clear(request)
			return kept, nil
		}))
		page := subject.Page{Events: []subject.Event{{Data: kept}}}
		check(t, subject.Follow.Serve(server, 1, func(context.Context, subject.FollowRequest) (subject.Page, error) {
			return page, nil
		}))

		sent := wire.Marshal("sent")
		request := subject.MinionRequest{Minion: "web", Load: wire.Fields{{Key: "data", Value: sent}}}
		clear(bustest.Must(subject.CmdMine.Endpoint().Call(t.Context(), caller, request)))
		clear(bustest.Must(raw.Call(t.Context(), caller, sent)))
		clear(bustest.Must(subject.Follow.Call(t.Context(), caller, subject.FollowRequest{})).Events[0].Data)
		if sent.Value() != "sent" || kept.Value() != "kept" {
			t.Errorf("the caller's is now %q, and the handler's %q", sent, kept)
		}
	})
}

func TestAGivenRequestArrivesAsACalledOneDoes(t *testing.T) {
	overBoth(t, func(t *testing.T, server, caller *rpc.Conn) {
		mine := subject.CmdMine.Endpoint()
		check(t, mine.Serve(server, 1, func(_ context.Context, r subject.MinionRequest) (wire.Raw, error) {
			return wire.Marshal(fmt.Sprint(r)), nil
		}))
		load := wire.Fields{{Key: "data", Value: wire.Marshal("sent")}}
		request := subject.MinionRequest{Minion: "web", Bridge: "edge", Deleted: 7, Load: load}
		want := fmt.Sprint(request)
		if got := bustest.Must(mine.Give(t.Context(), caller, request)).Value(); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestAHandlerHasTheDeadlineButNotTheContextOfItsCaller(t *testing.T) {
	overBoth(t, func(t *testing.T, server, caller *rpc.Conn) {
		type key struct{}
		deadline := time.Now().Add(time.Hour)
		ctx, cancel := context.WithDeadline(context.WithValue(t.Context(), key{}, 1), deadline)
		defer cancel()
		left, seen := make(chan struct{}), make(chan string, 1)
		check(t, subject.ServeCommands(server, 1, map[subject.Command]subject.CommandHandler{
			subject.CmdReturn: func(ctx context.Context, _ subject.MinionID, _ wire.Fields) (any, error) {
				cancel()
				<-left
				own, _ := ctx.Deadline()
				seen <- fmt.Sprint(ctx.Err(), ctx.Value(key{}), own.Sub(deadline).Abs() < time.Second)
				return nil, nil
			},
		}))
		_, err := subject.CmdReturn.Endpoint().Call(ctx, caller, subject.MinionRequest{})
		close(left)
		if got := <-seen; !errors.Is(err, context.Canceled) || got != "<nil> <nil> true" {
			t.Errorf("the caller got %v, and the handler saw %s", err, got)
		}
	})
}

func TestARequestThatWaitsPastItsDeadlineIsNotRun(t *testing.T) {
	overBoth(t, func(t *testing.T, server, caller *rpc.Conn) {
		ran, release := make(chan string, 4), make(chan struct{})
		check(t, echo.Serve(server, 1, func(_ context.Context, request []byte) ([]byte, error) {
			ran <- string(request)
			<-release
			return nil, nil
		}))
		go func() { _, _ = echo.Call(t.Context(), caller, []byte("first")) }()
		<-ran
		for _, timeout := range []time.Duration{-time.Second, 20 * time.Millisecond} {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			_, err := echo.Call(ctx, caller, []byte("late"))
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("with %v: %v", timeout, err)
			}
		}
		passed := time.Now().Add(2 * time.Millisecond) // a deadline travels in whole milliseconds
		bustest.Await(t, "the deadline", func() bool { return time.Now().After(passed) })
		close(release)
		bustest.Must(echo.Call(t.Context(), caller, []byte("last")))
		if got := <-ran; got != "last" {
			t.Errorf("ran %s", got)
		}
	})
}

func TestClosingEndsACallAndAService(t *testing.T) {
	overBoth(t, func(t *testing.T, server, caller *rpc.Conn) {
		started := make(chan struct{})
		check(t, echo.Serve(server, 1, func(ctx context.Context, _ []byte) ([]byte, error) {
			close(started)
			<-ctx.Done()
			return nil, ctx.Err()
		}))
		go func() {
			<-started
			server.Close()
		}()
		if _, err := echo.Call(t.Context(), caller, nil); rpc.CodeOf(err) != rpc.Failed {
			t.Errorf("while the service closed: %v", err)
		}
		bustest.Await(t, "the service to go", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := echo.Call(ctx, caller, nil)
			return errors.Is(err, rpc.ErrNoService)
		})
		caller.Close()
		if _, err := echo.Call(t.Context(), caller, nil); !errors.Is(err, rpc.ErrClosed) {
			t.Errorf("on a closed connection: %v", err)
		}
	})
}

func TestForeignBytesCannotExhaustTheReader(t *testing.T) {
	for _, body := range []string{
		"\x81\xa1x" + strings.Repeat("\x91", 1<<20),
		"\x81\xa4Gone\xdd\xff\xff\xff\xff", "\x81\xa4Rows\xdf\x01\x00\x00\x00", "",
	} {
		if rpc.DecodeForeign([]byte(body), new(subject.InventoryChange)) == nil {
			t.Errorf("%.20q is accepted", body)
		}
	}
}
