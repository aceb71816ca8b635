package reactor

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/consumer"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// indexLife bounds the index: it then starts anew, from the event that is asked about next.
const indexLife = time.Minute

// earlierJobs finds the jobs that the reactions of other runs have started, by their keys.
// It reads each stretch of the log once, however many inherited events ask.
type earlierJobs struct {
	mu       sync.Mutex
	byKey    map[string]subject.JID // nil while there is no index
	from, to uint64
}

// find returns "" if no job has the key.
func (e *earlierJobs) find(
	ctx context.Context, log *store.Log, own rpc.BootID, item *consumer.Item, key string,
) (subject.JID, error) {
	place, err := item.Place(ctx)
	if err != nil {
		return "", err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.byKey == nil {
		e.byKey = map[string]subject.JID{}
		e.from = place
		e.to = place
		time.AfterFunc(indexLife, func() {
			e.mu.Lock()
			defer e.mu.Unlock()
			e.byKey = nil
		})
	}
	end := log.End()
	if err := e.read(ctx, log, own, place, e.from); err != nil {
		return "", err
	}
	if err := e.read(ctx, log, own, e.to, end); err != nil {
		return "", err
	}
	e.from = min(e.from, place)
	e.to = max(e.to, end)
	return e.byKey[key], nil
}

func (e *earlierJobs) read(ctx context.Context, log *store.Log, own rpc.BootID, after, upTo uint64) error {
	if after >= upTo {
		return nil
	}
	for r, err := range log.Scan(ctx, subject.JobSubject(subject.AllJobs), after) {
		if err != nil || r.Seq > upTo {
			return err
		}
		var job subject.Job
		if r.ID.Boot == own || !bytes.Contains(r.Data, []byte(`"key":`)) || r.Decode(&job) != nil {
			continue
		}
		if chain := parseChain(job.Caller.Cause); len(chain) > 0 && chain[len(chain)-1].Key != "" {
			e.byKey[chain[len(chain)-1].Key] = job.JID
		}
	}
	return nil
}
