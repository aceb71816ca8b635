package zeromq

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

func TestLargeMessagesShareTheirBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const half = requestBudget / 2
		b := newBudgets(128 << 20)
		connect := func(id subject.MinionID) *peer {
			socket, _ := net.Pipe()
			p := newPeer(t.Context(), socket)
			p.minion = id
			return p
		}
		check := func(what string, want error, wait time.Duration, ask func(*peer, int) error, p *peer, n int) {
			t.Helper()
			start := time.Now()
			if err := ask(p, n); !errors.Is(err, want) || time.Since(start) != wait {
				t.Errorf("%s: %v after %v", what, err, time.Since(start))
			}
		}
		stranger, evicted, web, db := connect(""), connect(""), connect("web"), connect("db")
		check("a stranger", nil, 0, b.forRequest, stranger, half)
		check("one more", errBudgetFull, budgetTimeout, b.forRequest, connect(""), 1)
		time.AfterFunc(time.Second, evicted.close)
		check("one that is closed meanwhile", net.ErrClosed, time.Second, b.forRequest, evicted, 1)
		check("a minion beside the strangers", nil, 0, b.forRequest, web, half)
		check("that minion again", errOverShare, 0, b.forRequest, connect("web"), 1)
		time.AfterFunc(time.Second, stranger.release)
		check("another minion", nil, time.Second, b.forRequest, db, half)

		web.release()
		db.release()
		check("a reply of any size", nil, 0, b.forReply, web, 4*replyBudget)
		check("a second one", errOverShare, 0, b.forReply, connect("web"), largeReply+1)
		check("another minion's", nil, 0, b.forReply, db, replyBudget/2)
		check("a third minion's", errBudgetFull, budgetTimeout, b.forReply, connect("mail"), largeReply+1)
		check("a small one", nil, 0, b.forReply, connect("web"), largeReply)

		web.release()
		db.release()
		if len(b.requests.held)+len(b.replies.held) > 0 || !b.requests.all.TryAcquire(requestBudget) ||
			!b.replies.all.TryAcquire(replyBudget) || !b.unauthenticated.TryAcquire(half) {
			t.Error("room is still held:", b.requests.held, b.replies.held)
		}
	})
}
