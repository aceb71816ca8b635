package store

import "context"

// The streams that are kept on disk.
const (
	StateStream = "STATE"
	EventStream = "EVENTS"
)

// Import stores those of the records that the log lacks, under their own ids. Each run's must be in order.
func (l *Log) Import(ctx context.Context, records []Record) error {
	if len(records) == 0 {
		return nil
	}
	return l.StoreCopies(ctx, "", PullReply{Records: records})
}
