package subject

import (
	"maps"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// Done says which records of one boot each consumer has finished, on any master. It is stored, under that boot.
type Done map[string]store.Spans

// Merge joins two versions.
func (d Done) Merge(other Done) Done {
	merged := maps.Collect(maps.All(d))
	for consumer, spans := range other {
		merged[consumer] = merged[consumer].Union(spans)
	}
	return merged
}

// Same reports whether two versions are equal.
func (d Done) Same(other Done) bool { return maps.EqualFunc(d, other, slices.Equal) }

// Consumers is the consumers that one master has. It is stored, under that master's id.
type Consumers struct {
	Boot  rpc.BootID          `msgpack:"boot"`
	Named map[string]Standing `msgpack:"named"`
}

// Standing is one consumer on one master.
type Standing struct {
	// Past has the records from before this master had the consumer. It leaves them to masters that had.
	Past    store.Position `msgpack:"past,omitempty"`
	Stopped bool           `msgpack:"stopped,omitempty"`
}

// Fed says which records of one boot of this site have gone to one master above. It is stored, under FedName.
type Fed struct {
	Above string     `msgpack:"above"` // as syndic_master has it
	Boot  rpc.BootID `msgpack:"boot"`
	// Linked has those that the master has had over a link. It can ask for them again.
	Linked store.Spans `msgpack:"linked,omitempty"`
	// Settled has those that are never sent again: they went by Salt's protocol, or their loss has been told.
	Settled store.Spans `msgpack:"settled,omitempty"`
	// Receipt is what that master's consumers had finished. It goes back with the records that are asked for again.
	Receipt Done `msgpack:"receipt,omitempty"`
}

// FedName returns the name of a row.
func FedName(above string, boot rpc.BootID) string { return Digest(above)[:16] + "/" + string(boot) }

// Merge joins two versions of a row.
func (f Fed) Merge(other Fed) Fed {
	return Fed{
		Above: max(f.Above, other.Above), Boot: max(f.Boot, other.Boot), Linked: f.Linked.Union(other.Linked),
		Settled: f.Settled.Union(other.Settled), Receipt: f.Receipt.Merge(other.Receipt),
	}
}

// Same reports whether two versions are equal.
func (f Fed) Same(other Fed) bool {
	return slices.Equal(f.Linked, other.Linked) && slices.Equal(f.Settled, other.Settled) &&
		f.Receipt.Same(other.Receipt)
}

// Sum changes whenever a row grows.
func (f Fed) Sum() uint64 {
	sum := f.Linked.Count()
	for _, spans := range f.Receipt {
		sum += spans.Count()
	}
	return sum
}
