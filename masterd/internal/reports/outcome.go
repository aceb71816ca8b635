package reports

import (
	"fmt"

	"github.com/klauspost/compress/s2"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// The subjects of the records of CHANGES and of AUDIT.
const (
	runSubject   = "run"
	auditSubject = "audit"
)

const (
	// maxNames bounds each list of an outcome, and maxText each of its texts, in characters.
	maxNames = 2000
	maxText  = 200
	// maxOutcome is above the size of any outcome within those bounds.
	maxOutcome = 16 << 20
)

// outcome is what is kept of a run of states. It is stored, as an S2 block. Minions that fared alike have equal bytes.
type outcome struct {
	Function string              `msgpack:"fun,omitempty"`
	User     string              `msgpack:"user,omitempty"`
	Test     bool                `msgpack:"test,omitempty"`
	Changed  []subject.StateName `msgpack:"changed,omitempty"`
	Failed   []subject.StateName `msgpack:"failed,omitempty"`
	Pending  []subject.StateName `msgpack:"pending,omitempty"`
	Blocked  int                 `msgpack:"blocked,omitempty"`
}

// storedRun is the data of a record of CHANGES, whose sender is the minion as subject.Returner has it.
type storedRun struct {
	JID     subject.JID `msgpack:"jid"`
	Failed  bool        `msgpack:"failed,omitempty"`
	Changes int         `msgpack:"changes,omitempty"`
	Outcome []byte      `msgpack:"outcome"`
}

func (o outcome) verdict() subject.Verdict {
	switch {
	case len(o.Failed)+o.Blocked > 0:
		return subject.VerdictFailed
	case len(o.Pending) > 0:
		return subject.VerdictDrift
	}
	return subject.VerdictOK
}

// pack returns the stored form. One that would be too large for a record loses the ends of its lists.
func (o outcome) pack() []byte {
	for limit := maxNames; ; limit /= 2 {
		for _, list := range []*[]subject.StateName{&o.Changed, &o.Failed, &o.Pending} {
			*list = (*list)[:min(len(*list), limit)]
		}
		plain, _ := rpc.Encode(o) // plain values always encode
		if packed := s2.Encode(nil, plain); len(packed) <= subject.StoredPart {
			return packed
		}
	}
}

// unpack undoes pack. Its lists are never nil, so that they are shown as empty ones.
func unpack(packed []byte) (o outcome, err error) {
	var plain []byte
	if len(packed) > 0 {
		plain, err = subject.Unpack(packed, maxOutcome)
	}
	if len(plain) > 0 {
		err = rpc.Decode(plain, &o)
	}
	for _, list := range []*[]subject.StateName{&o.Changed, &o.Failed, &o.Pending} {
		if *list == nil {
			*list = []subject.StateName{}
		}
	}
	return o, err
}

// decodeRun reads a record of CHANGES.
func decodeRun(r store.Record) (stored storedRun, o outcome, err error) {
	if err = r.Decode(&stored); err == nil {
		o, err = unpack(stored.Outcome)
	}
	if err != nil {
		err = fmt.Errorf("the record %d of %s %w: %w", r.Seq, store.ChangesStream, subject.ErrDamaged, err)
	}
	return stored, o, err
}

// cut returns the start of a text that a minion or a client has chosen.
func cut(text string) string {
	characters := 0
	for at := range text {
		if characters == maxText {
			return text[:at] + "..."
		}
		characters++
	}
	return text
}
