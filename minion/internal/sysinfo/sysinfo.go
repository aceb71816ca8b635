// Package sysinfo reads the host's load, memory and disk space from the
// kernel, for the status and disk functions and for beacons.
package sysinfo

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Load returns the load averages over 1, 5 and 15 minutes.
func Load() (averages [3]float64, err error) {
	var info unix.Sysinfo_t
	err = unix.Sysinfo(&info)
	for i := range averages {
		averages[i] = float64(info.Loads[i]) / (1 << unix.SI_LOAD_SHIFT)
	}
	return averages, err
}

// Memory returns the numbers of /proc/meminfo, most of them kilobytes.
func Memory() (map[string]int, error) {
	text, err := os.ReadFile("/proc/meminfo")
	numbers := map[string]int{}
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 1 {
			numbers[strings.TrimSuffix(words[0], ":")], _ = strconv.Atoi(words[1])
		}
	}
	return numbers, err
}

// Mount is one mounted file system.
type Mount struct{ Device, Path, Type string }

// Mounts returns the mounts in the kernel's order, without those that a later one hides.
func Mounts() ([]Mount, error) {
	text, err := os.ReadFile("/proc/self/mounts")
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	var mounts []Mount
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 2 {
			m := Mount{unescape(words[0]), unescape(words[1]), words[2]}
			mounts = append(slices.DeleteFunc(mounts, func(old Mount) bool { return old.Path == m.Path }), m)
		}
	}
	return mounts, err
}

// Space is the size of a file system, in bytes and inodes. Available leaves out what is reserved for root.
type Space struct{ Total, Used, Available, Inodes, FreeInodes int }

// SpaceOf returns the size of the file system that holds path.
func SpaceOf(path string) (Space, error) {
	var s unix.Statfs_t
	err := unix.Statfs(path, &s)
	block := int(s.Frsize)
	return Space{int(s.Blocks) * block, int(s.Blocks-s.Bfree) * block, int(s.Bavail) * block, int(s.Files), int(s.Ffree)}, err
}
