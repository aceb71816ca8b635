// Package zmtp speaks ZeroMQ's transport protocol on one connection, as much of
// it as Salt uses: ROUTER to REQ, and PUB to SUB.
//
// go-zeromq/zmq4 does the greeting and the READY exchange. Its socket types and
// frame reader are not used, because they cannot face strangers: one silent peer
// blocks their accept loop, one stalled subscriber blocks all, and a frame
// header is believed whatever it claims. Here every read has a size limit and
// may have a deadline, and memory grows only with the bytes that really arrive.
package zmtp

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	flagMore    = 1
	flagLong    = 2
	flagCommand = 4

	// maxFrames bounds the frames of one message. Salt sends one or two.
	maxFrames = 4
	// maxCommand bounds a command frame, such as READY or PING.
	maxCommand = 1024
	// A frame of up to freeBytes is read without asking Conn.Reserve.
	freeBytes = 256 << 10
	// stallLimit is how long a peer may take over each next part of a message it has begun.
	stallLimit = 60 * time.Second
	// writeChunk is how much must leave within each Conn.WriteTimeout.
	writeChunk = 256 << 10
)

// Conn is an open connection. One goroutine receives; any may send.
// Set the fields before the first Recv.
type Conn struct {
	// IdleTimeout fails Recv when nothing, not even a PONG, arrives for so long. Zero waits for ever.
	IdleTimeout time.Duration
	// WriteTimeout fails a send to a peer that has stopped reading. It is 30 s unless changed.
	WriteTimeout time.Duration
	// OnPong, if set, is called from Recv with the token of the Ping that was answered.
	OnPong func(token uint64)
	// Reserve, if set, is asked before a large frame of n bytes is read. It may wait, or refuse.
	Reserve func(n int) error

	conn    net.Conn
	in      *bufio.Reader
	sending sync.Mutex
	waiting bool // a read deadline is set
}

// Close closes the connection, and so ends a Recv or Send in progress.
func (c *Conn) Close() error { return c.conn.Close() }

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() net.Addr { return c.conn.RemoteAddr() }

// Recv returns the frames of the next message, which may hold limit bytes in
// all. Meanwhile it answers PING. After an error the connection is of no use.
func (c *Conn) Recv(limit int) ([][]byte, error) {
	var frames [][]byte
	room := limit
	for {
		flags, size, err := c.header(len(frames) > 0)
		if err != nil {
			return nil, err
		}
		if flags&flagCommand != 0 {
			if err := c.command(size); err != nil {
				return nil, err
			}
			continue
		}
		if size > uint64(room) {
			return nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, limit)
		}
		if len(frames) == maxFrames {
			return nil, fmt.Errorf("a message has more than %d frames", maxFrames)
		}
		body, err := c.body(int(size))
		if err != nil {
			return nil, err
		}
		room -= len(body)
		if frames = append(frames, body); flags&flagMore == 0 {
			return frames, nil
		}
	}
}

// allow sets the time for the next n bytes, unless they are here already. Zero is no limit.
func (c *Conn) allow(n int, limit time.Duration) {
	switch {
	case c.in.Buffered() >= n:
	case limit > 0:
		c.waiting = true
		_ = c.conn.SetReadDeadline(time.Now().Add(limit)) // a closed connection fails the read itself
	case c.waiting:
		c.waiting = false
		_ = c.conn.SetReadDeadline(time.Time{})
	}
}

func (c *Conn) header(begun bool) (flags byte, size uint64, err error) {
	if begun {
		c.allow(1, stallLimit)
	} else {
		c.allow(1, c.IdleTimeout)
	}
	if flags, err = c.in.ReadByte(); err != nil {
		return 0, 0, err
	}
	n := 1
	if flags&flagLong != 0 {
		n = 8
	}
	c.allow(n, stallLimit)
	length, err := c.in.Peek(n)
	for _, b := range length {
		size = size<<8 | uint64(b)
	}
	_, _ = c.in.Discard(len(length))
	return flags, size, err
}

