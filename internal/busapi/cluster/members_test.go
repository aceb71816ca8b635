package cluster

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

func TestPeersWithAnotherFormatOrClockAreNamed(t *testing.T) {
	m := NewMembers(MemberOptions{Boot: "own", Log: hclog.NewNullLogger()})
	m.store = &store.Store{ID: "own", Clock: store.NewClock(store.System())}
	m.hooks = PeerHooks{Joined: func(context.Context, Member) {}, Behind: func(rpc.BootID) uint64 { return 0 }}
	hear := func(member Member) { m.hear(t.Context(), member) }
	hear(Member{Boot: "a", Name: "newer", Format: store.Format + 1, Now: time.Now()})
	hear(Member{Boot: "b", Name: "outside", Format: store.Format, Shared: true, Now: time.Now()})
	for range skewBeats {
		hear(Member{Boot: "c", Name: "fast", Format: store.Format, Now: time.Now().Add(time.Hour)})
	}
	refusals, peers := strings.Join(m.Refusals(), "\n"), m.Peers()
	if !strings.Contains(refusals, fmt.Sprint("the master newer uses format ", store.Format+1)) ||
		!strings.Contains(refusals, "outside has bus.store_url") {
		t.Error(refusals)
	}
	if len(peers) != 1 || peers[0].Skew.Round(time.Minute) != time.Hour {
		t.Errorf("%+v", peers)
	}
}

func TestAMasterLearnsFromOneThatLeavesBeforeTheNextHeartbeat(t *testing.T) {
	for behind, informed := range map[uint64]bool{0: true, 1: false} {
		m := NewMembers(MemberOptions{Boot: "own", Listen: "127.0.0.1:1", Log: hclog.NewNullLogger()})
		m.store, m.reviewed = &store.Store{ID: "own", Clock: store.NewClock(store.System())}, time.Now()
		m.expected.Store(1)
		m.hooks = PeerHooks{
			Joined: func(context.Context, Member) {}, Left: func(rpc.BootID) {}, Behind: func(rpc.BootID) uint64 { return behind },
		}
		m.hear(t.Context(), Member{Boot: "a", Format: store.Format, Now: time.Now()})
		m.hear(t.Context(), Member{Boot: "a", Format: store.Format, Now: time.Now(), Leaving: true})
		if m.Informed() != informed {
			t.Errorf("%d records behind it: informed is %v", behind, m.Informed())
		}
	}
}
