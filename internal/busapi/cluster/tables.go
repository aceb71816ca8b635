package cluster

import (
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Tables are the tables of the STATE log that several services read.
type Tables struct {
	Keys    Keys
	Denied  *store.Table[string]   // the last key that was offered under a taken id
	Grains  *store.Table[wire.Raw] // as the minion sent them
	Pillars *store.Table[[]byte]   // the last rendered pillar, sealed under the bus key
	Mines   *store.Table[wire.Raw] // function to value
	Seen    *store.Table[subject.LastSeen]
	Pins    *store.Table[subject.Pin]
	Tokens  *store.Table[subject.Token]  // by Token.ID
	Readers *store.Table[subject.Reader] // by name
}

// OpenTables returns the tables.
func OpenTables(state *store.State) *Tables {
	return &Tables{
		Keys:    Keys{store.OpenMergedTable(state, "key", subject.Key.Merge, subject.Key.Same)},
		Denied:  store.OpenTable[string](state, "denied"),
		Grains:  store.OpenTable[wire.Raw](state, "grains"),
		Pillars: store.OpenTable[[]byte](state, "pillar"),
		Mines:   store.OpenTable[wire.Raw](state, "mine"),
		Seen:    store.OpenTable[subject.LastSeen](state, "seen"),
		Pins:    store.OpenTable[subject.Pin](state, "pin"),
		Tokens:  store.OpenTable[subject.Token](state, "token"),
		Readers: store.OpenTable[subject.Reader](state, "reader"),
	}
}

// Keys is the table of minions' keys, by id.
type Keys struct{ *store.Table[subject.Key] }

// Accepted reports whether a minion's key is accepted now.
func (k Keys) Accepted(id subject.MinionID) bool {
	key, _ := k.Get(id)
	return key.State == subject.KeyAccepted
}
