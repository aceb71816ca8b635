package zmtp

import (
	"bytes"
	"net"
	"testing"
	"time"
)

// serve hands over what a Router makes of the first connection to the address.
func serve(t testing.TB, limit int) (string, <-chan error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error, 1)
	go func() {
		conn, err := l.Accept()
		_ = l.Close()
		var c *Conn
		if err == nil {
			defer conn.Close()
			c, err = Open(conn, Router, 5*time.Second)
		}
		for err == nil {
			var frames [][]byte
			if frames, err = c.Recv(limit); err == nil {
				err = c.Send(frames...)
			}
		}
		done <- err
	}()
	return l.Addr().String(), done
}

func TestRequestsAndHeartbeats(t *testing.T) {
	address, done := serve(t, 4<<20)
	c, err := Dial(t.Context(), nil, address, Req)
	if err != nil {
		t.Fatal(err)
	}
	var pong uint64
	c.OnPong = func(token uint64) { pong = token }
	for _, size := range []int{0, 255, 256, 3 << 20} {
		body := bytes.Repeat([]byte{7}, size)
		_ = c.Ping(uint64(size + 1))
		if got, err := c.Request(t.Context(), body, 4<<20); err != nil || !bytes.Equal(got, body) || pong != uint64(size+1) {
			t.Fatalf("size %d: %d bytes back, pong %d, %v", size, len(got), pong, err)
		}
	}
	_ = c.Write([]byte{flagLong, 0, 0, 1, 0, 0, 0, 0, 0})
	if err := <-done; err == nil || err.Error() != "a frame of 1099511627776 bytes is over the limit of 4194304" {
		t.Fatal(err)
	}
}

// libzmq writes a PONG as soon as it is due, even within a message.
func TestACommandBetweenFrames(t *testing.T) {
	address, _ := serve(t, 100)
	c, err := Dial(t.Context(), nil, address, Req)
	if err != nil {
		t.Fatal(err)
	}
	_ = c.Write([]byte{flagMore, 1, 'a', flagCommand, 5, 4, 'P', 'O', 'N', 'G', 0, 1, 'b'})
	if frames, err := c.Recv(100); err != nil || string(bytes.Join(frames, []byte{'|'})) != "a|b" {
		t.Errorf("%q, %v", frames, err)
	}
}

func TestAFrameGrowsWithWhatArrivesAndLeavesLittleGarbage(t *testing.T) {
	for size := 1; size < 1<<31; size += 1 + size/7 {
		garbage := 0
		for arrived := 0; arrived < size; {
			next := grown(arrived, size)
			if next <= arrived || next > min(size, max(16*arrived, freeBytes)) {
				t.Fatalf("with %d of %d bytes it grows to %d", arrived, size, next)
			}
			garbage, arrived = garbage+arrived, next
		}
		if garbage > size/14 {
			t.Fatalf("%d bytes leave %d", size, garbage)
		}
	}
}
