package rollouts

import (
	"testing"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

func TestAMasterWhoseAddressAnotherHasTaken(t *testing.T) {
	long := time.Now().Add(-time.Minute)
	for name, c := range map[string]struct {
		old  contact
		want reach
	}{
		"it was seen dead, and its port is open again": {contact{address: "a:1", heard: long, open: true, died: true}, dead},
		"it spoke a moment ago":                        {contact{address: "a:1", heard: time.Now(), open: true}, dead},
		"it may have gone on alone first":              {contact{address: "a:1", heard: long, open: true}, silent},
		"the new one has another address":              {contact{address: "b:1", heard: long, open: true, died: true}, silent},
	} {
		c.old.ID = "old"
		all := &contacts{byID: map[string]*contact{"old": &c.old}}
		all.noteReplaced(subject.RolloutSync{From: subject.Voter{ID: "new"}, Address: "a:1"})
		if _, got, _ := all.of(c.old.Voter); got != c.want {
			t.Errorf("%s: it counts as %v, want %v", name, got, c.want)
		}
	}
}
