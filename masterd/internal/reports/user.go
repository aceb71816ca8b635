package reports

import (
	"context"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// maxUsers bounds the jobs whose user is remembered.
const maxUsers = 1000

// userOf returns who has started a run.
func (f *follower) userOf(ctx context.Context, r *run) string {
	if r.ownJob || !r.recorded() {
		return r.User
	}
	user, known := f.users[r.jid]
	if !known {
		job, _ := subject.GetJob.Call(ctx, f.conn, r.jid)
		if job == nil { // then the minion's word has to do
			return r.User
		}
		if len(f.users) >= maxUsers {
			clear(f.users)
		}
		user = callerName(job.Caller)
		f.users[r.jid] = user
	}
	return user
}

func callerName(c subject.Caller) string {
	switch {
	case c.Minion != "":
		return "minion " + c.Minion
	case c.Cause != "":
		return "reactor"
	}
	return cut(c.User)
}
