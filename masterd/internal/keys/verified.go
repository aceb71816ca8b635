package keys

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// verified spares reading key files that have not changed, also over a restart.
// Each of its sums says that one version of an id's files holds what one entry of the ledger says.
type verified struct {
	path string
	sums []uint64 // sorted
}

// openVerified takes a missing or damaged file for one without sums, so that all key files are read.
func openVerified(dir string) *verified {
	v := &verified{path: filepath.Join(dir, "verified")}
	text, _ := os.ReadFile(v.path)
	for ; len(text) >= 8; text = text[8:] {
		v.sums = append(v.sums, binary.BigEndian.Uint64(text))
	}
	slices.Sort(v.sums)
	return v
}

func sumOf(m mark, e entry) uint64 {
	text := append(binary.BigEndian.AppendUint64(make([]byte, 0, 256), uint64(m)), byte(e.State))
	text = append(append(text, e.Key[:]...), e.Denied[:]...)
	return xxhash.Sum64(append(text, e.ID...))
}

func (v *verified) has(sum uint64) bool {
	_, found := slices.BinarySearch(v.sums, sum)
	return found
}

func (v *verified) replace(sums []uint64) error {
	if slices.Sort(sums); slices.Equal(sums, v.sums) {
		return nil
	}
	v.sums = sums
	text, _ := binary.Append(nil, binary.BigEndian, sums) // numbers always encode
	return atomicfile.Write(v.path, text, 0o600)
}
