package inventory

import (
	"errors"
	"fmt"
	"testing"

	"github.com/natron-salt/natron/internal/busapi/bustest"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

func TestAKeptMineReplyFollowsEveryChangeAndKeepsAccessLists(t *testing.T) {
	s, ctx := newFleet(t), t.Context()
	put := func(id, data string) func() error {
		return func() error {
			_, err := s.minePut(ctx, id, wire.Fields{{Key: "data", Value: bustest.Value(data)}})
			return err
		}
	}
	grains := func(id, data string) func() error {
		return func() error { return s.learn(ctx, subject.MinionData{Minion: id, Grains: bustest.Value(data)}) }
	}
	for i, step := range []struct {
		change      func() error
		ofDB, ofWeb string
	}{
		{put("web1", "{ip: 1}"), "{'web1': 1}", "{'web1': 1}"},
		{put("web1", "{ip: 2}"), "{'web1': 2}", "{'web1': 2}"},
		{put("web2", "{ip: 3}"), "{'web1': 2}", "{'web1': 2}"},
		{grains("web2", "{os: Debian}"), "{'web1': 2, 'web2': 3}", "{'web1': 2, 'web2': 3}"},
		{func() error { _, err := s.mineFlush(ctx, "web1", nil); return err }, "{'web2': 3}", "{'web2': 3}"},
		{put("web2", "{ip: {__saltmine_acl__: 1, __data__: 4, allow_tgt: 'dc:a', allow_tgt_type: grain}}"), "{}", "{}"},
		{grains("db1", "{os: Debian, dc: a}"), "{'web2': 4}", "{}"},
	} {
		failed := step.change()
		for _, ask := range [][2]string{{"db1", step.ofDB}, {"web1", step.ofWeb}, {"db1", step.ofDB}} {
			query := subject.MineQuery{Asker: ask[0], Target: subject.TargetOf("os:Debian", "grain"), Functions: wire.Marshal("ip")}
			reply, err := s.readMine(ctx, query)
			if got := value.Repr(reply.Value()); got != ask[1] || errors.Join(failed, err) != nil {
				t.Fatalf("step %d: %s gets %s, want %s; %v", i, ask[0], got, ask[1], errors.Join(failed, err))
			}
		}
	}
}

// BenchmarkMineOfAll is a mine.get of every minion, as each of them asks it during a highstate.
func BenchmarkMineOfAll(b *testing.B) {
	for _, size := range []int{500, 5000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			s := newFleet(b)
			var records []store.Record
			for i := range size {
				id := fmt.Sprint("node", i)
				mine := subject.NewMine(wire.Fields{{Key: "ip", Value: wire.Marshal("10.1.2.3")}}, s.Clock.Now())
				records = append(records, s.Keys.Record(id, subject.Key{}.With(subject.KeyAccepted, "key", "test")), s.Mines.Record(id, mine))
			}
			if err := s.State.Append(b.Context(), records...); err != nil {
				b.Fatal(err)
			}
			query := subject.MineQuery{Asker: "web1", Target: subject.TargetOf("*", "glob"), Functions: wire.Marshal("ip")}
			_, _ = s.readMine(b.Context(), query)
			for b.Loop() {
				if reply, err := s.readMine(b.Context(), query); len(reply) < 10*size {
					b.Fatal(len(reply), err)
				}
			}
		})
	}
}
