package subject

import (
	"cmp"
	"maps"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/store"
)

// KeyState is where a minion's key stands. The values are stored, and a greater one wins a merge.
type KeyState uint8

// The states of a key.
const (
	KeyAbsent KeyState = iota
	KeyPending
	KeyRejected
	KeyAccepted
)

func (s KeyState) String() string {
	return [...]string{"absent", "pending", "rejected", "accepted", "unknown"}[min(s, KeyAccepted+1)]
}

// Key is what the masters know of one minion id. Two masters may change it
// without hearing of each other, and Merge then gives both the same result.
type Key struct {
	State KeyState `msgpack:"state"`
	// Offers holds the public key, and is empty for KeyAbsent. It has several
	// entries if several masters accepted the id independently.
	Offers []KeyOffer `msgpack:"offers"`
	// Deletions holds each master's latest deletion that this state had seen.
	// Whatever takes a key away counts as one, a rejection too.
	Deletions map[string]store.Tick `msgpack:"deletions"`
	// Accepts holds each master's latest acceptance after a deletion.
	Accepts map[string]KeyAccept `msgpack:"accepts,omitempty"`
	// Revoked is the latest deletion that calls for a new fleet key.
	Revoked store.Tick `msgpack:"revoked"`
}

// KeyOffer is a public key, and the master that entered it.
type KeyOffer struct {
	PEM    string `msgpack:"pem"`
	Master string `msgpack:"master"`
}

// KeyAccept is a public key that a master accepted, and the deletions that it knew of then.
type KeyAccept struct {
	PEM  string                `msgpack:"pem"`
	Seen map[string]store.Tick `msgpack:"seen"`
}

// compare orders the acceptances of one master.
func (a KeyAccept) compare(b KeyAccept) int {
	for _, master := range slices.Sorted(maps.Keys(latest(a.Seen, b.Seen))) {
		if order := cmp.Compare(a.Seen[master], b.Seen[master]); order != 0 {
			return order
		}
	}
	return cmp.Compare(a.PEM, b.PEM)
}

// latest returns each master's latest deletion of two sets.
func latest(a, b map[string]store.Tick) map[string]store.Tick {
	if len(b) == 0 {
		return a
	}
	joined := maps.Collect(maps.All(a))
	for master, at := range b {
		joined[master] = max(joined[master], at)
	}
	return joined
}

// Absent reports whether the id has no key.
func (k Key) Absent() bool { return k.State == KeyAbsent }

// LastDeletion returns when a key of the id was last deleted, or zero.
func (k Key) LastDeletion() (last store.Tick) {
	for _, at := range k.Deletions {
		last = max(last, at)
	}
	return last
}

// PEM returns the public key as the named master sees it. In a conflict each
// master keeps to the key that it accepted, until an operator settles it.
func (k Key) PEM(master string) string {
	if len(k.Offers) == 0 {
		return ""
	}
	return k.Offers[max(0, slices.IndexFunc(k.Offers, func(o KeyOffer) bool { return o.Master == master }))].PEM
}

// Conflict reports whether masters have accepted different keys for the id.
func (k Key) Conflict() bool {
	return slices.ContainsFunc(k.Offers, func(o KeyOffer) bool { return o.PEM != k.Offers[0].PEM })
}

// With returns the key in another state, having seen the same deletions.
func (k Key) With(state KeyState, pem, master string) Key {
	k.State, k.Offers = state, nil
	if state != KeyAbsent {
		k.Offers = []KeyOffer{{pem, master}}
	}
	if state == KeyAccepted && len(k.Deletions) > 0 {
		k.Accepts = maps.Collect(maps.All(k.Accepts))
		k.Accepts[master] = KeyAccept{PEM: pem, Seen: k.Deletions}
	}
	return k
}

// Deleted returns the key after a deletion by the named master.
func (k Key) Deleted(master string, at store.Tick) Key {
	deletions := map[string]store.Tick{}
	maps.Copy(deletions, k.Deletions)
	deletions[master] = max(at, deletions[master]+1)
	return Key{Deletions: deletions, Accepts: k.Accepts, Revoked: k.Revoked}
}

// agreed returns the acceptances of a key that has been accepted after every deletion, if not by one master.
func (k Key) agreed() Key {
	seen := map[string]map[string]store.Tick{} // by key
	for _, accept := range k.Accepts {
		seen[accept.PEM] = latest(seen[accept.PEM], accept.Seen)
	}
	agreed := Key{Deletions: k.Deletions}
	for master, accept := range k.Accepts {
		if maps.Equal(seen[accept.PEM], k.Deletions) {
			agreed.State = KeyAccepted
			agreed.Offers = append(agreed.Offers, KeyOffer{accept.PEM, master})
		}
	}
	return agreed
}

// Merge joins two versions. A deletion beats every state that had not seen it.
// So masters that each replace a key by the same one, without hearing of each other, agree on that.
func (k Key) Merge(other Key) Key {
	merged := Key{
		Deletions: latest(k.Deletions, other.Deletions), Accepts: k.Accepts, Revoked: max(k.Revoked, other.Revoked),
	}
	for master, accept := range other.Accepts {
		if held, known := merged.Accepts[master]; !known || accept.compare(held) > 0 {
			merged.Accepts = maps.Collect(maps.All(merged.Accepts))
			merged.Accepts[master] = accept
		}
	}
	for _, side := range []Key{k, other, merged.agreed()} {
		if !maps.Equal(side.Deletions, merged.Deletions) || side.State < merged.State {
			continue
		}
		if side.State > merged.State {
			merged.State, merged.Offers = side.State, nil
		}
		merged.Offers = append(merged.Offers, side.Offers...)
	}
	slices.SortFunc(merged.Offers, func(a, b KeyOffer) int {
		return cmp.Or(cmp.Compare(a.PEM, b.PEM), cmp.Compare(a.Master, b.Master))
	})
	merged.Offers = slices.Compact(merged.Offers)
	if merged.State != KeyAccepted && len(merged.Offers) > 1 {
		merged.Offers = merged.Offers[:1] // neither is trusted, and an operator sees the fingerprint before accepting
	}
	return merged
}

// Same reports whether two versions are equal.
func (k Key) Same(other Key) bool {
	return k.State == other.State && k.Revoked == other.Revoked &&
		slices.Equal(k.Offers, other.Offers) && maps.Equal(k.Deletions, other.Deletions) &&
		maps.EqualFunc(k.Accepts, other.Accepts, func(a, b KeyAccept) bool { return a.compare(b) == 0 })
}
