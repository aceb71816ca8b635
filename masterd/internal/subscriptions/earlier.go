package subscriptions

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// indexLife bounds the index: it then starts anew, from the event that is asked about next.
const indexLife = time.Minute

// earlierJobs finds the jobs that reactions have started, by their keys.
// It reads each stretch of the log once, however many inherited events ask.
type earlierJobs struct {
	mu       sync.Mutex
	byKey    map[string]subject.JID // nil while there is no index
	from, to uint64
}

// find returns "" if no job behind a place in the log has the key.
func (e *earlierJobs) find(ctx context.Context, log *store.Log, place uint64, key string) (subject.JID, error) {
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
	if err := e.read(ctx, log, place, e.from); err != nil {
		return "", err
	}
	if err := e.read(ctx, log, e.to, end); err != nil {
		return "", err
	}
	e.from = min(e.from, place)
	e.to = max(e.to, end)
	return e.byKey[key], nil
}

func (e *earlierJobs) read(ctx context.Context, log *store.Log, after, upTo uint64) error {
	if after >= upTo {
		return nil
	}
	for r, err := range log.Scan(ctx, subject.JobSubject(subject.AllJobs), after) {
		if err != nil || r.Seq > upTo {
			return err
		}
		var job subject.Job
		if !bytes.Contains(r.Data, []byte(`"key":`)) || r.Decode(&job) != nil {
			continue
		}
		if chain := subject.ParseChain(job.Caller.Cause); len(chain) > 0 && chain[len(chain)-1].Key != "" {
			e.byKey[chain[len(chain)-1].Key] = job.JID
		}
	}
	return nil
}
