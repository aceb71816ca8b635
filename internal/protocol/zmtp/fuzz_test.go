package zmtp

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"
	"time"
)

// recording is a peer that sends fixed bytes and takes any. A socket for each input would cost more than reading it.
type recording struct {
	net.Conn
	sent io.Reader
}

func (r recording) Read(p []byte) (int, error)     { return r.sent.Read(p) }
func (recording) Write(p []byte) (int, error)      { return len(p), nil }
func (recording) Close() error                     { return nil }
func (recording) SetDeadline(time.Time) error      { return nil }
func (recording) SetReadDeadline(time.Time) error  { return nil }
func (recording) SetWriteDeadline(time.Time) error { return nil }

// FuzzPeer wants whatever follows a greeting to give messages within the limit, and then an error.
func FuzzPeer(f *testing.F) {
	ready := appendFrame(nil, flagCommand, []byte("\x05READY\x0bSocket-Type\x00\x00\x00\x03REQ"))
	f.Add([]byte{flagCommand | flagLong, 0, 0, 1, 0, 0, 0, 0, 0})
	f.Add(appendFrame(nil, flagCommand, []byte("\x05READY\x0bSock")))
	f.Add(appendFrame(nil, flagCommand, []byte("\x05READY")))
	f.Add(append(ready, bytes.Repeat([]byte{flagMore, 0}, 100)...))
	f.Add(appendFrame(bytes.Clone(ready), flagCommand, []byte("\xffPING")))
	f.Add(appendFrame(appendFrame(appendFrame(bytes.Clone(ready), flagCommand, []byte("\x04PING\x00\x01token")), flagMore, nil), 0, make([]byte, 300)))
	const limit = 1024
	greeting := append([]byte("\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03\x00NULL"), make([]byte, 48)...)
	f.Fuzz(func(t *testing.T, b []byte) {
		c, err := Open(recording{sent: io.MultiReader(bytes.NewReader(greeting), bytes.NewReader(b))}, Router, time.Second)
		for left := len(b); err == nil; {
			var frames [][]byte
			if frames, err = c.Recv(limit); err != nil {
				return
			}
			size := len(bytes.Join(frames, nil))
			if left -= 2*len(frames) + size; size > limit || len(frames) == 0 || len(frames) > maxFrames || left < 0 {
				t.Fatalf("a message of %d bytes in %d frames leaves %d bytes of the input", size, len(frames), left)
			}
			err = c.Send(frames...)
		}
	})
}

func TestARequestToThePublishPortSaysSo(t *testing.T) {
	greeting := append([]byte("\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03\x00NULL"), make([]byte, 48)...)
	sent := appendFrame(greeting, flagCommand, []byte("\x05READY\x0bSocket-Type\x00\x00\x00\x03PUB"))
	if _, err := Open(recording{sent: bytes.NewReader(sent)}, Req, time.Second); !errors.Is(err, errPublishPort) {
		t.Errorf("got %v", err)
	}
}
