package keys

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
)

func TestOldDeletionsAreForgottenAndNoOldFleetKeyReturns(t *testing.T) {
	b, ctx := bustest.Open(t), t.Context()
	cfg := &config.Master{}
	cfg.PKIDir, cfg.RotateAESKey = t.TempDir(), true
	defer bustest.Must(Lock(cfg.PKIDir, 0))()
	s := bustest.Must(New(ctx, cfg, Deps{
		Members: b.Members, Events: b.Events, State: b.State, Clock: b.Clock, Keys: b.Keys, Denied: b.Denied,
		Grains: b.Grains, Pillars: b.Pillars, Mines: b.Mines, Seen: b.Seen, Pins: b.Pins, Horizon: b.Horizon,
	}, b.Conn(), hclog.NewNullLogger()))
	labels := []string{s.epoch().Label}
	for _, deleted := range []struct {
		id  string
		age time.Duration
	}{{"old", keepDeletions + time.Hour}, {"recent", time.Hour}} {
		now := b.Clock.Now()
		key := subject.Key{Revoked: now}.Deleted("test", now)
		records := []store.Record{b.Keys.Record(deleted.id, key), b.Grains.Deletion(deleted.id)}
		records[0].Age.Measured, records[1].Age.Measured = deleted.age, deleted.age
		bustest.Must(0, b.State.Append(ctx, records...))
	}
	bustest.Must(0, s.reconcileAll(ctx))
	labels = append(labels, s.epoch().Label)
	for look, want := range []int{2, 1} { // the masters have to be together at two looks
		bustest.Must(0, errors.Join(s.moveHorizon(ctx), s.forgetDeletions(ctx), s.reconcileAll(ctx)))
		_, recent := b.Keys.Get("recent")
		records, _, _ := b.State.Size(ctx)
		kept := len(bustest.Must(openLedger(s.folders.private(), 0)).entries)
		if !recent || kept != want || len(s.census.keys) != want || int(records) != 2*want+look {
			t.Errorf("look %d leaves %d ids in the ledger, %d in memory and %d records", look, kept, len(s.census.keys), records)
		}
	}
	if label := s.epoch().Label; slices.Contains(labels, label) {
		t.Errorf("the fleet key %s is back", label)
	}
	stale := b.Keys.RecordAt("old", subject.Key{}.With(subject.KeyAccepted, pems()[0], "retired"), time.Unix(1, 0))
	if bustest.Must(0, errors.Join(b.State.Append(ctx, stale), s.reconcileAll(ctx))); b.Keys.Accepted("old") {
		t.Error("a retired master has brought the key back")
	}
}
