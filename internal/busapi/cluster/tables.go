package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Tables are the tables of the STATE log that several services read, and all whose values are merged.
type Tables struct {
	Keys    Keys
	Denied  *store.Table[string]       // the last key that was offered under a taken id
	Grains  *store.Table[wire.Compact] // as the minion sent them
	Pillars *store.Table[[]byte]       // the last rendered pillar, sealed under the bus key
	Mines   *store.Table[subject.Mine]
	Seen    *store.Table[subject.LastSeen]
	Clones  *store.Table[subject.Clone]
	Pins    *store.Table[subject.Pin]
	Tokens  *store.Table[subject.Token]  // by Token.ID
	Readers *store.Table[subject.Reader] // by name
	// Highstates has each minion's last one, by subject.Returner.
	Highstates *store.Table[subject.Highstate]
	// Followers holds the durable positions of outside programs.
	Followers *store.Table[subject.Follower]
	// Horizon has, under "", the tick up to which deletions are forgotten.
	Horizon *store.Table[store.Tick]

	Rollouts *store.Table[subject.Rollout]      // by job id
	Journals *store.Table[subject.JournalEntry] // by job id and number
	Controls *store.Table[subject.Control]      // by job id and kind

	Consumers *store.Table[subject.Consumers] // by master
	Done      *store.Table[subject.Done]      // by boot
	Fed       *store.Table[subject.Fed]
	// Listed has the masters above, by syndic.
	Listed *store.Table[[]string]
	// Identities has this site's own under "".
	Identities *store.Table[subject.Identity]
}

// OpenTables returns the tables.
func OpenTables(state *store.State) *Tables {
	return &Tables{
		Keys: Keys{store.OpenMergedTable(state, subject.KeyKind, store.Merger[subject.Key]{
			Merge: subject.Key.Merge, Same: subject.Key.Same, Empty: subject.Key.Absent,
		})},
		Denied:  store.OpenTable[string](state, "denied"),
		Grains:  store.OpenTable[wire.Compact](state, "grains"),
		Pillars: store.OpenTable[[]byte](state, "pillar"),
		Mines: store.OpenMergedTable(state, subject.MineKind, store.Merger[subject.Mine]{
			Merge: subject.Mine.Merge, Same: subject.Mine.Same, Empty: subject.Mine.Empty,
		}),
		Seen:      store.OpenTable[subject.LastSeen](state, "seen"),
		Pins:      store.OpenTable[subject.Pin](state, "pin"),
		Tokens:    store.OpenTable[subject.Token](state, "token"),
		Readers:   store.OpenTable[subject.Reader](state, "reader"),
		Followers: store.OpenTable[subject.Follower](state, "follower"),
		Clones:    store.OpenTable[subject.Clone](state, "clone"),
		Horizon: store.OpenMergedTable(state, "horizon", store.Merger[store.Tick]{
			Merge: func(a, b store.Tick) store.Tick { return max(a, b) },
			Same:  func(a, b store.Tick) bool { return a == b },
		}),
		Highstates: store.OpenMergedTable(state, "highstate", store.Merger[subject.Highstate]{
			Merge: subject.Highstate.Merge, Same: func(a, b subject.Highstate) bool { return a == b },
		}),
		Rollouts: store.OpenMergedTable(state, subject.RolloutKind, store.Merger[subject.Rollout]{
			Merge: subject.Rollout.Merge, Same: subject.Rollout.Same,
		}),
		Journals: store.OpenMergedTable(state, subject.JournalKind, store.Merger[subject.JournalEntry]{
			Merge: subject.JournalEntry.Merge, Same: subject.JournalEntry.Same,
		}),
		Controls:  store.OpenTable[subject.Control](state, subject.ControlKind),
		Consumers: store.OpenTable[subject.Consumers](state, subject.ConsumersKind),
		Done: store.OpenMergedTable(state, subject.DoneKind, store.Merger[subject.Done]{
			Merge: subject.Done.Merge, Same: subject.Done.Same,
		}),
		Listed: store.OpenTable[[]string](state, "listed"),
		Fed: store.OpenMergedTable(state, subject.FedKind, store.Merger[subject.Fed]{
			Merge: subject.Fed.Merge, Same: subject.Fed.Same,
		}),
		Identities: store.OpenMergedTable(state, subject.IdentityKind, store.Merger[subject.Identity]{
			Merge: subject.Identity.Merge, Same: subject.Identity.Same,
		}),
	}
}

// Keys is the table of minions' keys, by id.
type Keys struct{ *store.Table[subject.Key] }

// Accepted reports whether a minion's key is accepted now.
func (k Keys) Accepted(id subject.MinionID) bool {
	key, _ := k.Get(id)
	return key.State == subject.KeyAccepted
}

// LastDeletion returns when a key of an id was last deleted, or zero.
func (k Keys) LastDeletion(id subject.MinionID) store.Tick {
	key, _ := k.Get(id)
	return key.LastDeletion()
}

// ForgetBoots drops the rows that are about a boot which no log remembers any more, and that are older than keep.
func ForgetBoots[T any](
	ctx context.Context, ev *Events, table *store.Table[T], keep time.Duration, bootOf func(string, T) rpc.BootID,
) error {
	for name, row := range table.All() {
		boot := bootOf(name, row)
		if table.Age(name) > Horizon(keep) && len(ev.Log.Spans(boot))+len(ev.Returns.Spans(boot)) == 0 {
			if err := table.Forget(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// Horizon is the age past which no record can be met again, in a store that keeps them for a time.
// Where it has no limit, a month stands for it.
func Horizon(keep time.Duration) time.Duration { return cmp.Or(keep, 30*24*time.Hour) + 24*time.Hour }
