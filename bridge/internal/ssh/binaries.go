package ssh

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

const buildTimeout = 15 * time.Minute

// architectures maps what uname -m prints to Go's names.
var architectures = map[string]string{
	"x86_64": "amd64", "amd64": "amd64", "aarch64": "arm64", "arm64": "arm64", "armv6l": "arm", "armv7l": "arm",
	"armv8l": "arm",
	"i386":   "386", "i486": "386", "i586": "386", "i686": "386", "ppc64le": "ppc64le", "s390x": "s390x",
	"riscv64": "riscv64", "loongarch64": "loong64",
}

// Binary is a minion to push.
type Binary struct {
	Path, Hash string
	Size       int64
}

// Binaries finds or builds the minion for each architecture, once.
// It serves one job, so a new file counts from the next.
type Binaries struct {
	// Dirs are searched before the folder of this program. Cache keeps builds and hashes.
	Dirs  []string
	Cache string
	Log   hclog.Logger

	searches sync.Map // of *search, by architecture
}

type search struct {
	done   chan struct{}
	binary *Binary
	err    error
}

// For returns the minion for a host, by what uname -sm prints there.
func (b *Binaries) For(ctx context.Context, system string) (*Binary, error) {
	kernel, machine, _ := strings.Cut(system, " ")
	arch := architectures[machine]
	if kernel != "Linux" || arch == "" {
		return nil, fmt.Errorf("There is no natron-minion for %.60q: it runs on Linux, on x86, ARM, ppc64le, s390x, "+
			"riscv64 and loongarch64. Only -r works on this host.", system)
	}
	held, started := b.searches.LoadOrStore(arch, &search{done: make(chan struct{})})
	s := held.(*search)
	if !started {
		defer close(s.done)
		var path string
		path, s.err = b.find(ctx, arch)
		if s.err == nil {
			s.binary, s.err = b.describe(path)
		}
		return s.binary, s.err
	}
	select {
	case <-s.done:
		return s.binary, s.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *Binaries) find(ctx context.Context, arch string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	name := "natron-minion-linux-" + arch
	dirs := append(slices.Clone(b.Dirs), filepath.Dir(self))
	for _, dir := range dirs {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return filepath.Join(dir, name), nil
		}
	}
	native := runtime.GOOS == "linux" && runtime.GOARCH == arch
	for _, path := range []string{filepath.Join(filepath.Dir(self), "natron-minion"), self} {
		if native && isStatic(path) {
			return path, nil
		}
	}
	built, err := b.build(ctx, self, arch, name)
	if err != nil && native && ctx.Err() == nil {
		b.Log.Warn("pushing this program, which needs the C library on the host, " +
			"since a static one cannot be built: " + err.Error())
		return self, nil
	} else if err != nil {
		return "", fmt.Errorf("There is no %s in %s, and it cannot be built (%w). Build it with `CGO_ENABLED=0 "+
			"GOOS=linux GOARCH=%s go build -o %[1]s ./cmd/natron-minion`, and put it there.",
			name, strings.Join(dirs, " or "), err, arch)
	}
	return built, nil
}

func isStatic(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// build has Go build the minion from this program's own source, and keeps it for as long as this program stays the
// same.
func (b *Binaries) build(ctx context.Context, self, arch, name string) (string, error) {
	own, err := b.describe(self)
	if err != nil {
		return "", err
	}
	path := filepath.Join(b.Cache, name+"-"+own.Hash[:16])
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	source, err := ownSource(ctx)
	if err == nil {
		err = os.MkdirAll(b.Cache, 0o700)
	}
	if err != nil {
		return "", err
	}
	b.Log.Warn("building " + name + " from " + source + "; this happens once")
	aside := filepath.Join(b.Cache, "building-"+rand.Text())
	defer os.Remove(aside)
	if _, err := subprocess.Run(ctx, subprocess.Spec{
		Args: []string{
			"go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", aside, "./cmd/natron-minion",
		},
		Env: []string{"CGO_ENABLED=0", "GOOS=linux", "GOARCH=" + arch, "GOARM=6"}, Dir: source, Timeout: buildTimeout,
	}); err != nil {
		return "", err
	}
	older, _ := filepath.Glob(filepath.Join(b.Cache, name+"-*"))
	for _, old := range older {
		if old != path {
			_ = os.Remove(old)
		}
	}
	return path, os.Rename(aside, path)
}

// ownSource returns the folder that this program was built from, or else has Go fetch its version.
func ownSource(ctx context.Context) (string, error) {
	_, file, _, _ := runtime.Caller(0)
	dir := strings.TrimSuffix(filepath.Dir(file), "/bridge/internal/ssh")
	// On another machine, anyone may have made a folder of that name.
	if info, err := os.Lstat(dir); err == nil && filepath.IsAbs(dir) && info.IsDir() && info.Mode()&0o002 == 0 {
		if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner == os.Geteuid() || owner == 0 {
			return dir, nil
		}
	}
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Main.Sum == "" {
		return "", errors.New("this program's source is not on this machine")
	}
	text, err := subprocess.Run(ctx, subprocess.Spec{
		Args: []string{"go", "mod", "download", "-json", info.Main.Path + "@" + info.Main.Version}, Dir: "/",
		Timeout: buildTimeout,
	})
	var module struct{ Dir string }
	if err == nil {
		err = json.Unmarshal([]byte(text), &module)
	}
	return module.Dir, err
}

// describe hashes a file, unless the cache knows it. A stale hash does no harm: the host checks what it gets.
func (b *Binaries) describe(path string) (*Binary, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	note := filepath.Join(b.Cache, fmt.Sprintf("hash-%x", sha256.Sum256([]byte(path)))[:21])
	state := fmt.Sprintf("%d %d %d ", info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano())
	text, _ := os.ReadFile(note)
	hash, known := strings.CutPrefix(string(text), state)
	if !known || len(hash) != 2*sha256.Size {
		sum := sha256.New()
		if _, err := io.Copy(sum, file); err != nil {
			return nil, err
		}
		hash = fmt.Sprintf("%x", sum.Sum(nil))
		if os.MkdirAll(b.Cache, 0o700) == nil {
			_ = atomicfile.Write(note, []byte(state+hash), 0o600) // it only saves time
		}
	}
	return &Binary{path, hash, info.Size()}, nil
}
