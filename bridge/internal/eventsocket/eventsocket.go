// Package eventsocket serves Salt's local event sockets, for programs that are
// written against salt.utils.event or read the sockets themselves.
//
// Each reader follows the store from the moment it connects, so a slow one
// misses nothing and holds up nobody. One that takes no byte for a minute is cut
// off. Who may connect is decided by the sockets' modes, as under Salt.
package eventsocket

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/unixsock"
)

const (
	// maxPeers bounds the connections to each socket, and maxFired one event that is written to it.
	maxPeers = 512
	maxFired = 64 << 20
	// stallLimit is how long a reader may take over each writeChunk.
	stallLimit = time.Minute
	writeChunk = 64 << 10
	tagEnd     = "\n\n"
)

// Options are the master's options of the same names.
type Options struct {
	SockDir            string
	EventSocketLengths bool
}

// Bridge serves the sockets.
type Bridge struct {
	pages    *pages
	conn     *rpc.Conn
	log      hclog.Logger
	warnings loglimit.Log
	sockets  []socket
}

type socket struct {
	path     string
	listener *net.UnixListener
	// serve is given the end of each log at the moment of the connection.
	serve func(ctx context.Context, peer net.Conn, ends []position) error
}

// New binds the sockets. Close removes them.
func New(options Options, conn *rpc.Conn, log hclog.Logger) (*Bridge, error) {
	b := &Bridge{pages: newPages(conn, options.EventSocketLengths), conn: conn, log: log}
	if err := os.MkdirAll(options.SockDir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot use sock_dir: %w", err)
	}
	for _, s := range []struct {
		name  string
		mode  os.FileMode
		serve func(context.Context, net.Conn, []position) error
	}{
		{"master_event_pub.ipc", 0o660, b.serveReader},
		{"master_event_pull.ipc", 0o600, b.serveWriter},
		// LocalClient takes this one's presence for a running master. Only Salt's own workers ever write to it.
		{"publish_pull.ipc", 0o600, func(context.Context, net.Conn, []position) error {
			return errors.New("publish_pull.ipc takes no jobs: use LocalClient")
		}},
	} {
		path := filepath.Join(options.SockDir, s.name)
		listener, err := unixsock.Listen(path, s.mode)
		if err != nil {
			b.Close()
			return nil, err
		}
		b.sockets = append(b.sockets, socket{path, listener, s.serve})
	}
	return b, nil
}

// Close removes the sockets.
func (b *Bridge) Close() {
	for _, s := range b.sockets {
		_ = s.listener.Close()
		_ = os.Remove(s.path)
	}
}

// Run serves until ctx ends.
func (b *Bridge) Run(ctx context.Context) error {
	var all sync.WaitGroup
	for _, s := range b.sockets {
		context.AfterFunc(ctx, func() { _ = s.listener.Close() })
		all.Go(func() { b.accept(ctx, &all, s) })
	}
	all.Wait()
	return nil
}

func (b *Bridge) accept(ctx context.Context, all *sync.WaitGroup, s socket) {
	places := make(chan struct{}, maxPeers)
	for {
		peer, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			b.warnings.Warn(b.log, "accept", "cannot accept a connection: raise the limit on open files",
				"socket", s.path, "error", err)
			time.Sleep(50 * time.Millisecond)
			continue
		}
		ends, err := b.pages.ends(ctx)
		if err != nil { // the master is stopping
			_ = peer.Close()
			continue
		}
		select {
		case places <- struct{}{}:
		default:
			b.warnings.Warn(b.log, "full "+s.path,
				"refused a connection: a program may be leaving its connections open", "socket", s.path,
				"limit", maxPeers, "refused", loglimit.RefusedConnection)
			_ = peer.Close()
			continue
		}
		all.Go(func() {
			defer func() { <-places }()
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			context.AfterFunc(ctx, func() { _ = peer.Close() })
			if err := s.serve(ctx, peer, ends); err != nil && ctx.Err() == nil {
				b.warnings.Warn(b.log, s.path, "closed a connection", "socket", s.path, "error", err,
					"refused", loglimit.RefusedConnection)
			}
		})
	}
}

