package sites

import (
	"context"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/feed"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const maxTag = 4096

// ingress judges one batch of one direct site. It implements feed.Filter.
type ingress struct {
	*Service
	branch string
	shares *shares
	jobs   map[subject.JID]*subject.Job
}

func (s *Service) ingress(branch string, shares *shares) *ingress {
	return &ingress{s, branch, shares, map[subject.JID]*subject.Job{}}
}

func (c *ingress) Afford(jid subject.JID, size int) bool { return c.shares.afford(jid, size) }

func (c *ingress) Given(ctx context.Context, jid subject.JID) (*subject.Job, error) {
	if !wire.ValidID(jid) || jid == subject.AllJobs || len(jid) > 128 {
		return nil, nil
	}
	job, err := c.ownJob(ctx, jid)
	if job == nil || !slices.Contains(job.Sites, c.branch) {
		return nil, err
	}
	return job, nil
}

// ownJob returns the record of a job that was published at this level, or nil.
func (c *ingress) ownJob(ctx context.Context, jid subject.JID) (job *subject.Job, err error) {
	job, known := c.jobs[jid]
	if !known {
		job, err = subject.GetJob.Call(ctx, c.conn, jid)
		if job != nil && job.Origin == "" {
			job = nil
		}
		c.jobs[jid] = job
	}
	return job, err
}

// speaksFor returns the site that a record is taken to be from: the one that it claims, unless that is another's.
func (c *ingress) speaksFor(site string) string {
	if head, known := c.Sites.Get(site); subject.CheckSiteName(site) != nil || site == c.Sites.Own() ||
		known && head.Branch != c.branch {
		return c.branch
	}
	return site
}

func (c *ingress) Event(ctx context.Context, tag, claimed string) (feed.Placement, error) {
	// What comes from further down is here under its longer tag already.
	place := feed.Placement{Site: c.speaksFor(claimed), Bare: true, Prefixed: claimed == ""}
	parts := append(strings.Split(tag, "/"), "", "", "", "")
	switch {
	case tag == "" || len(tag) > maxTag:
		return feed.Placement{}, nil
	case parts[0] == "syndic":
		place.Bare = claimed != "" && parts[1] == place.Site
	case tag == "key" || parts[0] == "natron" || parts[0] == "salt" && (parts[1] == "auth" || parts[1] == "key"):
		place.Bare = false
	case parts[0] == "salt" && slices.Contains([]string{"job", "run", "wheel"}, parts[1]):
		job, err := c.ownJob(ctx, parts[2])
		jid, minion := subject.ReturnTag(tag)
		if jid != "" || parts[1] == "job" && parts[3] == "ret" {
			place.Prefixed = false
			place.Bare = wire.ValidID(minion) && wire.ValidID(jid) && jid != subject.AllJobs && len(jid) <= 128
		}
		// Of this level's jobs, a site may tell only what its minions did with those that it was given.
		if job != nil && (parts[1] != "job" || parts[4] == "" || !slices.Contains(job.Sites, c.branch)) {
			place.Bare, place.Prefixed = false, false
			if jid != "" {
				c.warnings.Warn(c.log, "stray "+c.branch, "dropped a return, since its site was not sent that job",
					"site", c.branch, "jid", jid, "dropped", loglimit.DroppedReturn)
			}
		}
		return place, err
	}
	return place, nil
}

// Job keeps of a job from below what listings show, and nothing that would give it any rights here.
func (c *ingress) Job(ctx context.Context, job subject.Job) (*subject.Job, error) {
	if job.Above || !wire.ValidID(job.JID) || job.JID == subject.AllJobs || len(job.JID) > 128 {
		return nil, nil
	}
	if own, err := c.ownJob(ctx, job.JID); own != nil || err != nil {
		return nil, err
	}
	kept := &subject.Job{
		JID: job.JID, Caller: subject.Caller{User: job.Caller.User + "@" + c.branch}, Target: job.Target,
		Function: job.Function, Args: job.Args, Extra: job.Extra,
	}
	for _, name := range job.Minions {
		id, site := subject.Split(name)
		if head, _ := c.Sites.Get(site); head.Branch != c.branch {
			id, site = name, c.branch
			for _, home := range c.Sites.Homes(name) {
				if head, _ := c.Sites.Get(home); head.Branch == c.branch {
					site = home
				}
			}
		}
		kept.Minions = append(kept.Minions, c.Sites.Name(id, site))
	}
	slices.Sort(kept.Minions)
	return kept, nil
}
