// Package timetext reads the times and lengths of time that operators write.
package timetext

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

var errDuration = errors.New("write seconds, or a time such as 90s, 15m, 1h30m, 7d or 2w")

// longUnits are those that Go's durations lack. They come first.
var longUnits = lazyregexp.New(`^(?:([\d.]+)w)?(?:([\d.]+)d)?`)

// Duration reads a length of time. A bare number is seconds.
func Duration(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	found := longUnits().FindStringSubmatch(text)
	rest := text[len(found[0]):]
	if found[0] != "" {
		rest = cmp.Or(rest, "0")
	}
	weeks, badWeeks := strconv.ParseFloat(cmp.Or(found[1], "0"), 64)
	days, badDays := strconv.ParseFloat(cmp.Or(found[2], "0"), 64)
	short, badRest := time.ParseDuration(rest)
	long := (7*weeks + days) * float64(24*time.Hour)
	if cmp.Or(badWeeks, badDays, badRest) != nil || short < 0 || long+float64(short) >= math.MaxInt64 {
		return 0, errDuration
	}
	return time.Duration(long) + short, nil
}

// Time reads a time, which is in UTC unless it names a zone, or a length of time, which stands for so long ago.
// name is what the error calls the text.
func Time(name, text string) (time.Time, error) {
	if ago, err := Duration(text); err == nil {
		return time.Now().Add(-ago), nil
	}
	for _, layout := range []string{
		time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, "2006-01-02 15:04", time.DateOnly,
	} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%s %.100q is no time: write 90m, 7d, or 2026-12-25 14:30:00 in UTC", name, text)
}
