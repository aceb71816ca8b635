package jobclient

import (
	"context"
	"iter"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// Jobs yields the stored jobs from a place on, less their minions. An error ends it.
func Jobs(ctx context.Context, conn *rpc.Conn, from subject.JobCursor) iter.Seq2[subject.Job, error] {
	return func(yield func(subject.Job, error) bool) {
		for cursor := from; ; {
			page, err := subject.ListJobs.Call(ctx, conn, cursor)
			if err != nil {
				yield(subject.Job{}, err)
			}
			if err != nil || len(page) == 0 {
				return
			}
			for _, job := range page {
				if !yield(job, nil) {
					return
				}
				cursor.Past = job.JID
			}
		}
	}
}