func (b *Bridge) serveReader(ctx context.Context, peer net.Conn, ends []position) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		_, _ = io.Copy(io.Discard, peer)
		end(nil)
	}()
	var writing sync.Mutex
	send := func(frames [][]byte) error {
		writing.Lock()
		defer writing.Unlock()
		for _, message := range frames {
			if err := write(peer, message); err != nil {
				return err
			}
		}
		return nil
	}
	for _, at := range ends {
		go func() {
			for ctx.Err() == nil {
				var err error
				if at, err = b.pages.pass(ctx, at, send); err != nil {
					end(err)
				}
			}
		}()
	}
	<-ctx.Done()
	switch err := context.Cause(ctx); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("its program has read nothing for %s, so it may be stopped or stuck", stallLimit)
	case errors.Is(err, context.Canceled), errors.As(err, new(*net.OpError)):
		return nil
	default:
		return err
	}
}

func write(peer net.Conn, message []byte) (err error) {
	for n := 0; len(message) > 0 && err == nil; message = message[n:] {
		_ = peer.SetWriteDeadline(time.Now().Add(stallLimit)) // a closed connection fails the write itself
		n, err = peer.Write(message[:min(len(message), writeChunk)])
	}
	return err
}

// frame returns an event as Salt writes it. Here, unlike on the network, bytes differ from text.
func frame(e subject.Event, withLength bool) []byte {
	body := append([]byte(e.Tag+tagEnd), wire.MarshalModern(e.Data.Value())...)
	message := wire.MarshalModern(value.NewDict("head", value.NewDict(), "body", body))
	if withLength {
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)
	}
	return message
}

// serveWriter fires each event that a program writes. It is read again only once that is stored.
func (b *Bridge) serveWriter(ctx context.Context, peer net.Conn, _ []position) error {
	in := &io.LimitedReader{R: peer}
	messages := msgpack.NewDecoder(in)
	for {
		in.N = maxFired
		first, err := messages.PeekCode()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && !msgpcode.IsFixedMap(first) { // 3006.26 and 3008 write the length first
			err = messages.ReadFull(make([]byte, 4))
		}
		var body []byte
		if err == nil {
			body, err = readBody(messages)
		}
		if err != nil {
			return fmt.Errorf("expected an event of up to %d MiB, as salt.utils.event writes it: %w", maxFired>>20, err)
		}
		tag, data, _ := bytes.Cut(body, []byte(tagEnd))
		fields, err := wire.UnmarshalDict(data)
		if len(tag) == 0 || len(data) == 0 || err != nil {
			return errors.Join(fmt.Errorf("the event %.200q needs a tag, and a map as its data", tag), err)
		}
		// Whoever fires and leaves at once still has it stored.
		event := subject.NewEvent(string(tag), fields)
		if _, err := subject.FireEvent.Call(context.WithoutCancel(ctx), b.conn, event); err != nil {
			return fmt.Errorf("the event %.200q is lost: %w", tag, err)
		}
	}
}

// readBody reads {head: {}, body: BYTES}, in either order.
func readBody(messages *msgpack.Decoder) (body []byte, err error) {
	n, err := messages.DecodeMapLen()
	for ; n > 0 && err == nil; n-- {
		var key []byte
		key, err = readBytes(messages)
		if string(key) == "body" {
			body, err = readBytes(messages)
		} else if err == nil {
			var entries int
			entries, err = messages.DecodeMapLen()
			if entries > 0 {
				err = fmt.Errorf("its %.40q is not empty", key)
			}
		}
	}
	return body, err
}

// readBytes reads a text or bytes. The library would allocate whatever length they claim.
func readBytes(messages *msgpack.Decoder) ([]byte, error) {
	n, err := messages.DecodeBytesLen()
	if err != nil {
		return nil, err
	} else if n > maxFired {
		return nil, fmt.Errorf("it has %d bytes", n)
	}
	read, err := io.ReadAll(io.LimitReader(messages.Buffered(), int64(n)))
	if err == nil && len(read) < n {
		err = io.ErrUnexpectedEOF
	}
	return read, err
}
