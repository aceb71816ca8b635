package store

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAWaveThatNobodyAwaitsIsGatheredForLong(t *testing.T) {
	const late = 30 * time.Millisecond
	awaited := func() *write { return &write{done: make(chan error)} }
	for name, c := range map[string]struct {
		first        *write
		queued, want int
		later        *write
		took         time.Duration
	}{
		"a few offers":              {first: &write{}, queued: plainLimit - 1, later: &write{}, want: plainLimit},
		"a wave of offers":          {first: &write{}, queued: 9, later: &write{}, want: 11, took: gatherOffers},
		"a wave with an append":     {first: awaited(), queued: 9, later: &write{}, want: 10, took: gatherPause},
		"an append during the wait": {first: &write{}, queued: 9, later: awaited(), want: 11, took: late + gatherPause},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := &Log{queue: make(chan *write, queueLength)}
			for range c.queued {
				l.queue <- &write{}
			}
			defer time.AfterFunc(late, func() { l.queue <- c.later }).Stop()
			start := time.Now()
			if writes, _ := l.gather(c.first); len(writes) != c.want || time.Since(start) != c.took {
				t.Errorf("%s: %d writes in %v, want %d in %v", name, len(writes), time.Since(start), c.want, c.took)
			}
		})
	}
}