func (c *Conn) body(size int) ([]byte, error) {
	if size > freeBytes && c.Reserve != nil {
		if err := c.Reserve(size); err != nil {
			return nil, err
		}
	}
	body := []byte{}
	for len(body) < size {
		if len(body) == cap(body) {
			body = append(make([]byte, 0, grown(len(body), size)), body...)
		}
		part := body[len(body):min(cap(body), len(body)+freeBytes)]
		c.allow(len(part), stallLimit)
		if _, err := io.ReadFull(c.in, part); err != nil {
			return nil, err
		}
		body = body[:len(body)+len(part)]
	}
	return body, nil
}

// grown returns the next capacity for a frame of which some bytes have arrived: at most 16 times as many.
// The steps are counted back from its size, so those before the last leave only a fifteenth as garbage.
func grown(arrived, size int) int {
	for size > max(16*arrived, freeBytes) {
		size = (size + 15) / 16
	}
	return size
}

func (c *Conn) command(size uint64) error {
	if size > maxCommand {
		return fmt.Errorf("a command of %d bytes is over the limit of %d", size, maxCommand)
	}
	body, err := c.body(int(size))
	if err != nil {
		return err
	}
	if len(body) == 0 || int(body[0]) >= len(body) {
		return errors.New("a command has no name")
	}
	name, data := string(body[1:1+int(body[0])]), body[1+int(body[0]):]
	switch {
	case name == "PING" && len(data) >= 2:
		// Two bytes of time to live come first; up to 16 more are echoed.
		return c.Write(appendFrame(nil, flagCommand, append([]byte("\x04PONG"), data[2:min(len(data), 18)]...)))
	case name == "PONG" && len(data) == 8 && c.OnPong != nil:
		c.OnPong(binary.BigEndian.Uint64(data))
	}
	return nil
}

// Ping asks the peer for a PONG, which proves that it has read all that was sent before.
func (c *Conn) Ping(token uint64) error { return c.Write(PingFrame(token)) }

// PingFrame returns what Ping sends, for Write.
func PingFrame(token uint64) []byte {
	return appendFrame(nil, flagCommand, binary.BigEndian.AppendUint64([]byte("\x04PING\x00\x00"), token))
}

// Send sends one message.
func (c *Conn) Send(frames ...[]byte) error {
	last := len(frames) - 1
	if last < 0 || len(frames[last]) < freeBytes {
		return c.Write(Frame(frames...))
	}
	var head []byte // a large body is not copied to join it
	for _, f := range frames[:last] {
		head = appendFrame(head, flagMore, f)
	}
	return c.Write(binary.BigEndian.AppendUint64(append(head, flagLong), uint64(len(frames[last]))), frames[last])
}

// Write sends what Frame made. A publication is framed once for all subscribers.
func (c *Conn) Write(framed ...[]byte) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	for _, piece := range framed {
		for part := range slices.Chunk(piece, writeChunk) {
			_ = c.conn.SetWriteDeadline(time.Now().Add(c.WriteTimeout)) // a closed connection fails the write itself
			if _, err := c.conn.Write(part); err != nil {
				return err
			}
		}
	}
	return nil
}

// Frame returns a message as it goes on the network.
func Frame(frames ...[]byte) []byte {
	size := 0
	for _, f := range frames {
		size += 9 + len(f)
	}
	b := make([]byte, 0, size)
	for i, f := range frames {
		var flags byte
		if i < len(frames)-1 {
			flags = flagMore
		}
		b = appendFrame(b, flags, f)
	}
	return b
}

func appendFrame(b []byte, flags byte, body []byte) []byte {
	if len(body) > 255 {
		b = binary.BigEndian.AppendUint64(append(b, flags|flagLong), uint64(len(body)))
	} else {
		b = append(b, flags, byte(len(body)))
	}
	return append(b, body...)
}
