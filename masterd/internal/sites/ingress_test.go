package sites

import (
	"context"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/feed"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// judge returns the ingress of the site ams, beside which lies zrh. The top has given job 1 to ams, and job 2 to zrh.
func judge(t *testing.T) *ingress {
	b := bustest.Open(t)
	for site, branch := range map[string]string{"ams": "ams", "edge": "ams", "zrh": "zrh"} {
		bustest.Must(0, b.Sites.Inventories.Put(t.Context(), site, subject.SiteInventory{Site: site, Branch: branch}))
	}
	conn := b.Conn()
	jobs := map[subject.JID]*subject.Job{
		"1": {JID: "1", Origin: "top", Sites: []string{"ams"}}, "2": {JID: "2", Origin: "top", Sites: []string{"zrh"}},
	}
	bustest.Must(0, subject.GetJob.Serve(conn, 1, func(_ context.Context, jid subject.JID) (*subject.Job, error) {
		return jobs[jid], nil
	}))
	s := &Service{Deps: Deps{Sites: b.Sites}, conn: conn, log: hclog.NewNullLogger()}
	return s.ingress("ams", newShares(64))
}

func TestWhereTheEventsOfASiteAreStored(t *testing.T) {
	c := judge(t)
	for _, test := range []struct {
		tag, claimed string
		want         feed.Placement
	}{
		{"app/x", "", feed.Placement{Site: "ams", Bare: true, Prefixed: true}},
		{"app/x", "edge", feed.Placement{Site: "edge", Bare: true}},
		{"app/x", "zrh", feed.Placement{Site: "ams", Bare: true}},
		{"app/x", "top", feed.Placement{Site: "ams", Bare: true}},
		{"syndic/edge/app/x", "edge", feed.Placement{Site: "edge", Bare: true}},
		{"syndic/zrh/app/x", "zrh", feed.Placement{Site: "ams"}},
		{"syndic/zrh/app/x", "", feed.Placement{Site: "ams", Prefixed: true}},
		{"salt/auth", "", feed.Placement{Site: "ams", Prefixed: true}},
		{"salt/key", "", feed.Placement{Site: "ams", Prefixed: true}},
		{"key", "", feed.Placement{Site: "ams", Prefixed: true}},
		{"natron/missed", "", feed.Placement{Site: "ams", Prefixed: true}},
		{"salt/job/1/ret/web", "", feed.Placement{Site: "ams", Bare: true}},
		{"salt/job/2/ret/web", "", feed.Placement{Site: "ams"}},
		{"salt/job/3/ret/web", "", feed.Placement{Site: "ams", Bare: true}},
		{"salt/job/1/prog/web/0", "", feed.Placement{Site: "ams", Bare: true, Prefixed: true}},
		{"salt/job/1/new", "", feed.Placement{Site: "ams"}},
		{"salt/job/1/done", "", feed.Placement{Site: "ams"}},
		{"salt/run/1/ret", "", feed.Placement{Site: "ams"}},
		{"", "", feed.Placement{}},
		{strings.Repeat("x", maxTag+1), "", feed.Placement{}},
	} {
		if got := bustest.Must(c.Event(t.Context(), test.tag, test.claimed)); got != test.want {
			t.Errorf("%.40s from %q: %+v, want %+v", test.tag, test.claimed, got, test.want)
		}
	}
}

func TestAJobFromBelowHasNoRightsHere(t *testing.T) {
	c := judge(t)
	kept := bustest.Must(c.Job(t.Context(), subject.Job{
		JID: "3", Caller: subject.Caller{User: "root"}, Origin: "top", Sites: []string{"zrh"}, Minions: []string{"web@edge"},
	}))
	if kept.Caller.User != "root@ams" || kept.Origin != "" || len(kept.Sites) > 0 {
		t.Errorf("%+v", kept)
	}
	for _, job := range []subject.Job{{JID: "1"}, {JID: "4", Above: true}, {JID: subject.AllJobs}, {JID: "../x"}} {
		if kept := bustest.Must(c.Job(t.Context(), job)); kept != nil {
			t.Errorf("%+v is kept", job)
		}
	}
}

func TestOnlyAJobThatASiteWasGivenHasAShareOfItsOwn(t *testing.T) {
	c := judge(t)
	for jid, want := range map[subject.JID]bool{"1": true, "2": false, "3": false, subject.AllJobs: false} {
		if job := bustest.Must(c.Given(t.Context(), jid)); (job != nil) != want {
			t.Errorf("%s: %v", jid, job)
		}
	}
	share := c.shares.own.Burst()
	if !c.Afford("", share) || c.Afford("", 1<<20) || !c.Afford("1", share) || c.Afford("5", 1<<20) {
		t.Error("the site and its returns do not each have one share")
	}
	small := 0
	for c.Afford("5", smallReturn) {
		small += smallReturn
	}
	if small != share/jobShare/smallReturn*smallReturn || !c.Afford("6", smallReturn) {
		t.Errorf("a job's small returns have %d bytes, or hold up those of another", small)
	}
}
