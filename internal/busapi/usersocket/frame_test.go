package usersocket

import (
	"bytes"
	"testing"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

func FuzzFrames(f *testing.F) {
	body, _ := rpc.Encode(frame{ID: 1, Name: "n", Body: []byte{1}})
	f.Add(body)
	f.Fuzz(func(t *testing.T, b []byte) {
		if read, err := readFrame(bytes.NewReader(b), int64(len(b))); err == nil && len(read.Body) > len(b) {
			t.Fatalf("%d bytes gave a body of %d", len(b), len(read.Body))
		}
	})
}
