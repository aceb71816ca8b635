package cluster

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// maxProcesses bounds the separate parts that a master keeps track of.
const maxProcesses = 1000

// Processes knows which separate parts are in reach, from their heartbeats.
type Processes struct {
	mu    sync.Mutex
	heard map[rpc.BootID]heardProcess
}

type heardProcess struct {
	subject.Process
	at time.Time
}

// HearProcesses listens until conn closes.
func HearProcesses(conn *rpc.Conn) (*Processes, error) {
	p := &Processes{heard: map[rpc.BootID]heardProcess{}}
	return p, subject.ProcessBeats.Subscribe(conn, p.Hear)
}

// Hear takes in a heartbeat.
func (p *Processes) Hear(process subject.Process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.heard, func(node rpc.BootID, h heardProcess) bool {
		return node == process.Node || time.Since(h.at) > subject.ProcessSilence
	})
	if !process.Leaving && len(p.heard) < maxProcesses {
		p.heard[process.Node] = heardProcess{process, time.Now()}
	}
}

// All returns the processes in reach, by part and name.
func (p *Processes) All() (all []subject.Process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h := range p.heard {
		if time.Since(h.at) <= subject.ProcessSilence {
			all = append(all, h.Process)
		}
	}
	slices.SortFunc(all, func(a, b subject.Process) int {
		return cmp.Or(cmp.Compare(a.Part, b.Part), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Node, b.Node))
	})
	return all
}

// Named returns the name of a process, and whether it is in reach.
func (p *Processes) Named(node rpc.BootID) (string, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	h, known := p.heard[node]
	return h.Name, known && time.Since(h.at) <= subject.ProcessSilence
}

// Any reports whether a process of a part is in reach.
func (p *Processes) Any(part subject.Part) bool {
	return slices.ContainsFunc(p.All(), func(process subject.Process) bool { return process.Part == part })
}
