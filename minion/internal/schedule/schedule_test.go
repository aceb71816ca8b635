package schedule

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
)

func load(t *testing.T, text string) *value.Dict {
	t.Helper()
	doc, err := yaml.Load(text)
	if err != nil {
		t.Fatal(err)
	}
	return doc.(*value.Dict)
}

// runs returns when the schedule's jobs start within three days from a Saturday's midnight.
// Each run lasts an hour, and the schedule is set anew every seven.
func runs(t *testing.T, schedule string) (starts []time.Time) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2000, 1, 8, 0, 0, 0, 0, time.Local)))
		var mu sync.Mutex
		s := New(hclog.NewNullLogger(), func(_ *Job, done func()) {
			mu.Lock()
			defer mu.Unlock()
			starts = append(starts, time.Now())
			time.AfterFunc(time.Hour-time.Second, done)
		})
		go s.Run(t.Context())
		for range 10 {
			s.Set(load(t, schedule))
			time.Sleep(7 * time.Hour)
		}
	})
	return starts
}

func TestTiming(t *testing.T) {
	for settings, want := range map[string]string{
		"hours: 24": "Sat 00:00, Sun 00:00, Mon 00:00",
		"days: 1, minutes: 30, run_on_start: false":                    "Sun 00:30, Mon 01:00",
		"cron: '15 3 * * 7'":                                           "Sun 03:15",
		"cron: '0 1 8 * 1'":                                            "Sat 01:00, Mon 01:00",
		"when: ['Sunday 5:00pm', 'mon 6 am']":                          "Sun 17:00, Mon 06:00",
		"when: 17:30, after: '2000-01-09 12:00'":                       "Sun 17:30, Mon 17:30",
		"once: '2000-01-09T04:05:00'":                                  "Sun 04:05",
		"hours: 12, range: {start: '11:00pm', end: '1:00am'}":          "Sat 00:00, Sun 00:00, Mon 00:00",
		"hours: 12, skip_during_range: {start: '0:00', end: '1:00am'}": "Sat 12:00, Sun 12:00, Mon 12:00",
		"minutes: 20, until: '2000-01-08 2:30am'":                      "Sat 00:00, Sat 01:00, Sat 02:00",
		"hours: 1, enabled: false":                                     "",
	} {
		var got []string
		for _, start := range runs(t, "job: {function: test.ping, "+settings+"}") {
			got = append(got, start.Format("Mon 15:04"))
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s: ran %v, want %s", settings, got, want)
		}
	}
}

func TestSplayDoesNotAddUp(t *testing.T) {
	starts := runs(t, "{splay: {start: 60, end: 120}, job: {function: test.ping, cron: '0 */6 * * *'}, __mine_interval: {function: x, minutes: 1}}")
	for _, start := range starts {
		if start.Hour()%6 != 0 || start.Minute() != 1 {
			t.Errorf("ran at %v", start)
		}
	}
	if len(starts) != 11 {
		t.Errorf("%d runs", len(starts))
	}
}

func TestFaultyJobs(t *testing.T) {
	for definition, want := range map[string]string{
		"{seconds: 5}":                             "it lacks 'function'",
		"{function: a, seconds: 5, when: 5pm}":     "Unable to use",
		"{function: a, cron: 'often'}":             "five fields",
		"{function: a, when: teatime}":             "is 'teatime', which is not a time",
		"{function: a, seconds: 5, splay: [1, 2]}": "'splay' must be seconds",
	} {
		if _, err := Parse("job", load(t, definition)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", definition, err, want)
		}
	}
}
