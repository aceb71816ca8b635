package command

import (
	"context"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/minion"
)

// A stock minion takes seconds to list its functions. So a process of its own asks, once
// in functionsAge, and the key that was pressed waits for it only for keyTimeout.
const (
	functionsWord    = "__functions" // with sock_dir, the minion, and the file for its answer
	functionsAge     = 24 * time.Hour
	functionsTimeout = time.Minute
	keyTimeout       = 2 * time.Second
)

// functions returns those of the minion that the target names, or else of any that is connected, or else the native minion's.
func (s sight) functions(ctx context.Context, target string) []string {
	ctx, cancel := context.WithTimeout(ctx, keyTimeout)
	defer cancel()
	cfg := s.config()
	cache, err := os.UserCacheDir()
	if cfg == nil || err != nil {
		return minion.FunctionNames()
	}
	if target = connectedMinion(ctx, cfg.SockDir, target); target == "" {
		return minion.FunctionNames()
	}
	path := filepath.Join(cache, "natron", "functions-"+subject.Digest(cfg.SockDir, target)[:16])
	if isStale(path) {
		if err := markAsked(path); err == nil {
			runDetached(ctx, functionsWord, cfg.SockDir, target, path)
		}
	}
	if text, _ := os.ReadFile(path); len(text) > 0 {
		return strings.Fields(string(text))
	}
	return minion.FunctionNames()
}

func connectedMinion(ctx context.Context, sockDir, wanted string) string {
	conn, err := rpc.Dial(sockDir)
	if err != nil {
		return ""
	}
	defer conn.Close()
	present, _ := subject.Present.Call(ctx, conn, rpc.None{})
	if _, connected := present[wanted]; connected {
		return wanted
	} else if len(present) == 0 {
		return ""
	}
	return slices.Min(slices.Collect(maps.Keys(present)))
}

// runDetached runs this binary, and leaves it running when ctx ends.
func runDetached(ctx context.Context, args ...string) {
	child := &exec.Cmd{Path: "/proc/self/exe", Args: append([]string{"natron"}, args...), SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	ended := make(chan struct{})
	if child.Start() == nil {
		go func() {
			_ = child.Wait() // its file tells how it went
			close(ended)
		}()
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
}

func fetchFunctions(ctx context.Context, sockDir, id, path string) int {
	conn, err := rpc.Dial(sockDir)
	if err != nil {
		return cli.ExitFailure
	}
	defer conn.Close()
	answers, _ := subject.Ask.Call(ctx, conn, subject.Question{Minions: []subject.MinionID{id}, Function: "sys.list_functions", Timeout: functionsTimeout})
	items, _ := value.Items(answers[id].Value())
	var names []string
	for _, item := range items {
		names = append(names, value.Str(item))
	}
	if len(names) == 0 || atomicfile.Write(path, []byte(strings.Join(names, "\n")), 0o600) != nil {
		return cli.ExitFailure
	}
	return cli.ExitOK
}

// isStale reports whether a minion is to be asked for its functions. An empty file stands for a question under way.
func isStale(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return true
	}
	if info.Size() == 0 {
		return time.Since(info.ModTime()) > functionsTimeout
	}
	return time.Since(info.ModTime()) > functionsAge
}

// markAsked empties the file of a minion's functions.
func markAsked(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o600)
}
