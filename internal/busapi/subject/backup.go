package subject

import (
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
)

// ReadStore reads a master's records as they are stored, for a backup.
var ReadStore = rpc.NewEndpoint[StoreQuery, StorePage]("store.read")

// StoreQuery asks for the records of a stream that lie after a position.
type StoreQuery struct {
	Stream string
	After  uint64
}

// StorePage answers it. Cursor stays at After once there is no more.
type StorePage struct {
	Records     []store.Record
	Cursor, End uint64
}
