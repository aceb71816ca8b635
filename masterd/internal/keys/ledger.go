package keys

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"unique"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

const ledgerFormat = 1

// ledger records what Natron last left in the key folders, which is how it
// tells an operator's edit from a file that is merely out of date. It also keeps
// the deletions, so that clearing cachedir brings no key back.
//
// The file has a line of JSON with the format, then one for each change.
type ledger struct {
	path    string
	exists  bool
	entries map[subject.MinionID]entry
	lines   int
}

type ledgerHead struct {
	Format int `json:"format"`
}

type entry struct {
	ID        subject.MinionID      `json:"id"`
	State     subject.KeyState      `json:"state"`
	Key       digest                `json:"key,omitzero"`
	Master    string                `json:"master,omitempty"`
	Denied    digest                `json:"denied,omitzero"`
	DeniedAt  store.Tick            `json:"denied_at,omitempty"`
	Deletions map[string]store.Tick `json:"deletions,omitempty"`
	Revoked   store.Tick            `json:"revoked,omitempty"`
}

// digest identifies a key's text. It is zero for no key.
type digest [sha256.Size]byte

func digestOf(pem string) digest {
	if pem == "" {
		return digest{}
	}
	var text [1024]byte // a usual key fits, and so is hashed without garbage
	return sha256.Sum256(append(text[:0], pem...))
}

func (d digest) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

func (d *digest) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(d)) {
		return errors.New("a key's digest has the wrong length")
	}
	_, err := hex.Decode(d[:], text)
	return err
}

func (e entry) holds(files filing) bool {
	return e.State == files.state && e.Key == digestOf(files.pem)
}

// history returns an absent key that has seen the entry's deletions.
func (e entry) history() subject.Key { return subject.Key{Deletions: e.Deletions, Revoked: e.Revoked} }

func (e entry) equal(other entry) bool {
	return e.State == other.State && e.Key == other.Key && e.Master == other.Master && e.Denied == other.Denied &&
		e.DeniedAt == other.DeniedAt && e.Revoked == other.Revoked && maps.Equal(e.Deletions, other.Deletions)
}

// openLedger makes room for an expected number of entries.
func openLedger(dir string, expected int) (*ledger, error) {
	l := &ledger{path: filepath.Join(dir, "ledger"), entries: make(map[subject.MinionID]entry, expected)}
	text, err := os.ReadFile(l.path)
	if errors.Is(err, os.ErrNotExist) {
		return l, nil
	}
	if err != nil {
		return nil, err
	}
	l.exists = true
	var head ledgerHead
	var e entry
	for line := range bytes.Lines(text) {
		l.lines++
		switch {
		case l.lines == 1:
			if err = json.Unmarshal(line, &head); err == nil && head.Format != ledgerFormat {
				return nil, fmt.Errorf("%s has format %d and this Natron reads format %d: "+
					"run the version that wrote it, or a later one", l.path, head.Format, ledgerFormat)
			}
		case line[len(line)-1] != '\n':
			l.lines = -1 // a crash cut the last write short, before it counted
		default:
			e = entry{}
			err = json.Unmarshal(line, &e)
			e.Master = unique.Make(e.Master).Value()
			l.entries[e.ID] = e
		}
		if err != nil {
			return nil, fmt.Errorf(
				"%s, line %d, is damaged (%w): restore the file, or remove it to take the key folders as they are",
				l.path, l.lines, err)
		}
	}
	return l, nil
}

// record stores entries durably.
func (l *ledger) record(entries []entry) error {
	for _, e := range entries {
		l.entries[e.ID] = e
	}
	rewrite := l.lines <= 0 || l.lines > 2*len(l.entries)+1000
	if !rewrite && len(entries) == 0 {
		return nil
	}
	var text bytes.Buffer
	lines := json.NewEncoder(&text)
	var err error
	if rewrite {
		entries = slices.Collect(maps.Values(l.entries))
		l.lines = 1
		err = lines.Encode(ledgerHead{ledgerFormat})
	}
	for _, e := range entries {
		err = errors.Join(err, lines.Encode(e))
	}
	l.lines += len(entries)
	if err == nil && rewrite {
		err = atomicfile.Write(l.path, text.Bytes(), 0o600)
	} else if err == nil {
		err = appendDurably(l.path, text.Bytes(), 0)
	}
	if err != nil {
		l.lines = 0 // write all of it next time
		return fmt.Errorf("cannot write %s: %w", l.path, err)
	}
	l.exists = true
	return nil
}

func appendDurably(path string, text []byte, flags int) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|flags, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(text)
	return errors.Join(err, f.Sync(), f.Close())
}

func (e entry) lastDeletion() store.Tick {
	return max(e.DeniedAt, e.history().LastDeletion())
}

// forgottenSuffix names the file beside the ledger that has the forgotten entries, which are kept on disk alone.
const forgottenSuffix = "-forgotten"

// forget moves entries to that file.
func (l *ledger) forget(gone func(entry) bool) error {
	var text []byte
	for _, e := range l.entries {
		if gone(e) {
			line, _ := json.Marshal(e) // plain values always encode
			text = append(append(text, '\n'), line...)
		}
	}
	if len(text) == 0 {
		return nil
	}
	if err := appendDurably(l.path+forgottenSuffix, text, os.O_CREATE); err != nil {
		return err
	}
	maps.DeleteFunc(l.entries, func(_ subject.MinionID, e entry) bool { return gone(e) })
	l.lines = 0
	return l.record(nil)
}

// recall returns the forgotten entries of some ids.
func (l *ledger) recall(ids map[subject.MinionID]bool) (map[subject.MinionID]entry, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	file, err := os.Open(l.path + forgottenSuffix)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	found := map[subject.MinionID]entry{}
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		var e entry
		if json.Unmarshal(lines.Bytes(), &e) == nil && ids[e.ID] { // a crash may have cut a line short
			found[e.ID] = e
		}
	}
	return found, lines.Err()
}
