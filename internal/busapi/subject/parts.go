package subject

import (
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The subjects of the parts that are processes of their own.
var (
	// GreetMaster fails unless a master can work with a process. It answers with that master's name.
	GreetMaster = rpc.NewEndpoint[Process, string]("parts.greet")
	// ProcessBeats tells all masters that a process is there.
	ProcessBeats = rpc.NewTopic[Process]("processes")
	// ListProcesses answers with those that one master hears.
	ListProcesses = rpc.NewEndpoint[rpc.None, Processes]("parts.list")
	// ReactorWarnings answers with the rules of one process that cannot run, or that keep failing.
	ReactorWarnings = rpc.NewEndpoint[rpc.None, []string]("reactor.warnings")
	// AskFiles reads a master's file server.
	AskFiles = rpc.NewEndpoint[FileRequest, wire.Raw]("files.ask")
)

// A process beats every BeatInterval, and counts as gone after ProcessSilence.
const (
	BeatInterval   = 500 * time.Millisecond
	ProcessSilence = 4 * time.Second
)

// Part is a part of a master that can be a process of its own.
type Part string

// The parts, as bus.separate names them.
const (
	Bridge   Part = "bridge"
	Reactors Part = "reactors"
)

// AllParts lists them.
var AllParts = []Part{Bridge, Reactors}

// Process is a separate part, as its heartbeat tells.
type Process struct {
	Node rpc.BootID
	Part Part
	// Name is the same across its restarts.
	Name    string
	Version string
	Format  int
	Started time.Time
	// Master is the name of the one that it is connected to.
	Master  string
	Leaving bool
}

// Processes answers ListProcesses.
type Processes struct {
	List     []Process
	Warnings []string
}

// nodeMark is how many digits of a process's node derive from its key.
const nodeMark = 6

// NewNode returns a node for a process with a public key.
func NewNode(key string) rpc.BootID {
	return rpc.BootID(Digest(key)[:nodeMark]) + rpc.NewBootID()[nodeMark:]
}

// IsNodeOf reports whether a key may use a node, so that no process takes the subjects of a master or of another key.
func IsNodeOf(node, key string) bool {
	return len(node) == 2*rpc.BootIDBytes && strings.HasPrefix(node, Digest(key)[:nodeMark]) &&
		strings.Trim(node, "0123456789abcdef") == ""
}

// Rights returns what a part may do on the bus.
func (p Part) Rights() rpc.Rights {
	rights := rpc.Rights{Calls: []string{GreetMaster.Name()}, Publishes: []string{ProcessBeats.Name()}}
	if p == Bridge {
		rights.Calls = append(rights.Calls,
			"bridges.", "minion.", SignIn.Name(), ClaimDelivery.Name(), Answers.Name(), Probed.Name(), RollAnswers.Name(),
			PublishLocal.Name(),
		)
		rights.Serves = []string{"bridge."}
		rights.Hears = []string{Offers.Name(), CallRoll.Name()}
		rights.Publishes = append(rights.Publishes, PresenceChanges.Name(), ConnectionReports.Name())
	}
	if p == Reactors {
		rights.Calls = append(rights.Calls,
			"subscriptions.", AskFiles.Name(), FireEvent.Name(), NoteEvent.Name(), FireHook.Name(),
			ReplayEvents.Name(), Publish.Name(), NewJID.Name(), GetJob.Name(), Follow.Name(), Check.Name(), "jobs.held",
			"jobs.expected", RunRunner.Name(), RunSSH.Name(), Resolve.Name(), PresentEverywhere.Name(),
			PrepareBatch.Name(), StartBatch.Name(), FollowRollout.Name(),
		)
		rights.Serves = []string{"runner.", ListEngines.Name(), ReactorWarnings.Name()}
		rights.Hears = []string{EngineBeats.Name()}
		rights.Publishes = append(rights.Publishes, EngineBeats.Name())
	}
	return rights
}
