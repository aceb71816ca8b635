package rollouts

import (
	"testing"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

func TestAClaimStandsOnlyUntilItsRetryHasStarted(t *testing.T) {
	claims := retryClaims{byFirst: map[subject.JID]grantedClaim{}}
	for _, step := range []struct {
		jid     subject.JID
		known   int
		started []subject.JID
		granted bool
	}{
		{"2", 1000, nil, true}, // any caller can name any count
		{"3", 0, nil, false},
		{"3", 0, []subject.JID{"2"}, false},
		{"3", 1, []subject.JID{"2"}, true},
		{"4", 1, []subject.JID{"2"}, false},
		{"4", 2, []subject.JID{"2"}, true}, // planned on a master that has 3 already
	} {
		claim := subject.RetryClaim{JID: step.jid, First: "1", Known: step.known}
		if granted := claims.grant(claim, step.started); granted != step.granted {
			t.Fatalf("%+v: granted is %v", step, granted)
		}
	}
}
