// Package harness runs masters and minions as real processes for tests, from
// Natron's binary or from any folder of Salt's programs.
//
// Each master has a loopback address of its own, so tests run side by side.
// Everything lives in the test's temporary folder and ends with the test; the
// daemons' logs are printed if it fails.
package harness

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Programs is a folder of programs with Salt's names.
type Programs struct {
	Name string // "natron", or Salt's version
	Dir  string
}

// Stock reports whether the programs are Salt's own.
func (p Programs) Stock() bool { return p.Name != "natron" }

var built struct {
	once sync.Once
	dir  string
	err  error
}

var keptLogs = flag.String("logs", "", "a folder in which to keep the daemons' whole logs")

// Main is the TestMain of a package that uses Natron.
func Main(m *testing.M) {
	if config := os.Getenv(natsVariable); config != "" {
		log.Fatal(serveNATS(config))
	}
	// These tests mostly wait, so more of them run at once than there are cores. -parallel still overrides this.
	_ = flag.Set("test.parallel", "6")
	flag.BoolFunc("slow", "also run the tests that wait for a long limit, or need much work to reach one", func(string) error {
		slow = true
		return flag.Set("test.parallel", "12")
	})
	flag.DurationVar(&Patience, "patience", Patience, "how long to wait for a condition")
	defer func() { _ = os.RemoveAll(built.dir) }()
	m.Run()
}

// Build builds one of the programs under cmd into a folder or a file. With NATRON_RACE set it has the race detector.
func Build(into, program string, more ...string) error {
	flags, env := append([]string{"build", "-ldflags=-s -w", "-o", into}, more...), append(os.Environ(), "CGO_ENABLED=0")
	if os.Getenv("NATRON_RACE") != "" {
		flags, env = append(flags, "-race"), append(env, "CGO_ENABLED=1")
	}
	cmd := exec.Command("go", append(flags, "github.com/natron-salt/natron/cmd/"+program)...)
	cmd.Env = env
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w: %s", program, err, out)
	}
	return nil
}

// Need skips the test unless all the programs are installed.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Skip(program + " is not installed")
		}
	}
}

// Natron returns the binary under Salt's names. It is built once, unless NATRON_BIN names one.
func Natron(t testing.TB) Programs {
	t.Helper()
	built.once.Do(func() {
		if built.dir, built.err = os.MkdirTemp("", "natron-bin-"); built.err != nil { //nolint:usetesting // it outlives one test
			return
		}
		if given := os.Getenv("NATRON_BIN"); given != "" {
			binary, err := os.ReadFile(given)
			built.err = errors.Join(err, os.WriteFile(filepath.Join(built.dir, "natron"), binary, 0o755))
		} else {
			built.err = Build(built.dir, "natron")
		}
		built.err = errors.Join(built.err, linkSaltNames(built.dir), os.Chmod(built.dir, 0o755))
	})
	Check(t, built.err)
	return Programs{"natron", built.dir}
}

func linkSaltNames(dir string) (err error) {
	for _, name := range []string{"salt", "salt-master", "salt-minion", "salt-call", "salt-key", "salt-run", "salt-cp", "salt-syndic", "salt-ssh", "salt-api"} {
		err = errors.Join(err, os.Symlink("natron", filepath.Join(dir, name)))
	}
	return err
}

var salts = sync.OnceValues(func() (all []Programs, err error) {
	for _, dir := range filepath.SplitList(os.Getenv("SALT_BINS")) {
		out, err := exec.Command(filepath.Join(dir, "salt-call"), "--version").Output()
		words := strings.Fields(string(out))
		if err != nil || len(words) < 2 {
			return nil, fmt.Errorf("SALT_BINS: %s has no working salt-call: %w", dir, err)
		}
		all = append(all, Programs{words[1], dir})
	}
	return all, nil
})

// Salts returns the releases in SALT_BINS, and skips the test if there are none.
func Salts(t testing.TB) []Programs {
	t.Helper()
	all, err := salts()
	if Check(t, err); len(all) == 0 {
		t.Skip("set SALT_BINS to folders of Salt's programs, joined by colons")
	}
	return all
}

// HaveSalt reports whether SALT_BINS is set.
func HaveSalt() bool { return os.Getenv("SALT_BINS") != "" }

// Newest returns the latest release in SALT_BINS.
func Newest(t testing.TB) Programs {
	t.Helper()
	newest := Programs{}
	for _, p := range Salts(t) {
		if p.Name > newest.Name {
			newest = p
		}
	}
	return newest
}

var (
	network   = fmt.Sprintf("127.%d", 1+rand.IntN(250))
	addresses atomic.Uint32
	firstHost = rand.Uint32N(60000)
)

// Address returns a loopback address that nothing else uses.
func Address() string {
	n := firstHost + addresses.Add(1)
	return fmt.Sprintf("%s.%d.%d", network, n/250%250, 1+n%250)
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Write writes files below dir, by relative path.
func Write(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
	}
}

// Read returns a file's text.
func Read(t testing.TB, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	Check(t, err)
	return string(text)
}

// Patience is how long Await waits. It is generous, since it costs time only when a test fails.
var Patience = 2 * time.Minute

// Await calls condition until it returns nil.
func Await(t testing.TB, what string, condition func() error) {
	t.Helper()
	for start, pause := time.Now(), 10*time.Millisecond; ; pause = min(2*pause, 400*time.Millisecond) {
		err := condition()
		if err == nil {
			return
		}
		if time.Since(start) > Patience {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

// Holds returns nil if text holds all the parts.
func Holds(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("no %q in:\n%s", part, text[max(0, len(text)-4000):])
		}
	}
	return nil
}
