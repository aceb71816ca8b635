package agent

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"
)

// releaseMemory hands back the free heap, and unmaps the pages of the binary. The kernel maps
// those in large batches, so the start alone brings in nearly all, and an idle minion needs few.
// They stay in the page cache, from where a job gets them back or the kernel reclaims them.
func releaseMemory() {
	maps, _ := os.ReadFile("/proc/self/smaps") // without /proc there is only the heap to release
	program, _ := os.Executable()
	spans := cleanSpans(string(maps), program)
	debug.FreeOSMemory()
	for _, span := range spans {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, span.start, span.end-span.start, unix.MADV_DONTNEED)
	}
}

type span struct{ start, end uintptr }

// cleanSpans returns the read-only mappings of a file that still equal it. One that
// the loader or a debugger has written to would lose those changes.
func cleanSpans(smaps, path string) (clean []span) {
	var current span
	candidate := false
	for line := range strings.Lines(smaps) {
		words := strings.Fields(line)
		switch {
		case len(words) < 2:
		case !strings.HasSuffix(words[0], ":"):
			_, err := fmt.Sscanf(words[0], "%x-%x", &current.start, &current.end)
			candidate = err == nil && path != "" && !strings.Contains(words[1], "w") && strings.HasSuffix(line, " "+path+"\n")
		case candidate && words[0] == "Anonymous:" && words[1] == "0":
			clean = append(clean, current)
		}
	}
	return clean
}
