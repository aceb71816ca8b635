package sysconf

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/service"
)

const (
	zoneDir   = "/usr/share/zoneinfo/"
	localtime = "/etc/localtime"
	adjtime   = "/etc/adjtime"
)

// Zone returns the host's time zone.
func Zone() string {
	target, _ := os.Readlink(localtime)
	if _, name, ok := strings.Cut(target, "zoneinfo/"); ok {
		return name
	}
	text, _ := fsedit.ReadOr("/etc/timezone", "")
	return cmp.Or(strings.TrimSpace(text), "UTC")
}

// ZoneIs reports whether the host's zone has the same rules as the named one.
func ZoneIs(name string) (bool, error) {
	want, err := os.ReadFile(zoneDir + name)
	if err != nil || !filepath.IsLocal(name) {
		return false, fmt.Errorf("Can't find a local timezone \"%s\"; is tzdata installed?", name)
	}
	have, err := fsedit.ReadOr(localtime, "")
	return have == string(want), err
}

// SetZone sets the host's time zone.
func SetZone(ctx context.Context, e *env.Env, name string) error {
	if _, err := ZoneIs(name); err != nil {
		return err
	}
	if service.Booted(e) {
		if _, err := e.Output(ctx, "timedatectl", "set-timezone", name); err != nil {
			e.Log.Warn("the time zone is set without timedatectl: " + err.Error())
		}
	}
	aside := localtime + "." + rand.Text()
	if err := cmp.Or(os.Symlink(zoneDir+name, aside), os.Rename(aside, localtime)); err != nil {
		os.Remove(aside)
		return err
	}
	if _, err := os.Stat("/etc/timezone"); err == nil {
		return fsedit.WriteConfig("/etc/timezone", name+"\n")
	}
	return nil
}

// ClockIsUTC reports whether the hardware clock is taken to run in UTC.
func ClockIsUTC() bool {
	text, _ := fsedit.ReadOr(adjtime, "")
	return !strings.Contains(text, "LOCAL")
}

// SetClock says whether the hardware clock runs in UTC.
func SetClock(ctx context.Context, e *env.Env, utc bool) error {
	if service.Booted(e) {
		_, err := e.Output(ctx, "timedatectl", "set-local-rtc", fmt.Sprint(!utc))
		return err
	}
	text, err := fsedit.ReadOr(adjtime, "0.0 0 0.0\n0\nUTC\n")
	if text = strings.Replace(text, "LOCAL", "UTC", 1); !utc {
		text = strings.Replace(text, "UTC", "LOCAL", 1)
	}
	if err != nil {
		return err
	}
	return fsedit.WriteConfig(adjtime, text)
}

func timezoneFunctions() []*env.Func {
	type zoneArgs struct {
		Zone string `arg:"timezone,required"`
	}
	// The process keeps the zone that it started with, so the file is read afresh.
	now := func(layout string) func(context.Context, *env.Env, function.None) (string, error) {
		return func(context.Context, *env.Env, function.None) (string, error) {
			rules, _ := os.ReadFile(localtime)
			if zone, err := time.LoadLocationFromTZData("", rules); err == nil {
				return time.Now().In(zone).Format(layout), nil
			}
			return time.Now().UTC().Format(layout), nil
		}
	}
	return []*env.Func{
		function.Define("timezone.get_zone", "Return the host's time zone.", func(context.Context, *env.Env, function.None) (string, error) { return Zone(), nil }),
		function.Define("timezone.get_zonecode", "Return the zone's abbreviation.", now("MST")),
		function.Define("timezone.get_offset", "Return the zone's offset from UTC.", now("-0700")),
		function.Define("timezone.zone_compare", "Tell whether the host is in a zone.", func(_ context.Context, _ *env.Env, a zoneArgs) (bool, error) { return ZoneIs(a.Zone) }),
		function.Define("timezone.set_zone", "Set the host's time zone.", func(ctx context.Context, e *env.Env, a zoneArgs) (bool, error) { return true, SetZone(ctx, e, a.Zone) }),
		function.Define("timezone.get_hwclock", "Return UTC or localtime, as the hardware clock runs.", func(context.Context, *env.Env, function.None) (string, error) {
			if ClockIsUTC() {
				return "UTC", nil
			}
			return "localtime", nil
		}),
	}
}
