package jinja

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// date reads None as now, a number as a Unix time, and text in the common notations.
func (c *call) date(v any) time.Time {
	now := time.Now()
	if t, ok := v.(time.Time); ok {
		return t
	}
	if v == nil || v == "now" {
		return now
	}
	if f, ok := parseFloat(v); ok && math.Abs(f) < 1e12 {
		return time.UnixMicro(int64(math.Round(f * 1e6)))
	}
	text := strings.TrimSpace(c.asString(v))
	for i, word := range []string{"yesterday", "today", "tomorrow"} {
		if text == word {
			return time.Date(now.Year(), now.Month(), now.Day()+i-1, 0, 0, 0, 0, time.Local)
		}
	}
	for _, day := range []string{"2006-1-2", "2006/1/2", "1/2/2006", "2 Jan 2006", "2 January 2006", "Jan 2, 2006", "January 2, 2006"} {
		for _, clock := range []string{"", " 15:04", " 15:04:05", "T15:04:05", "T15:04:05Z07:00"} {
			if t, err := time.ParseInLocation(day+clock, text, time.Local); err == nil {
				return t
			}
		}
	}
	fail("Unable to parse %s as a date; write a Unix time, or such as 2024-02-29 13:00:00", value.Repr(text))
	return now
}

func timeField(t time.Time, name string) (any, bool) {
	n, ok := map[string]int{
		"year": t.Year(), "month": int(t.Month()), "day": t.Day(), "hour": t.Hour(), "minute": t.Minute(),
		"second": t.Second(), "microsecond": t.Nanosecond() / 1000,
	}[name]
	return n, ok
}

func timeMethods() library {
	on := func(fn func(*call, time.Time) any) func(*call) any {
		return func(c *call) any { return fn(c, c.args[0].(time.Time)) }
	}
	return library{
		"strftime(t, format)":   on(func(c *call, t time.Time) any { return strftime(t, c.string(1)) }),
		"isoformat(t, sep='T')": on(func(c *call, t time.Time) any { return strings.Replace(value.Str(t), " ", c.string(1), 1) }),
		"timestamp(t)":          on(func(_ *call, t time.Time) any { return float64(t.UnixMicro()) / 1e6 }),
		"weekday(t)":            on(func(_ *call, t time.Time) any { return int(t.Weekday()+6) % 7 }),
	}
}

// Strftime formats a time as the strftime filter does.
func Strftime(t time.Time, format string) string { return strftime(t, format) }

// strftime is that of glibc in the C locale, with Python's %f, for a time with no zone.
func strftime(t time.Time, format string) string {
	var out strings.Builder
	for {
		before, rest, _ := strings.Cut(format, "%")
		code := strings.TrimLeft(rest, "-_0^")
		if code == "" {
			return out.String() + format
		}
		flags := rest[:len(rest)-len(code)]
		text := timeCode(t, code[0], flags)
		if strings.Contains(flags, "^") {
			text = strings.ToUpper(text)
		}
		out.WriteString(before + text)
		format = code[1:]
	}
}

func timeCode(t time.Time, code byte, flags string) string {
	number := func(n, width int) string {
		switch {
		case strings.Contains(flags, "-"):
			return fmt.Sprint(n)
		case strings.Contains(flags, "_") || strings.IndexByte("ekl", code) >= 0 && !strings.Contains(flags, "0"):
			return fmt.Sprintf("%*d", width, n)
		}
		return fmt.Sprintf("%0*d", width, n)
	}
	isoYear, isoWeek := t.ISOWeek()
	sinceMonday := int(t.Weekday()+6) % 7
	if i := strings.IndexByte("CdeHkIlmMSygUWV", code); i >= 0 {
		hour12 := (t.Hour()+11)%12 + 1
		return number([...]int{
			t.Year() / 100, t.Day(), t.Day(), t.Hour(), t.Hour(), hour12, hour12, int(t.Month()), t.Minute(), t.Second(),
			t.Year() % 100, isoYear % 100, (t.YearDay() + 6 - int(t.Weekday())) / 7, (t.YearDay() + 6 - sinceMonday) / 7, isoWeek,
		}[i], 2)
	}
	if i := strings.IndexByte("YGuws", code); i >= 0 {
		return fmt.Sprint([...]any{t.Year(), isoYear, sinceMonday + 1, int(t.Weekday()), t.Unix()}[i])
	}
	if i := strings.IndexByte("aAbhBpPcDxFTXRr", code); i >= 0 {
		return t.Format([...]string{
			"Mon", "Monday", "Jan", "Jan", "January", "PM", "pm", time.ANSIC, "01/02/06", "01/02/06",
			time.DateOnly, time.TimeOnly, time.TimeOnly, "15:04", "03:04:05 PM",
		}[i])
	}
	if i := strings.IndexByte("jfnt%zZ", code); i >= 0 {
		return [...]string{number(t.YearDay(), 3), number(t.Nanosecond()/1000, 6), "\n", "\t", "%", "", ""}[i]
	}
	return "%" + flags + string([]byte{code})
}
