package streams

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/natron-salt/natron/bus/internal/streamfiles"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// Load implements store.Loader. It reads the embedded server's files, at a fifth of the cost of asking for each record.
func (s *Stream) Load(ctx context.Context) iter.Seq2[[]store.Record, error] {
	return func(yield func([]store.Record, error) bool) {
		if s.disk.Shared || s.disk.Dir == "" {
			return
		}
		files := streamfiles.Open(streamfiles.Folder(s.disk.Dir, s.name), s.name)
		blocks, err := files.Blocks()
		var wanted []uint64
		if err == nil {
			wanted, err = s.current(ctx, files, blocks)
		}
		for ; err == nil && len(wanted) > 0 && len(blocks) > 0; blocks = blocks[1:] {
			var records []store.Record
			if records, err = pick(files, blocks[0], wanted); err == nil && !yield(records, nil) {
				return
			}
			wanted = wanted[len(records):]
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// current returns the numbers of the records that the stream holds, in order.
//
// Each is the newest of its subject in the files. But so can be a record that was replaced, if what replaced it has
// been purged since. JetStream therefore counts each kind of subject, and is asked for those where the files have more.
func (s *Stream) current(ctx context.Context, files *streamfiles.Stream, blocks []string) (all []uint64, _ error) {
	info, err := s.Info(ctx)
	if err != nil || info.Records == 0 {
		return nil, err
	}
	kinds, err := newestByKind(files, blocks)
	if err != nil {
		return nil, err
	}
	for filter, found := range kinds {
		count, err := s.count(ctx, filter)
		if err != nil {
			return nil, err
		}
		if count == len(found) {
			all = append(all, found...)
			continue
		}
		for r, err := range s.Scan(ctx, filter, 0) {
			if err != nil {
				return nil, err
			}
			all = append(all, r.Seq)
		}
	}
	if uint64(len(all)) != info.Records {
		return nil, fmt.Errorf("the files have %d of %d records", len(all), info.Records)
	}
	slices.Sort(all)
	return all, nil
}

// newestByKind returns the number of each subject's newest record in the files, by the filter of its first token.
func newestByKind(files *streamfiles.Stream, blocks []string) (map[string][]uint64, error) {
	newest, removed := map[string]uint64{}, map[uint64]bool{}
	for _, path := range blocks {
		block, err := files.Read(path)
		if err != nil {
			return nil, err
		}
		for e := range files.Entries(block) {
			switch e.Kind {
			case streamfiles.Message:
				newest[string(e.Subject)] = e.Seq
			case streamfiles.Tombstone, streamfiles.Erased:
				removed[e.Seq] = true
			case streamfiles.Corrupt:
				return nil, errors.New(path + " has unreadable bytes")
			}
		}
	}
	kinds := map[string][]uint64{}
	for subject, seq := range newest {
		filter, _, named := strings.Cut(subject, ".")
		if named {
			filter += "." + store.Everything
		}
		if !removed[seq] {
			kinds[filter] = append(kinds[filter], seq)
		}
	}
	return kinds, nil
}

// count returns how many records match a filter. The first of a batch says how many follow it.
func (s *Stream) count(ctx context.Context, filter string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, rpc.DefaultTimeout)
	defer cancel()
	body, _ := json.Marshal(get{Seq: 1, Next: filter, Batch: 1}) // plain values always encode
	first, err := s.disk.NATS.RequestWithContext(ctx, directGet+s.name, body)
	if err != nil || first.Header.Get("Status") == "404" {
		return 0, err
	}
	following, err := strconv.Atoi(first.Header.Get("Nats-Num-Pending"))
	return following + 1, err
}

// pick returns the records of a block that have the first of some numbers, and leaves none of those out.
func pick(files *streamfiles.Stream, path string, wanted []uint64) (records []store.Record, _ error) {
	block, err := files.Read(path)
	if err != nil {
		return nil, err
	}
	for e := range files.Entries(block) {
		if len(records) == len(wanted) {
			break
		}
		if e.Kind != streamfiles.Message || e.Seq != wanted[len(records)] {
			continue
		}
		header, err := nats.DecodeHeadersMsg(e.Headers)
		if err != nil {
			return nil, fmt.Errorf("the record %d: %w", e.Seq, err)
		}
		r := RecordOf(string(e.Subject), header, bytes.Clone(e.Data))
		r.Seq = e.Seq
		records = append(records, r)
	}
	return records, nil
}
