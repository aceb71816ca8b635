package jobs

import (
	"fmt"
	"slices"
	"testing"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

func TestPagesListEachJobOnceInEitherOrder(t *testing.T) {
	const count, expired = 3*maxListed + 1, 10
	x := index{records: map[subject.JID]subject.Job{}}
	var want []subject.JID
	for seq := range uint64(count) {
		jid := fmt.Sprintf("%04d", seq*7%count) // out of order
		x.add(subject.Job{JID: jid, Seq: seq})
		x.add(subject.Job{JID: jid, Seq: seq, Origin: "boot", Args: make([]byte, seq%2*maxListedBytes/100)})
		if seq >= expired {
			want = append(want, jid)
		}
	}
	x.prune(expired)
	slices.Sort(want)
	for _, cursor := range []subject.JobCursor{{}, {NewestFirst: true}} {
		var got []subject.JID
		for page := x.page(cursor); len(page) > 0; page = x.page(cursor) {
			if len(page) >= maxListed {
				t.Errorf("a page has %d jobs, whatever their size", len(page))
			}
			for _, job := range page {
				got = append(got, job.JID)
				cursor.Past = job.JID
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("newest first: %t\ngot  %v\nwant %v", cursor.NewestFirst, got, want)
		}
		slices.Reverse(want)
	}
}
