package rollouts

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// claimTime is how long a claim stands in for its retry, whose record has by then reached every master.
const claimTime = time.Minute

// retryClaims holds the newest claim to a retry of each job, for claimTime.
type retryClaims struct {
	mu      sync.Mutex
	byFirst map[subject.JID]grantedClaim
}

type grantedClaim struct {
	subject.RetryClaim
	at time.Time
}

// grant reports whether a claim is the first of those that were planned from the same retries.
// An earlier claim counts only until its retry is among those that have started.
func (c *retryClaims) grant(claim subject.RetryClaim, started []subject.JID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.byFirst, func(_ subject.JID, old grantedClaim) bool { return time.Since(old.at) > claimTime })
	other, taken := c.byFirst[claim.First]
	starting := taken && other.JID != claim.JID && !slices.Contains(started, other.JID)
	if len(started) > claim.Known || starting && other.Known >= claim.Known {
		return false
	}
	c.byFirst[claim.First] = grantedClaim{claim, time.Now()}
	return true
}

// claimRetry answers subject.ClaimRetry. One master, the heir, decides for all that reach it.
func (s *Service) claimRetry(ctx context.Context, claim subject.RetryClaim) (none rpc.None, _ error) {
	if heir := s.Members.Heir(); heir != "" && heir != s.Members.Boot && !claim.Passed {
		claim.Passed = true
		return subject.ClaimRetry.CallNode(ctx, s.conn, heir, claim)
	}
	_, started, err := s.retriesOf(ctx, claim.First)
	if err != nil {
		return none, err
	}
	if !s.claims.grant(claim, started) {
		return none, fmt.Errorf("nothing was started, since another retry of the job %.150s has begun meanwhile: "+
			"retry again for what that one leaves", claim.First)
	}
	return none, nil
}
