package subject

import (
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// The subjects of the engines' supervisors. One that has no engines uses neither.
var (
	// EngineBeats carries what each supervisor has, once a second.
	EngineBeats = rpc.NewTopic[EngineBeat]("engines")
	// ListEngines answers with the engines of all supervisors.
	ListEngines = rpc.NewEndpoint[rpc.None, []EngineState]("engines.list")
)

// EngineBeat is one supervisor's engines. A supervisor that stops sends a last one with none.
type EngineBeat struct {
	Supervisor string
	Engines    []EngineState
}

// EngineState is one engine under one supervisor.
type EngineState struct {
	Name, Master string
	// Key is the same on every master that has this item of the engines option.
	Key string
	// Everywhere says that it runs on every master, and not once per cluster.
	Everywhere bool
	// Held says that it runs here, or is about to be started again. Otherwise this master stands by.
	Held  bool
	Since time.Time
	// Restarts counts its failures, and Fault is the last one's cause until it has run for a while again.
	Restarts int
	Fault    string
}
