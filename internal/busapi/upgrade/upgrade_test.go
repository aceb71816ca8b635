package upgrade

import (
	"fmt"
	"testing"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

func TestAQueuedJobKeepsItsEnd(t *testing.T) {
	now := time.Now().Truncate(time.Second)
	data, _ := rpc.Encode(map[string]any{"offer": subject.Offer{JID: "1"}, "until": now.Add(time.Hour)})
	r := New(now).Event(Record{ID: ID{"a", store.TickOf(now.Add(-time.Minute))}, Subject: "queued.1", Data: data})
	var queued subject.Queued
	if err := r.Decode(&queued); err != nil || queued.Offer.JID != "1" || queued.For-r.Age.Total() != time.Hour {
		t.Errorf("%+v at the age %+v: %v", queued, r.Age, err)
	}
}

func TestNoRecordAccountsForTheIDsInAHole(t *testing.T) {
	c, had := New(time.Now()), store.Position{}
	for _, id := range []ID{{"a", 10}, {"a", 20}, {}, {"a", 40}, {"b", 45}, {"a", 50}} {
		if id.Boot == "" {
			c.Hole()
		} else {
			had.Add(c.Event(Record{ID: id, Subject: "job.1"}))
		}
	}
	if got := fmt.Sprint(had); got != "map[a:[{1 20} {40 50}] b:[{45 45}]]" {
		t.Error(got)
	}
}
