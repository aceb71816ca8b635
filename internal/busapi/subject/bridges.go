package subject

import (
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The subjects through which a bridge learns what its master knows.
var (
	// SyncBridge answers with what has changed since a bridge last asked.
	SyncBridge = rpc.NewEndpoint[BridgeSync, BridgeUpdate]("bridges.sync")
	// AwaitBridgeUpdate answers once a minion's key has changed, or after BridgeSyncInterval.
	AwaitBridgeUpdate = rpc.NewEndpoint[BridgePosition, rpc.None]("bridges.await")
	// PinKey records which of the master's keys a minion trusts.
	PinKey = rpc.NewEndpoint[PinRequest, rpc.None]("bridges.pin")
)

// BridgeSyncInterval is the longest that an idle bridge goes without asking its master.
const BridgeSyncInterval = time.Second

// BridgePosition says how much a bridge knows. The zero value knows nothing.
type BridgePosition struct {
	Master rpc.BootID
	// Revision counts that master's changes of keys, pins and admissions.
	Revision uint64
	// Ring names the master's own keys.
	Ring string
}

// BridgeSync asks for a BridgeUpdate.
type BridgeSync struct {
	Since BridgePosition
	// Fleet asks for the fleet key, which changes only when somebody asks for it.
	Fleet bool
	// Minions asks for the keys of these.
	Minions []MinionID
}

// BridgeUpdate takes a bridge to a new position.
type BridgeUpdate struct {
	Position BridgePosition
	// Whole is set if the master cannot tell what has changed. Only the keys in Minions then hold.
	Whole *BridgeSetup
	// Minions has the keys that were asked for, and Changed those that have changed.
	Minions, Changed []MinionKey
	// Syndics are those whose admission has changed.
	Syndics []MinionID
	Fleet   *FleetKey
	// Fault says why the master cannot store anything.
	Fault string
}

// BridgeSetup is what a bridge needs besides the minions' keys.
type BridgeSetup struct {
	Rules BridgeRules
	Keys  []keyring.Lent
}

// BridgeRules are the master's options that its bridges enforce.
type BridgeRules struct {
	MaxRequestSize       int
	MinimumAuthVersion   int
	RequestTTL           time.Duration
	SignPubMessages      bool
	PublishSigning       wire.SigAlgo
	RequireSignedReturns bool
	DropBadSignatures    bool
	PingOnRotate         bool
	TakesSyndics         bool
}

// MinionKey is what serves one minion. Unless its key is accepted, only Minion and State are set.
type MinionKey struct {
	Minion MinionID
	State  KeyState
	PEM    string
	// Deleted is when an earlier key of the id was last deleted. It tells the keys of one id apart.
	Deleted store.Tick
	// Session derives from the bus key, so any master can serve any minion, and a restart needs no sign-in.
	Session [wire.KeySize]byte
	// Pin is the fingerprint of the master's key that it trusts, while there are two.
	Pin string
}

// FleetKey protects publications.
type FleetKey struct {
	Key [wire.KeySize]byte
	// Serial is the master's present job serial. It holds only under a key of its era.
	Serial store.Serial
}

// PinRequest asks for a Pin.
type PinRequest struct {
	Minion      MinionID
	Fingerprint string
}
