package sites

import (
	"context"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

const maxTag = 4096

// ingress judges one batch of one direct site.
type ingress struct {
	*Service
	branch string
	charge func(context.Context, int) error
	jobs   map[bus.JID]*bus.Job
}

func (s *Service) ingress(branch string, charge func(context.Context, int) error) *ingress {
	return &ingress{s, branch, charge, map[bus.JID]*bus.Job{}}
}

func (c *ingress) Charge(ctx context.Context, size int) error { return c.charge(ctx, size) }

// ownJob returns the record of a job that was published at this level, or nil.
func (c *ingress) ownJob(ctx context.Context, jid bus.JID) (job *bus.Job, err error) {
	job, known := c.jobs[jid]
	if !known {
		if job, err = bus.GetJob.Call(ctx, c.conn, jid); job != nil && job.Origin == "" {
			job = nil
		}
		c.jobs[jid] = job
	}
	return job, err
}

// speaksFor returns the site that a record is taken to be from: the one that it claims, unless that is another's.
func (c *ingress) speaksFor(site string) string {
	if head, known := c.node.Sites.Get(site); bus.CheckSiteName(site) != nil || site == c.node.Sites.Own() || known && head.Branch != c.branch {
		return c.branch
	}
	return site
}

func (c *ingress) Event(ctx context.Context, tag, claimed string) (bus.Placement, error) {
	// What comes from further down is here under its longer tag already.
	place := bus.Placement{Site: c.speaksFor(claimed), Bare: true, Prefixed: claimed == ""}
	parts := append(strings.Split(tag, "/"), "", "", "", "")
	switch {
	case tag == "" || len(tag) > maxTag:
		return bus.Placement{}, nil
	case parts[0] == "syndic":
		place.Bare = claimed != "" && parts[1] == place.Site
	case tag == "key" || parts[0] == "natron" || parts[0] == "salt" && (parts[1] == "auth" || parts[1] == "key"):
		place.Bare = false
	case parts[0] == "salt" && slices.Contains([]string{"job", "run", "wheel"}, parts[1]):
		job, err := c.ownJob(ctx, parts[2])
		jid, minion := bus.ReturnTag(tag)
		if jid != "" || parts[1] == "job" && parts[3] == "ret" {
			place.Prefixed, place.Bare = false, wire.ValidID(minion) && wire.ValidID(jid) && jid != bus.AllJobs && len(jid) <= 128
		}
		// Of this level's jobs, a site may tell only what its minions did with those that it was given.
		if job != nil && (parts[1] != "job" || parts[4] == "" || !slices.Contains(job.Sites, c.branch)) {
			if place.Bare, place.Prefixed = false, false; jid != "" {
				c.warnings.Warn(c.log, "stray "+c.branch, "dropped a return from a site that the job was not for", "site", c.branch, "jid", jid, "dropped", loglimit.DroppedReturn)
			}
		}
		return place, err
	}
	return place, nil
}

// Job keeps of a job from below what listings show, and nothing that would give it any rights here.
func (c *ingress) Job(ctx context.Context, job bus.Job) (*bus.Job, error) {
	if job.Above || !wire.ValidID(job.JID) || job.JID == bus.AllJobs || len(job.JID) > 128 {
		return nil, nil
	}
	if own, err := c.ownJob(ctx, job.JID); own != nil || err != nil {
		return nil, err
	}
	kept := &bus.Job{JID: job.JID, Caller: bus.Caller{User: job.Caller.User + "@" + c.branch}, Target: job.Target, Function: job.Function, Args: job.Args, Extra: job.Extra}
	for _, name := range job.Minions {
		id, site := bus.Split(name)
		if head, _ := c.node.Sites.Get(site); head.Branch != c.branch {
			id, site = name, c.branch
			for _, home := range c.node.Sites.Homes(name) {
				if head, _ := c.node.Sites.Get(home); head.Branch == c.branch {
					site = home
				}
			}
		}
		kept.Minions = append(kept.Minions, c.node.Sites.Name(id, site))
	}
	slices.Sort(kept.Minions)
	return kept, nil
}
