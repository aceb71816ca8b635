package subject

import (
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The subjects of the keys service.
var (
	// SignIn decides on the key that a minion offers.
	SignIn = rpc.NewEndpoint[SignInRequest, SignInVerdict]("keys.sign-in")
	// FleetEpoch says which fleet key is in force.
	FleetEpoch = rpc.NewEndpoint[rpc.None, Epoch]("keys.epoch")
	ListKeys   = rpc.NewEndpoint[KeyQuery, KeyList]("keys.list")
	// ChangeKeys answers with the keys that it changed, under the folders they came from.
	ChangeKeys = rpc.NewEndpoint[KeyChange, KeyList]("keys.change")
	// RotateKey drives a change of the master's key pair, on all masters.
	RotateKey = rpc.NewEndpoint[RotationStep, Rotation]("keys.rotate")
	// ShareRotation is how masters pass a rotation on to one another. It carries secrets, which no log may.
	ShareRotation = rpc.NewEndpoint[RotationSecrets, rpc.None]("keys.share-rotation")
)

// SignInRequest is a sign-in. It proves nothing: anyone can send a public key.
type SignInRequest struct {
	Minion MinionID
	PEM    string
	Grains wire.Raw // autosign_grains
}

// SignInAct is the outcome of a sign-in, in the words of the salt/auth event.
type SignInAct string

// The outcomes of a sign-in.
const (
	ActAccept SignInAct = "accept"
	ActPend   SignInAct = "pend"
	ActReject SignInAct = "reject"
	ActDenied SignInAct = "denied"
	ActFull   SignInAct = "full"
)

// SignInVerdict answers a SignInRequest.
type SignInVerdict struct {
	Act SignInAct
}

// Epoch is what the fleet key derives from, besides the bus key.
type Epoch struct {
	Label string
	// Era is that of the job serials which go with it.
	Era string
}

// Folder is one of the folders of pki_dir, whose names Salt also uses for the states of a key.
type Folder string

// The folders.
const (
	FolderAccepted Folder = "minions"
	FolderPending  Folder = "minions_pre"
	FolderRejected Folder = "minions_rejected"
	FolderDenied   Folder = "minions_denied"
)

// Folders returns every Folder, in the order in which Salt lists them.
func Folders() []Folder { return []Folder{FolderPending, FolderRejected, FolderAccepted, FolderDenied} }

// KeyQuery selects keys.
type KeyQuery struct {
	Globs []string // none selects all
	PEM   bool     // also return the keys themselves
}

// KeyList holds keys by folder and id.
type KeyList map[Folder]map[MinionID]string

// Add enters a key.
func (l KeyList) Add(folder Folder, id MinionID, pem string) {
	if l[folder] == nil {
		l[folder] = map[MinionID]string{}
	}
	l[folder][id] = pem
}

// KeyAction is a change to a key, in the words of the salt/key event.
type KeyAction string

// The changes. Enter accepts a key that the caller supplies.
const (
	AcceptKey KeyAction = "accept"
	RejectKey KeyAction = "reject"
	DeleteKey KeyAction = "delete"
	EnterKey  KeyAction = "enter"
)

// KeyChange changes the listed keys. One that has left its folder, or that is
// no longer the given key, is skipped: an operator confirms what was shown.
type KeyChange struct {
	Caller       Caller
	Action       KeyAction
	Keys         KeyList
	KeepData     bool // preserve_minion_cache
	KeepFleetKey bool // rotate_aes_key: False
}

// Pin says which of the master's keys a minion trusts, while there are two.
type Pin struct {
	Fingerprint string `msgpack:"fingerprint"`
	// Obstacle says why the minion could not be moved to the new key.
	Obstacle string `msgpack:"obstacle,omitempty"`
}

// RotationStep is an order to a rotation. The zero value only asks how far it is.
type RotationStep struct {
	Start  bool
	Retire bool
	Force  bool // retire although minions or masters would be left behind
}

// Rotation is the progress of a change of the master's key pair.
type Rotation struct {
	Active   bool
	Old, New string // fingerprints
	Moved    int
	Waiting  []Silence // the minions that are still on the old key
	Working  int       // how many of those are connected and being moved
}

// RotationSecrets are the next keys.
type RotationSecrets struct {
	PEM    []byte
	Secret string
	Retire bool
}

// VanishedKeys deals with the copies of keys that left pki_dir all at once, and answers with their ids.
var VanishedKeys = rpc.NewEndpoint[VanishedAction, []MinionID]("keys.vanished")

// VanishedAction says what to do with them.
type VanishedAction string

// The actions.
const (
	ListVanished    VanishedAction = "list"
	RestoreVanished VanishedAction = "restore"
	ForgetVanished  VanishedAction = "forget"
)
