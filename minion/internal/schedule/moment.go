package schedule

import (
	"fmt"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// moment is a time of day: on one date, on one day of each week, or daily.
type moment struct {
	date    time.Time // zero if there is none
	weekday time.Weekday
	weekly  bool
	clock   time.Time
}

func parseAny(text string, layouts ...string) (time.Time, bool) {
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// UnmarshalValue reads forms such as "5:00pm", "Monday 17:30" and "2030-01-02T03:04:05".
func (m *moment) UnmarshalValue(v any) error {
	text := value.Str(v)
	if minutes, ok := v.(int); ok && minutes >= 60 && minutes < 24*60 { // YAML reads 17:30 in base 60
		text = fmt.Sprintf("%d:%02d", minutes/60, minutes%60)
	}
	words := strings.Fields(strings.NewReplacer(" am", "am", " pm", "pm", ",", " ").Replace(strings.ToLower(text)))
	if len(words) == 1 && len(words[0]) > 11 && words[0][10] == 't' {
		words = []string{words[0][:10], words[0][11:]}
	}
	*m = moment{}
	for _, word := range words {
		day := time.Sunday
		for day <= time.Saturday && (len(word) < 3 || !strings.HasPrefix(strings.ToLower(day.String()), word)) {
			day++
		}
		if day <= time.Saturday {
			m.weekday, m.weekly = day, true
		} else if date, ok := parseAny(word, "2006-1-2", "1/2/2006", "2006/1/2"); ok {
			m.date = date
		} else if m.clock, ok = parseAny(word, "3:04pm", "3pm", "3:04:05pm", "15:04", "15:04:05"); !ok {
			words = nil
			break
		}
	}
	if len(words) == 0 {
		return fmt.Errorf("is '%s', which is not a time such as '5:00pm', 'Monday 17:30' or '2030-01-02 03:04'", text)
	}
	return nil
}

// on returns the moment as seen from a day: on its own date, on its next weekday, or on that day.
func (m moment) on(day time.Time) time.Time {
	zone := day.Location()
	if !m.date.IsZero() {
		day = m.date
	} else if m.weekly {
		day = day.AddDate(0, 0, int(m.weekday-day.Weekday()+7)%7)
	}
	return time.Date(day.Year(), day.Month(), day.Day(), m.clock.Hour(), m.clock.Minute(), m.clock.Second(), 0, zone)
}

// next returns the first time after t, or zero if the moment has passed for good.
func (m moment) next(t time.Time) time.Time {
	for _, day := range []time.Time{t, t.AddDate(0, 0, 1)} {
		if due := m.on(day); due.After(t) {
			return due
		}
	}
	return time.Time{}
}

// period is the time between two moments, which may span midnight.
type period struct {
	start, end moment
	invert     bool
}

// UnmarshalValue reads a dict of start, end and invert.
func (p *period) UnmarshalValue(v any) error {
	d, _ := v.(*value.Dict)
	if !d.Has("start") || !d.Has("end") {
		return fmt.Errorf("must hold start and end")
	}
	p.invert = value.Truth(d.Get("invert"))
	if err := p.start.UnmarshalValue(d.Get("start")); err != nil {
		return err
	}
	return p.end.UnmarshalValue(d.Get("end"))
}

func (p period) holds(t time.Time) bool {
	start, end := p.start.on(t), p.end.on(t)
	inside := !t.Before(start) && !t.After(end)
	if end.Before(start) {
		inside = !t.Before(start) || !t.After(end)
	}
	return inside != p.invert
}
