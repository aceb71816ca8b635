package store

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// System returns the clocks of this machine.
func System() Host {
	var uptime unix.Timespec
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return system{started: time.Now()} // no kernel is the same as this one
	}
	offsets, _ := os.ReadFile("/proc/self/timens_offsets") // only a kernel with time namespaces has them
	kernel := strings.Join(strings.Fields(string(boot)+string(offsets)), " ")
	return system{started: time.Now(), uptime: time.Duration(uptime.Nano()), kernel: kernel}
}

type system struct {
	started time.Time
	uptime  time.Duration // at that moment
	kernel  string
}

func (system) Wall() time.Time         { return time.Now().Round(0) }
func (s system) Uptime() time.Duration { return s.uptime + time.Since(s.started) }
func (s system) Kernel() string        { return s.kernel }
