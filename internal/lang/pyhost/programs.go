package pyhost

import (
	"bytes"
	"os"

	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

var (
	definesFunction = lazyregexp.New(`(?m)^def `)
	readsRequest    = lazyregexp.New(`stdin|\binput\(|\b(open|read)\(0\b`)
)

// IsModule tells one of Salt's modules from a program, where a file's name ends in .py and it may be run.
// Some modules have a #! line and the mode of a program. A program reads its request from standard input.
func IsModule(path string) bool {
	info, err := os.Stat(path)
	if err != nil || info.Mode()&0o111 == 0 {
		return true
	}
	source, _ := os.ReadFile(path) // Python says why it cannot be read
	hasShebang := bytes.HasPrefix(source, []byte("#!"))
	return !hasShebang || definesFunction().Match(source) && !readsRequest().Match(source)
}

// programs returns the names of the programs among the runners. Salt's loader must not import those, which runs them.
func (h *Host) programs() []string {
	k := h.scan(Runners)
	defer k.mu.Unlock()
	return k.programs
}
