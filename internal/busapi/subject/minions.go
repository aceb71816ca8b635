package subject

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// Command is a command of Salt's protocol that a minion may send once it has signed in.
type Command string

// The commands. A bridge passes on these and no others.
const (
	CmdPillar            Command = "_pillar"
	CmdReturn            Command = "_return"
	CmdSyndicReturn      Command = "_syndic_return"
	CmdEvent             Command = "_minion_event"
	CmdFileHash          Command = "_file_hash"
	CmdFileFind          Command = "_file_find"
	CmdFileHashAndStat   Command = "_file_hash_and_stat"
	CmdServeFile         Command = "_serve_file"
	CmdFileList          Command = "_file_list"
	CmdDirList           Command = "_dir_list"
	CmdEmptyDirList      Command = "_file_list_emptydirs"
	CmdSymlinkList       Command = "_symlink_list"
	CmdFileEnvs          Command = "_file_envs"
	CmdMasterOpts        Command = "_master_opts"
	CmdMasterTops        Command = "_master_tops"
	CmdFileRecv          Command = "_file_recv"
	CmdMine              Command = "_mine"
	CmdMineGet           Command = "_mine_get"
	CmdMineDelete        Command = "_mine_delete"
	CmdMineFlush         Command = "_mine_flush"
	CmdPeerPublish       Command = "minion_pub"
	CmdPeerReturns       Command = "pub_ret"
	CmdPeerPublishWait   Command = "minion_publish"
	CmdPeerRunner        Command = "minion_runner"
	CmdRevokeAuth        Command = "revoke_auth"
	CmdRegisterResources Command = "_register_resources"
	// CmdSite is Natron's own: a syndic asks for the credentials of a link.
	CmdSite Command = "_natron_site"
	// CmdSyndicEvent is what a bridge makes of a CmdEvent in which a syndic passes on its site's events.
	CmdSyndicEvent Command = "_syndic_event"
)

// MinionRequest is a command from a minion whose identity a bridge has proved.
type MinionRequest struct {
	Minion MinionID
	// Bridge is the node that has proved it, and Deleted is that of the MinionKey by which it did.
	// An SSH host has neither.
	Bridge  rpc.BootID
	Deleted store.Tick
	Load    wire.Fields // Salt's load, less tok and nonce
}

// EncodeMessage implements rpc.Codec. The message is Deleted, then the id and the bridge, each after its length,
// and then the load.
func (r MinionRequest) EncodeMessage() []byte {
	body := make([]byte, 0, 3*binary.MaxVarintLen64+len(r.Minion)+len(r.Bridge)+r.Load.Size())
	body = binary.AppendUvarint(body, uint64(r.Deleted))
	for _, text := range []string{r.Minion, string(r.Bridge)} {
		body = binary.AppendUvarint(body, uint64(len(text)))
		body = append(body, text...)
	}
	return wire.Append(body, r.Load)
}

var errCutShort = errors.New("a minion's request is cut short")

// DecodeMessage implements rpc.Decoder.
func (r *MinionRequest) DecodeMessage(body []byte) (err error) {
	deleted, n := binary.Uvarint(body)
	if n <= 0 {
		return errCutShort
	}
	r.Deleted, body = store.Tick(deleted), body[n:]
	for _, text := range []*string{&r.Minion, (*string)(&r.Bridge)} {
		length, n := binary.Uvarint(body)
		if n <= 0 || length > uint64(len(body)-n) {
			return errCutShort
		}
		body = body[n:]
		*text, body = string(body[:length]), body[length:]
	}
	r.Load, err = wire.Split(body)
	return err
}

// Endpoint returns the command's subject. The reply is Salt's. An error means
// a passing fault: the bridge then gives no reply, and the minion asks again.
func (cmd Command) Endpoint() rpc.Endpoint[MinionRequest, wire.Raw] {
	return rpc.NewEndpoint[MinionRequest, wire.Raw]("minion." + string(cmd))
}

// CommandHandler answers a command with anything that wire.Marshal takes, or with rpc.Encoded.
type CommandHandler func(ctx context.Context, minion MinionID, load wire.Fields) (any, error)

