package usersocket

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// frame is a request or its reply. One with no ID refuses the whole connection.
type frame struct {
	ID      uint64
	Name    string
	Timeout time.Duration
	Body    []byte
	Error   string
	Code    rpc.Code
}

func readFrameSize(r io.Reader, limit int64) (int64, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return 0, err
	}
	if int64(size) > limit {
		return 0, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, limit)
	}
	return int64(size), nil
}

func readFrame(r io.Reader, size int64) (f frame, err error) {
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return f, err
	}
	return f, rpc.DecodeForeign(body, &f)
}

// framer writes whole frames from any goroutine.
type framer struct {
	mu   sync.Mutex
	conn net.Conn
}

func (w *framer) write(f frame) error {
	body, err := rpc.Encode(f)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.conn.SetWriteDeadline(time.Now().Add(ioTimeout)) // fails only on a closed connection, as the write then does
	_, err = (&net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(len(body))), body}).WriteTo(w.conn)
	return err
}
