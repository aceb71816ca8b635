// Package cluster is what one master knows of its cluster: the members, the sites below, the tables and the events.
//
// Each is a small type that is safe for concurrent use, and reads from memory or from this master's own store. None
// waits for another master, so a master that is cut off answers from what it has. A service is handed only the ones
// that it uses.
package cluster

import (
	"context"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/keyring"
)

// Handles is all that an open bus offers. It is for the root package of a part, which hands each service its share.
type Handles struct {
	*Tables
	Members   *Members
	Processes *Processes
	Sites     *Sites
	Events    *Events
	Budget    *Budget
	// Changes and Audit are the digests of the events.
	Changes, Audit *store.Log
	// ID is this master's, which is kept with its data.
	ID     string
	State  *store.State
	Clock  *store.Clock
	Health Health
	Gate   Gate
	// AwaitView waits until outside readers find all events that are stored now.
	AwaitView func(context.Context)
	// Secret returns the bus key.
	Secret func() keyring.Secret
	// Connect returns a new connection for one service.
	Connect func(name string) (*rpc.Conn, error)
	// ReadStore answers subject.ReadStore.
	ReadStore func(context.Context, subject.StoreQuery) (subject.StorePage, error)
}

// Health tells how the store is.
type Health interface {
	// Fault returns why the master cannot store anything, or nil.
	Fault() error
	// Quarantines returns the damaged streams that are still kept, newest first.
	Quarantines() []Quarantine
	// Salvaging reports whether some history is still on its way back from a damaged stream.
	Salvaging() bool
}

// Gate controls the connections to bus.listen and to the route port.
type Gate interface {
	// LinkAuthority returns the certificate, in PEM, by which syndics and readers know the masters.
	LinkAuthority() (string, error)
	// ReaderAccess returns what a reader needs in order to connect, or why none can.
	ReaderAccess() (subject.ReaderAccess, error)
	// ReaderConnections counts the connections to this master, by reader.
	ReaderConnections() map[string]int
	// CutLinks closes the links of sites whose grant no longer holds.
	CutLinks()
	// ResetRoutes makes the other masters prove the bus key again.
	ResetRoutes()
}

// Quarantine is a stream that was found damaged.
type Quarantine struct {
	Stream, Dir string
	Found       time.Time
	Salvaged    bool
}
