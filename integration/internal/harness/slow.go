package harness

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

var slow bool

// Slow is for a test that mostly waits. It skips it unless -slow is given, and otherwise runs it beside the others.
func Slow(t *testing.T) {
	t.Helper()
	Heavy(t)
	t.Parallel()
}

// Heavy is Slow for a test that keeps a core busy. It runs alone in its package,
// since a crowd of them would slow one another until they met a time limit.
func Heavy(t *testing.T) {
	t.Helper()
	if !slow {
		t.Skip("it takes long: add -slow")
	}
}

// AwaitLimit is Await for what a time limit brings about. The limit's clock must have started after since.
// The test fails if the condition holds too soon.
func AwaitLimit(t testing.TB, what string, since time.Time, limit time.Duration, condition func() error) {
	t.Helper()
	for ; time.Since(since) < limit; time.Sleep(limit / 20) {
		if condition() == nil {
			if took := time.Since(since); took < limit {
				t.Fatalf("%s came after %v, before the limit of %v", what, took, limit)
			}
		}
	}
	Await(t, what, condition)
}

// Hastened builds Natron with one constant changed, for a time limit that nobody can wait for. file is relative to the module.
func Hastened(t testing.TB, file, declaration, shorter string) Programs {
	t.Helper()
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	Check(t, err)
	file, dir := filepath.Join(strings.TrimSpace(string(module)), file), t.TempDir()
	source := Read(t, file)
	Check(t, Holds(source, declaration))
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {file: filepath.Join(dir, "source")}})
	Check(t, err)
	Write(t, dir, map[string]string{"source": strings.Replace(source, declaration, shorter, 1), "overlay": string(overlay)})
	programs := filepath.Join(dir, "bin")
	Check(t, os.Mkdir(programs, 0o755))
	Check(t, Build(programs, "natron", "-overlay", filepath.Join(dir, "overlay")))
	Check(t, linkSaltNames(programs))
	return Programs{"natron", programs}
}
