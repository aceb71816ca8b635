package subject

import (
	"cmp"
	"unique"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// What the parts of a master ask the reports service.
var (
	// Mask takes the values of their minions' pillars out of the ids of states.
	// A minion whose pillar is not known is left out of the answer.
	Mask = rpc.NewEndpoint[NamedStates, NamedStates]("reports.mask")
	// CountFleet counts the minions of each site. It does not count those that are present.
	CountFleet = rpc.NewEndpoint[rpc.None, map[string]FleetCounts]("reports.count")
)

// NamedStates holds some states for each of some minions, as ID@SITE.
type NamedStates map[MinionID][]StateName

// Highstate is a minion's last highstate. It is stored.
type Highstate struct {
	// Order rises with each highstate of the minion. It is Time, unless a clock has gone back.
	Order store.Tick `msgpack:"order"`
	// Source and Time are those of the return's record.
	Source  store.RecordID `msgpack:"source"`
	Time    store.Tick     `msgpack:"time"`
	JID     JID            `msgpack:"jid"`
	Verdict Verdict        `msgpack:"state"`
	Outcome Interned       `msgpack:"outcome"`
	// SSH says that salt-ssh ran it, so its host may have no key.
	SSH bool `msgpack:"ssh,omitempty"`
}

// Merge keeps the later one.
func (h Highstate) Merge(other Highstate) Highstate {
	if cmp.Or(cmp.Compare(h.Order, other.Order), cmp.Compare(h.Source.Boot, other.Source.Boot),
		cmp.Compare(h.Source.N, other.Source.N), cmp.Compare(h.Outcome.String(), other.Outcome.String())) < 0 {
		return other
	}
	return h
}

// Interned is bytes of which all equal ones share their memory.
type Interned struct{ handle unique.Handle[string] }

// Intern returns a copy of some bytes.
func Intern(data []byte) Interned {
	if len(data) == 0 {
		return Interned{}
	}
	return Interned{unique.Make(string(data))}
}

func (i Interned) String() string {
	if i == (Interned{}) {
		return ""
	}
	return i.handle.Value()
}

// MarshalBinary implements encoding.BinaryMarshaler.
func (i Interned) MarshalBinary() ([]byte, error) { return []byte(i.String()), nil }

// UnmarshalBinary implements encoding.BinaryUnmarshaler.
func (i *Interned) UnmarshalBinary(data []byte) error {
	*i = Intern(data)
	return nil
}
