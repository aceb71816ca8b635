package pyhost

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// maxScripts bounds the outside scripts that are served at once. Further ones wait.
const maxScripts = 64

// ScriptsDir returns the folder that runs an outside script with the live estate: `python FOLDER SCRIPT`.
func ScriptsDir(cachedir string) string { return filepath.Join(cachedir, "natron-python") }

// WriteScriptsDir puts the Python source in that folder, for scripts that are to ask at h.Socket.
func (h *Host) WriteScriptsDir(dir string) error {
	files := map[string]string{
		"__main__.py": fmt.Sprintf("from natron_host import script\n\nscript.main(%+q)\n", h.Socket),
	}
	for module, source := range readSources() {
		files[filepath.Join(sourceDir, module+".py")] = source
	}
	if err := os.MkdirAll(filepath.Join(dir, sourceDir), 0o755); err != nil {
		return err
	}
	for name, source := range files {
		path := filepath.Join(dir, name)
		if old, _ := os.ReadFile(path); string(old) == source {
			continue
		}
		if err := atomicfile.Write(path, []byte(source), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// ServeScripts gives h.Answers to whoever connects, until ctx ends. Only this process's user may reach the listener.
func (h *Host) ServeScripts(ctx context.Context, listener net.Listener) {
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	var scripts sync.WaitGroup
	defer scripts.Wait()
	slots := make(chan struct{}, maxScripts)
	for {
		slots <- struct{}{}
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		scripts.Go(func() {
			defer func() { <-slots }()
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			for {
				question, err := receive(conn)
				if err != nil || h.answer(ctx, conn, nil, question) != nil {
					return
				}
			}
		})
	}
}