// ServeCommands answers commands until c closes, each with at most limit handlers at once.
func ServeCommands(c *rpc.Conn, limit int, handlers map[Command]CommandHandler) error {
	for cmd, handle := range handlers {
		err := rpc.ServeEncoded(cmd.Endpoint(), c, limit, func(ctx context.Context, request MinionRequest) (rpc.Encoded, error) {
			reply, err := handle(ctx, request.Minion, request.Load)
			if encoded, ok := reply.(rpc.Encoded); ok {
				return encoded, err
			}
			return rpc.Encoded(wire.Marshal(reply)), err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// What bridges tell about the minions they hold.
var (
	PresenceChanges = rpc.NewTopic[Presence]("presence")
	// Holdings answers with every minion that a bridge holds, for whoever has missed a change.
	Holdings = rpc.NewEndpoint[rpc.None, Presence]("bridge.holdings")
	// Settle waits a little for the connections that have just opened to identify themselves.
	// It answers with the version of the Presence that shows the result.
	Settle            = rpc.NewEndpoint[rpc.None, uint64]("bridge.settle")
	ConnectionReports = rpc.NewTopic[ConnectionReport]("remarks")
)

// Presence is a change in what one bridge holds. Versions count up from 1 without gaps.
type Presence struct {
	// Node is the bridge, and Master the master that it is attached to. Inside a master they are the same.
	Node, Master rpc.BootID
	Version      uint64
	Connections  []Connection
	// Arriving counts the connections that opened lately and have not said who they are.
	Arriving int
	// Unnamed has the addresses of those that have been silent for longer, or the first thousand.
	Unnamed []string
}

// Connection is a minion that has come or gone, or whose number of connections has changed.
type Connection struct {
	Minion  MinionID
	Address string
	Up      bool
	// Further counts the connections besides the first.
	Further int
}

// Trouble is something that keeps a minion from being served.
type Trouble string

// The troubles that a bridge can see.
const (
	NoTrouble   Trouble = ""
	OldProtocol Trouble = "old protocol"
	// OtherMasterKey means that the minion has pinned a master key which this master lacks.
	OtherMasterKey Trouble = "other master key"
)

// ConnectionReport is something that a bridge saw of a minion outside a job.
type ConnectionReport struct {
	// Master is the one that the bridge is attached to.
	Master  rpc.BootID
	Minion  MinionID
	Address string
	Trouble Trouble
	// Proved is set if the minion has shown that it holds its key. A sign-in does not.
	Proved bool
}

// LastSeen is the lasting part of a minion's diagnosis.
type LastSeen struct {
	Address      string    `msgpack:"address"`
	Master       string    `msgpack:"master"`
	Connected    time.Time `msgpack:"connected"`
	Disconnected time.Time `msgpack:"disconnected"` // before Connected if the master died holding it
	Trouble      Trouble   `msgpack:"trouble"`
	TroubleSince time.Time `msgpack:"trouble_since"`
}

// The subjects of the inventory service.
var (
	Resolve = rpc.NewEndpoint[Selection, Resolution]("inventory.resolve")
	// ReadReachability answers for each minion, in order.
	ReadReachability = rpc.NewEndpoint[[]MinionID, []Reachability]("inventory.whereabouts")
	// ReadVersions answers for each minion, in order, with its program and release, or with "".
	ReadVersions = rpc.NewEndpoint[[]MinionID, []string]("inventory.versions")
	// MaySignIn says whether a minion may sign in under a limit on connected minions.
	MaySignIn = rpc.NewEndpoint[MinionLimitQuery, bool]("inventory.has-room")
	// Present answers with the connected minions and their addresses.
	Present = rpc.NewEndpoint[rpc.None, map[MinionID]string]("inventory.present")
	// PresentEverywhere also has those of the sites below that are in reach, as they are shown.
	PresentEverywhere = rpc.NewEndpoint[rpc.None, map[MinionID]string]("inventory.present-everywhere")
	// Learn records what a pillar request showed of a minion.
	Learn     = rpc.NewEndpoint[MinionData, rpc.None]("inventory.learn")
	DataOf    = rpc.NewEndpoint[DataQuery, []MinionData]("inventory.data")
	ClearData = rpc.NewEndpoint[DataQuery, rpc.None]("inventory.clear")
	// ReadMine answers as mine.get does.
	ReadMine = rpc.NewEndpoint[MineQuery, wire.Raw]("inventory.mine")
	Why      = rpc.NewEndpoint[MinionID, Diagnosis]("inventory.why")
	Status   = rpc.NewEndpoint[rpc.None, ClusterStatus]("inventory.status")
	// Describe is one master's part of Status.
	Describe = rpc.NewEndpoint[rpc.None, MasterStatus]("inventory.describe")
	// TreeDigest answers with a hash of each environment's served files.
	TreeDigest = rpc.NewEndpoint[rpc.None, map[string]string]("files.digest")
	// FileWarnings answers with what keeps a master from serving its files.
	FileWarnings = rpc.NewEndpoint[rpc.None, []string]("files.warnings")
	// PillarDigest is TreeDigest for pillar_roots.
	PillarDigest = rpc.NewEndpoint[rpc.None, map[string]string]("pillar.digest")
)

// MinionLimitQuery asks about max_minions.
type MinionLimitQuery struct {
	Minion MinionID
	Limit  int
}

// Target is a Salt target.
type Target struct {
	Expression wire.Raw `msgpack:"tgt"` // text, or a list of texts
	Type       string   `msgpack:"tgt_type"`
	Delimiter  string   `msgpack:"delimiter,omitempty"`
}

// ListTarget returns the target that names these minions.
func ListTarget(ids []MinionID) Target { return Target{Expression: wire.Marshal(ids), Type: "list"} }

// Selection asks which minions a target names.
type Selection struct {
	Target Target
	// Timeout is how long to wait for connected minions to supply data that the master lacks. Zero asks none.
	Timeout time.Duration
	// ExactPillar keeps a minion from probing others' pillar with patterns.
	ExactPillar bool
	// Named lets the minions of sites match only where the target names their site.
	Named bool
	// Local leaves out the sites below. Qualified names every minion ID@SITE.
	Local, Qualified bool
	// Returned matches the minions below stock syndics by id, as far as they are known from their returns.
	Returned bool
	// NamesOnly does not ask which of this site's minions are away, and so gives no Plan for a job.
	NamesOnly bool
}

// Resolution answers a Selection. No data, no match.
type Resolution struct {
	Target  Target     // with nodegroups expanded
	Matched []MinionID // as they are shown, sorted
	Missing []MinionID // names of a list target that have no accepted key
	// ByID says that no other minion can match, whatever its grains and pillar.
	ByID bool
	// Unjudged counts the accepted keys for which there was no data, and Unheard those of them that are connected.
	Unjudged, Unheard int
	// Away are the matched minions that have been gone for too long to wait for.
	// A site that could not be asked is among them as *@SITE.
	Away []Silence
	// Doubles are the matched ids that several sites have.
	Doubles []MinionID
	// UnknownSites are those that the target names after an @, and that do not exist.
	UnknownSites []string
	Plan         Plan
}

// Plan is how a job is to reach the minions of a Resolution.
type Plan struct {
	// Target and Minions are for this master's own minions, by their bare ids.
	// Of those, Absent are not connected, and Away are not on their way back either.
	Target                Target
	Minions, Absent, Away []MinionID
	SiteDeliveries        []SiteDelivery
	// Stock says that the job may reach minions below a stock syndic, which cannot be predicted.
	Stock bool
}

// Silence is why a minion does not answer.
type Silence struct {
	Minion MinionID
	Reason string
}

// Reachability is what is known of a minion's connection.
type Reachability struct {
	Connected bool
	Reason    string // why not, or what else is in its way
}

// MinionData is what the master holds of a minion. What is unknown is empty.
type MinionData struct {
	Minion               MinionID
	Grains, Pillar, Mine wire.Raw
}

// DataQuery selects kinds of data of the minions that match a target.
type DataQuery struct {
	Target               Target
	Grains, Pillar, Mine bool
}

// MineQuery reads the mine.
type MineQuery struct {
	Target    Target
	Functions wire.Raw // a list of names, or a text with commas between them
	Asker     MinionID // "" for the master, which as in Salt is on no entry's access list
}

// Diagnosis is all that the masters know of one minion id.
type Diagnosis struct {
	// Site is set where there are several, and Others names the minions that share the id.
	Site   string
	Others []MinionID
	// Upstream says that the minion's master serves the files of the level above.
	Upstream bool
	// Below says that Site is not this master's. Unasked says, for an id that nobody knows, which sites could not tell.
	Below   bool
	Unasked []string
	// Syndic is the site that the key is a syndic of.
	Syndic       string
	Key          KeyState
	Fingerprint  string
	Conflict     string // the keys that different masters accepted, if they differ
	DeniedKey    string // the fingerprint of another key that was offered
	Holders      []string
	Clone        Clone
	Reachability Reachability
	LastSeen     LastSeen
	Grains       time.Time // when they last changed
	Pillar       time.Time
	Mine         time.Time
	Version      string
}

// ClusterStatus describes the masters.
type ClusterStatus struct {
	Masters           []MasterStatus // the asked one first
	Site              string
	Sites             []SiteStatus
	Accepted, Present int
	Warnings          []string
}

// MasterStatus describes one master.
type MasterStatus struct {
	Name    string
	Version string
	Started time.Time
	Minions int
	Behind  uint64 // records of the others that it has yet to read
	Fault   string
	// Identity is zero for a master that does not answer.
	Identity keyring.Identity
}
