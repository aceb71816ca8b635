package bus

import (
	"context"
	"fmt"
	"slices"
)

// The streams that are kept on disk.
const (
	StateStream = "STATE"
	EventStream = "EVENTS"
)

// ReadStore reads a master's records as they are stored, for a backup.
var ReadStore = Endpoint[StoreQuery, StorePage]{"store.read"}

// StoreQuery asks for the records of a stream that lie after a position.
type StoreQuery struct {
	Stream string
	After  uint64
}

// StorePage answers it. Cursor stays at After once there is no more.
type StorePage struct {
	Records     []Record
	Cursor, End uint64
}

// Stream returns the log of a name.
func (n *Node) Stream(name string) (*Log, error) {
	if i := slices.IndexFunc(n.logs, func(l *Log) bool { return l.name == name }); i >= 0 {
		return n.logs[i], nil
	}
	return nil, fmt.Errorf("there is no stream %q", name)
}

// ReadStore answers that endpoint. The master's private notes are left out.
func (n *Node) ReadStore(ctx context.Context, query StoreQuery) (StorePage, error) {
	l, err := n.Stream(query.Stream)
	if err != nil {
		return StorePage{}, err
	}
	if n.Salvaging() {
		return StorePage{}, fmt.Errorf("the stream %s was found damaged and is being refilled: try again when `natron status` says that it has been", EventStream)
	}
	page := StorePage{Cursor: query.After, End: l.End()}
	if page.Records, err = l.Read(ctx, Everything, query.After); len(page.Records) > 0 {
		page.Cursor = page.Records[len(page.Records)-1].Seq
	}
	page.Records = slices.DeleteFunc(page.Records, private)
	return page, err
}

// Import stores those of the records that the log lacks, under their own ids. Each run's must be in order.
func (l *Log) Import(ctx context.Context, records []Record) error {
	if len(records) == 0 {
		return nil
	}
	return l.storeCopies(ctx, "", pullReply{Records: records})
}
