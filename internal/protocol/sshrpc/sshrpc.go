// Package sshrpc is the talk between salt-ssh and the minion that it starts on a
// host, over that program's standard streams.
//
// Until the minion is ready the stream is text, in which a login script may
// print anything: what counts stands between a Mark and a semicolon. From then
// on it is frames, each a length of four bytes and a msgpack map.
package sshrpc

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"sync"

	"github.com/natron-salt/natron/internal/protocol/wire"
)

const (
	// Word is the first argument that makes either binary the far end.
	Word = "tether"
	// Ready is what the minion says before its first frame. The number changes with the frames.
	Ready = "ready 1"
	// MarkPrefix and a run's random word make its mark.
	MarkPrefix = "[natron]"
	// MaxFrame bounds one frame, and so a result and a pillar.
	MaxFrame = 100 << 20
	// BinaryPrefix opens the name of each uploaded minion, and UploadPrefix that of one on its way.
	BinaryPrefix, UploadPrefix = "natron-minion-", "upload."
	// Bootstrap is the function that installs the minion, and CmdEnrol its request to have a key accepted.
	Bootstrap, CmdEnrol = "natron.bootstrap", "_natron_enrol"
)

// Mark returns what opens each message of the text stage.
func Mark(word string) string { return MarkPrefix + word + " " }

// Kind says what a frame is.
type Kind string

// The first three go to the host, and the others come from it.
const (
	KindJob     Kind = "job"
	KindAnswer  Kind = "answer"
	KindCancel  Kind = "cancel"
	KindRequest Kind = "request"
	KindLog     Kind = "log"
	KindResult  Kind = "result"
)

// Frame is one message.
type Frame struct {
	Kind Kind
	// ID pairs an answer with its request.
	ID int64
	// Text is a request's command, an answer's error or a line of the log.
	Text string
	Body wire.Raw
}

// Job is the body of the first frame.
type Job struct {
	ID, JID, User, Function string
	Args                    wire.Raw // a list, as in any job
	Options                 wire.Raw // the minion's configuration
	Path                    string   // replaces PATH; $PATH in it stands for the old one
	// Wipe asks to remove the folder that the minion runs from, and Standing too, which is beside it.
	Wipe     bool
	Standing string
	// OwnParent says that the folder above is a thin_dir, which a wipe removes if it is empty.
	OwnParent bool
	Debug     bool
	// Master is set for Bootstrap.
	Master Master
}

// Master is what a new minion has to know.
type Master struct {
	Address, Key string
	Port         int
}

// Result is the body of the last frame.
type Result struct {
	Value     wire.Raw
	Retcode   int
	Outputter string
	// Error says why the function gave no value, and Usage is its help if the arguments were wrong.
	Error, Usage string
}

// Stream carries frames. Any goroutine may send, and one receives.
type Stream struct {
	r  io.Reader
	mu sync.Mutex
	w  io.Writer
}

// NewStream returns a stream over r and w.
func NewStream(r io.Reader, w io.Writer) *Stream { return &Stream{r: r, w: w} }

// Send writes a frame.
func (s *Stream) Send(f Frame) error {
	var fields wire.Fields
	fields.Set("kind", string(f.Kind))
	fields.Set("id", int(f.ID))
	fields.Set("text", f.Text)
	if len(f.Body) > 0 {
		fields.Set("body", f.Body)
	}
	packed := fields.Marshal()
	if len(packed) > MaxFrame {
		return fmt.Errorf("the %s has %d bytes, over the limit of %d MiB for an SSH host: move large data as a file", f.Kind, len(packed), MaxFrame>>20)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.w.Write(append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(packed)), uint32(len(packed))), packed...))
	return err
}

// StrayError says that the stream held something other than a frame, such as the text of a crash.
type StrayError struct{ Text string }

func (e *StrayError) Error() string { return "unexpected output: " + e.Text }

// Receive reads a frame. Memory grows with what arrives, not with the length that is claimed.
func (s *Stream) Receive() (Frame, error) {
	var head [4]byte
	if _, err := io.ReadFull(s.r, head[:]); err != nil {
		return Frame{}, err
	}
	size := binary.BigEndian.Uint32(head[:])
	if size > MaxFrame { // any four characters of text are
		more := make([]byte, 4096)
		n, _ := s.r.Read(more)
		return Frame{}, &StrayError{string(head[:]) + string(more[:n])}
	}
	var packed bytes.Buffer
	if _, err := io.CopyN(&packed, s.r, int64(size)); err != nil {
		return Frame{}, err
	}
	fields, err := wire.Split(packed.Bytes())
	id, _ := fields.Get("id").Int()
	return Frame{Kind(fields.Text("kind")), id, fields.Text("text"), fields.Get("body")}, err
}
