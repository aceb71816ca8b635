package modules

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/jinja"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/sysinfo"
)

func statusFunctions() []*env.Func {
	return []*env.Func{
		function.Define("status.loadavg", "Return the load averages.", func(context.Context, *Env, none) (*value.Dict, error) {
			load, err := sysinfo.Load()
			return value.NewDict("1-min", load[0], "5-min", load[1], "15-min", load[2]), err
		}),
		function.Define("status.uptime", "Return how long the host has been up.", statusUptime),
		function.Define("status.meminfo", "Return /proc/meminfo.", func(context.Context, *Env, none) (*value.Dict, error) {
			return procTable("/proc/meminfo", func(text string) any {
				if number, unit, ok := strings.Cut(text, " "); ok {
					return value.NewDict("value", number, "unit", unit)
				}
				return value.NewDict("value", text)
			})
		}),
		function.Define("status.cpuinfo", "Return /proc/cpuinfo for the last processor.", func(context.Context, *Env, none) (*value.Dict, error) {
			info, err := procTable("/proc/cpuinfo", func(text string) any { return text })
			if info.Has("flags") {
				info.Set("flags", value.StringList(strings.Fields(info.Text("flags"))))
			}
			return info, err
		}),
		function.Define("status.nproc", "Return the number of processors.", func(_ context.Context, e *Env, _ none) (any, error) { return e.Grains().Get("num_cpus"), nil }),
		function.Define("status.version", "Return the kernel's version line.", func(context.Context, *Env, none) (string, error) {
			text, err := os.ReadFile("/proc/version")
			return strings.TrimSpace(string(text)), err
		}),
		function.Define("status.time", "Return the local time.", func(_ context.Context, _ *Env, a struct {
			Format string `arg:"format" default:"%A, %d. %B %Y %I:%M%p"`
		}) (string, error) {
			return jinja.Strftime(time.Now(), a.Format), nil
		}),
		function.Define("status.pid", "Return the pids, one a line, of the processes whose command line matches a pattern.", statusPID),
		function.Define("status.diskusage", "Return total and available bytes for paths, or for kinds of file system.", statusDiskUsage),
		function.Define("disk.usage", "Return the use of each file system, as df shows it.", func(context.Context, *Env, none) (*value.Dict, error) {
			return eachDisk(func(m sysinfo.Mount, s sysinfo.Space) any {
				return value.NewDict("filesystem", m.Device, "1K-blocks", strconv.Itoa(s.Total>>10), "used", strconv.Itoa(s.Used>>10),
					"available", strconv.Itoa(s.Available>>10), "capacity", dfPercent(s.Used, s.Available))
			})
		}),
		function.Define("disk.inodeusage", "Return the use of inodes on each file system.", func(context.Context, *Env, none) (*value.Dict, error) {
			return eachDisk(func(m sysinfo.Mount, s sysinfo.Space) any {
				return value.NewDict("inodes", strconv.Itoa(s.Inodes), "used", strconv.Itoa(s.Inodes-s.FreeInodes), "free", strconv.Itoa(s.FreeInodes),
					"use", dfPercent(s.Inodes-s.FreeInodes, s.FreeInodes), "filesystem", m.Device)
			})
		}),
		function.Define("disk.percent", "Return how full one file system is, or each.", func(_ context.Context, _ *Env, a struct {
			Mount string `arg:"args"`
		}) (any, error) {
			all, err := eachDisk(func(_ sysinfo.Mount, s sysinfo.Space) any { return dfPercent(s.Used, s.Available) })
			if a.Mount == "" {
				return all, err
			} else if err == nil && !all.Has(a.Mount) {
				err = function.Invalid("nothing is mounted at %s", a.Mount)
			}
			return all.Get(a.Mount), err
		}),
	}
}

func procTable(path string, convert func(string) any) (*value.Dict, error) {
	text, err := os.ReadFile(path)
	table := value.NewDict()
	for line := range strings.Lines(string(text)) {
		if key, rest, ok := strings.Cut(line, ":"); ok {
			table.Set(strings.TrimSpace(key), convert(strings.TrimSpace(rest)))
		}
	}
	return table, err
}

func dfPercent(used, free int) string {
	if used+free == 0 {
		return "-"
	}
	return fmt.Sprintf("%d%%", (100*used+used+free-1)/(used+free))
}

func eachDisk(describe func(sysinfo.Mount, sysinfo.Space) any) (*value.Dict, error) {
	mounts, err := sysinfo.Mounts()
	disks := value.NewDict()
	for _, mount := range mounts {
		if mount.Type == "autofs" { // a look would mount it
			continue
		}
		if space, err := sysinfo.SpaceOf(mount.Path); err == nil && space.Total > 0 {
			disks.Set(mount.Path, describe(mount, space))
		}
	}
	return disks, err
}

func statusDiskUsage(_ context.Context, _ *Env, a struct {
	Wanted []string `arg:"*args"`
}) (*value.Dict, error) {
	mounts, err := sysinfo.Mounts()
	paths := slices.DeleteFunc(slices.Clone(a.Wanted), func(text string) bool { return !filepath.IsAbs(text) })
	for _, mount := range mounts {
		if len(a.Wanted) == 0 || slices.ContainsFunc(a.Wanted, func(kind string) bool { return fnmatch.Match(kind, mount.Type) }) {
			paths = append(paths, mount.Path)
		}
	}
	usage := value.NewDict()
	for _, path := range paths {
		if space, err := sysinfo.SpaceOf(path); err == nil {
			usage.Set(path, value.NewDict("available", space.Available, "total", space.Total))
		} else {
			usage.Set(path, value.NewDict("available", nil, "total", nil))
		}
	}
	return usage, err
}

func statusUptime(ctx context.Context, e *Env, _ none) (*value.Dict, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	up := int(info.Uptime)
	boot := time.Now().Add(-time.Duration(up) * time.Second)
	who, _ := e.Output(ctx, "who") // without it, nobody is counted
	return value.NewDict("seconds", up, "since_iso", boot.UTC().Format("2006-01-02T15:04:05.000000"), "since_t", int(boot.Unix()),
		"days", up/86400, "time", fmt.Sprintf("%d:%d", up%86400/3600, up%3600/60), "users", len(slices.Collect(strings.Lines(who)))), err
}

func statusPID(_ context.Context, _ *Env, a struct {
	Pattern string `arg:"sig,required"`
}) (string, error) {
	re, err := pyre.Compile(a.Pattern, 0)
	if err != nil {
		return "", err
	}
	var pids []string
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		raw, _ := os.ReadFile(path) // it may have ended meanwhile
		line := strings.ReplaceAll(string(raw), "\x00", " ")
		if match, _ := re.Search(line); match != nil && !strings.Contains(line, "status.pid") {
			pids = append(pids, filepath.Base(filepath.Dir(path)))
		}
	}
	return strings.Join(pids, "\n"), nil
}
