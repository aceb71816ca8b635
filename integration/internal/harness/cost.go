package harness

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// processes returns the fields of /proc/PID/stat after the name, for the daemon and its children.
func (n *Node) processes() map[int][]string {
	all := map[int][]string{}
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
		stat, _ := os.ReadFile(file)
		if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > 14 {
			all[pid] = fields
		}
	}
	const parent, group = 1, 2
	found := map[int][]string{}
	for pid, fields := range all {
		for ancestor := fields; ancestor != nil; { // the Python host has a group of its own
			if ancestor[group] == strconv.Itoa(n.Pid()) {
				found[pid] = fields
				break
			}
			next, _ := strconv.Atoi(ancestor[parent])
			ancestor = all[next]
		}
	}
	return found
}

// Memory returns the proportional set size of the daemon and its children, in bytes.
func (n *Node) Memory() (total int) {
	for pid := range n.processes() {
		rollup, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/smaps_rollup")
		if _, rest, ok := strings.Cut(string(rollup), "\nPss:"); ok {
			kB, _ := strconv.Atoi(strings.Fields(rest)[0])
			total += kB << 10
		}
	}
	return total
}

// CPU returns the time, user and system, that the daemon and its children have used since it started.
func (n *Node) CPU() (total time.Duration) {
	const tick = 10 * time.Millisecond
	for pid, fields := range n.processes() {
		var own unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|2), &own) == nil { // the process's CPU clock, which is exact
			total += time.Duration(own.Nano())
		}
		user, _ := strconv.Atoi(fields[13])
		system, _ := strconv.Atoi(fields[14])
		total += time.Duration(user+system) * tick // of children that have ended
	}
	return total
}

// SettledCPU is CPU once the daemon has been quiet for half a second.
func (n *Node) SettledCPU() time.Duration {
	quiet := 6 * time.Millisecond
	if n.Programs.Stock() {
		quiet = 30 * time.Millisecond
	}
	for start, before := time.Now(), n.CPU(); ; {
		time.Sleep(500 * time.Millisecond)
		now := n.CPU()
		if now-before < quiet+n.Quiet || time.Since(start) > Patience {
			return before
		}
		before = now
	}
}
