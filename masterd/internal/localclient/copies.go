package localclient

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// copies are the jobs of LocalClient, whose returns also go to Salt's job cache.
type copies struct {
	mu   sync.Mutex
	jobs map[subject.JID]time.Time // when each was started
	// behind holds the jobs that have returns to copy, and the position after which those lie.
	behind map[subject.JID]uint64
	news   chan struct{}
}

func (c *copies) init() {
	c.jobs = map[subject.JID]time.Time{}
	c.behind = map[subject.JID]uint64{}
	c.news = make(chan struct{}, 1)
}

func (c *copies) add(jid subject.JID, started time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.jobs[jid] = started
}

func (s *Service) noteReturn(r store.Record) {
	c := &s.copies
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.jobs) == 0 || !s.cfg.JobCache {
		return
	}
	jid := subject.JobOf(r.Subject)
	if _, copied := c.jobs[jid]; !copied || r.Subject != subject.ReturnsOf(jid) {
		return
	}
	if _, noted := c.behind[jid]; !noted {
		c.behind[jid] = r.Seq - 1
	}
	select {
	case c.news <- struct{}{}:
	default:
	}
}

func (s *Service) keepCopies(ctx context.Context) {
	c := &s.copies
	ticker := time.NewTicker(s.cfg.LoopInterval)
	defer ticker.Stop()
	for {
		select {
		case <-c.news:
			c.mu.Lock()
			behind := c.behind
			c.behind = map[subject.JID]uint64{}
			c.mu.Unlock()
			for jid, after := range behind {
				if err := s.copyReturns(ctx, jid, after); err != nil && ctx.Err() == nil {
					s.warnings.Warn(s.log, "copy", "cannot copy returns to Salt's job cache; "+
						"`salt-run jobs.lookup_jid` has them", "jid", jid, "error", err)
				}
			}
		case <-ticker.C:
			for _, jid := range s.expiredCopies() {
				s.dropCopy(jid)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (s *Service) copyReturns(ctx context.Context, jid subject.JID, after uint64) error {
	for r, err := range s.Events.Returns.Scan(ctx, subject.ReturnsOf(jid), after) {
		var e subject.Event
		if err == nil {
			e, err = s.Events.Decode(ctx, s.Events.Returns, r)
		}
		if err == nil {
			load, _ := wire.Split(e.Data)
			_, id := subject.ReturnTag(e.Tag)
			err = s.cache.writeReturn(jid, id, load)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) expired(started time.Time) bool {
	return s.cfg.KeepJobsSeconds > 0 && time.Since(started) > s.cfg.KeepJobsSeconds
}

func (s *Service) expiredCopies() (jids []subject.JID) {
	s.copies.mu.Lock()
	defer s.copies.mu.Unlock()
	for jid, started := range s.copies.jobs {
		if s.expired(started) {
			jids = append(jids, jid)
		}
	}
	return jids
}

func (s *Service) dropCopy(jid subject.JID) {
	s.copies.mu.Lock()
	delete(s.copies.jobs, jid)
	s.copies.mu.Unlock()
	if err := os.RemoveAll(s.cache.folder(jid)); err != nil {
		s.warnings.Warn(s.log, "remove", "cannot remove a job from Salt's job cache", "jid", jid, "error", err)
	}
}
