package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/netresearch/go-cron"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// Job is one entry of the schedule.
type Job struct {
	Name      string      // its key in the schedule
	Title     string      `arg:"name"` // what its returns call it
	Function  string      `arg:"function,required"`
	Args      []any       `arg:"args,alias=job_args"`
	Kwargs    *value.Dict `arg:"kwargs,alias=job_kwargs"`
	Metadata  *value.Dict `arg:"metadata"`
	ReturnJob bool        `arg:"return_job" default:"true"`
	Returner  []string    `arg:"returner"`
	Enabled   bool        `arg:"enabled" default:"true"`
	// ReturnConfig and ReturnKwargs are for the returners.
	ReturnConfig any `arg:"return_config"`
	ReturnKwargs any `arg:"return_kwargs"`

	Seconds    float64              `arg:"seconds"`
	Minutes    float64              `arg:"minutes"`
	Hours      float64              `arg:"hours"`
	Days       float64              `arg:"days"`
	Cron       string               `arg:"cron"`
	When       []moment             `arg:"when"`
	Once       string               `arg:"once"`
	OnceFormat string               `arg:"once_fmt" default:"%Y-%m-%dT%H:%M:%S"`
	Splay      splay                `arg:"splay"`
	RunOnStart function.Opt[bool]   `arg:"run_on_start"`
	MaxRunning int                  `arg:"maxrunning" default:"1"`
	Range      function.Opt[period] `arg:"range"`
	Skip       function.Opt[period] `arg:"skip_during_range"`
	After      function.Opt[moment] `arg:"after"`
	Until      function.Opt[moment] `arg:"until"`

	// Other holds the keys that mean nothing here.
	Other *value.Dict `arg:"**kwargs"`

	interval time.Duration
	cron     cron.Schedule
	once     time.Time
}

// splay is a range of seconds by which a run is put off at random.
type splay struct{ start, end float64 }

// UnmarshalValue reads a number, or a dict of start and end.
func (s *splay) UnmarshalValue(v any) error {
	d, ok := v.(*value.Dict)
	if !ok {
		d = value.NewDict("end", v)
	}
	if function.Convert(d.Get("start"), &s.start) != nil || function.Convert(d.Get("end"), &s.end) != nil || s.start < 0 || s.end < s.start {
		return errors.New("must be seconds, or a dict of start and a later end")
	}
	return nil
}

func seconds(n float64) time.Duration { return time.Duration(min(n, 3e9) * float64(time.Second)) }

func (s splay) draw() time.Duration { return seconds(s.start + rand.Float64()*(s.end-s.start)) }

// Parse reads an entry of the schedule. Its errors do not name the job.
func Parse(name string, definition *value.Dict) (*Job, error) {
	j := &Job{}
	if err := function.BindSettings(definition, j); err != nil {
		return nil, err
	}
	j.Name, j.interval = name, seconds(j.Seconds+60*j.Minutes+3600*j.Hours+86400*j.Days)
	j.Title = cmp.Or(j.Title, name)
	kinds := 0
	for _, given := range []bool{j.interval != 0, j.Cron != "", len(j.When) > 0, j.Once != ""} {
		if given {
			kinds++
		}
	}
	var err error
	switch {
	case kinds > 1:
		err = errors.New(`Unable to use "seconds", "minutes", "hours", or "days", "when", "cron" and "once" together.`)
	case j.interval != 0 && j.interval < time.Second:
		err = errors.New("its interval must be a second or more")
	case j.Cron != "":
		parser := cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor |
			cron.DowOrDom | cron.DomL | cron.DowNth | cron.LenientSteps)
		if j.cron, err = parser.Parse(j.Cron); err != nil {
			err = fmt.Errorf("its cron is not five fields as in a crontab: %w", err)
		}
	case j.Once != "":
		layout := strings.NewReplacer("%Y", "2006", "%y", "06", "%m", "1", "%d", "2", "%H", "15", "%I", "3", "%M", "4", "%S", "5", "%p", "PM", "%b", "Jan", "%B", "January")
		if j.once, err = time.ParseInLocation(layout.Replace(j.OnceFormat), j.Once, time.Local); err != nil {
			err = fmt.Errorf("its once, '%s', does not fit once_fmt, '%s'", j.Once, j.OnceFormat)
		}
	}
	return j, err
}

// next returns when the job is due after t, before any splay; zero means never.
func (j *Job) next(t time.Time) (due time.Time) {
	switch {
	case j.interval > 0:
		return t.Add(j.interval)
	case j.cron != nil:
		return j.cron.Next(t).Round(0)
	case j.once.After(t):
		return j.once
	}
	for _, m := range j.When {
		if next := m.next(t); !next.IsZero() && (due.IsZero() || next.Before(due)) {
			due = next
		}
	}
	return due
}

// allowed reports whether the job's limits let it run at t.
func (j *Job) allowed(t time.Time) bool {
	return j.Enabled && (!j.Range.Set || j.Range.Value.holds(t)) && (!j.Skip.Set || !j.Skip.Value.holds(t)) &&
		(!j.After.Set || t.After(j.After.Value.on(t))) && (!j.Until.Set || t.Before(j.Until.Value.on(t)))
}
