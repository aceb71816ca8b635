// Package parts greets the bridges and reactors that are processes of their own, and lists them.
package parts

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/version"
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Members   *cluster.Members
	Processes *cluster.Processes
	Readers   *store.Table[subject.Reader]
}

// Service is the parts service.
type Service struct {
	Deps
	conn     *rpc.Conn
	separate []subject.Part
	log      hclog.Logger
	warnings loglimit.Log
}

// New subscribes.
func New(cfg *config.Master, deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	s := &Service{Deps: deps, conn: conn, log: log}
	for _, name := range cfg.Bus.Separate {
		if !slices.Contains(subject.AllParts, subject.Part(name)) {
			return nil, cfg.Errorf("bus:separate", "has %s, and takes only bridge and reactors", name)
		}
		s.separate = append(s.separate, subject.Part(name))
	}
	return s, errors.Join(subject.GreetMaster.Serve(conn, 16, s.greet), subject.ListProcesses.Serve(conn, 16, s.list))
}

func (s *Service) greet(_ context.Context, process subject.Process) (_ string, refusal error) {
	switch allowed := s.partAllowed(process); {
	case allowed != process.Part:
		refusal = rpc.Errorf(rpc.Forbidden, "the credential %s is for `natron %s`: make another with "+
			"`natron part add NAME --for %s`", process.Name, allowed, process.Part)
	case process.Version != version.Natron || process.Format != store.Format:
		refusal = rpc.Errorf(rpc.Forbidden, "the %s process %s is Natron %s with format %d, and the master %s is %s "+
			"with format %d: run the same version on both", process.Part, process.Name, process.Version, process.Format,
			s.Members.Name, version.Natron, store.Format)
	case process.Part == subject.Reactors && !slices.Contains(s.separate, process.Part):
		refusal = rpc.Errorf(rpc.Forbidden,
			"the master %s runs its own reactors: add reactors to bus.separate there, and restart it", s.Members.Name)
	case process.Part == subject.Bridge && !slices.Contains(s.separate, process.Part) && !s.Members.Clustered():
		refusal = rpc.Errorf(rpc.Forbidden,
			"the master %s runs its own bridge: add bridge to bus.separate there, and restart it", s.Members.Name)
	default:
		return s.Members.Name, nil
	}
	s.warnings.Warn(s.log, process.Name, "refused a separate part", "reason", refusal,
		"refused", loglimit.RefusedConnection)
	return "", refusal
}

// partAllowed returns the part that a process's credential is for. One on a master's host has none, and may be either.
func (s *Service) partAllowed(process subject.Process) subject.Part {
	for _, credential := range s.Readers.All() {
		if credential.Part != "" && subject.IsNodeOf(string(process.Node), credential.Key) {
			return credential.Part
		}
	}
	return process.Part
}

func (s *Service) list(ctx context.Context, _ rpc.None) (subject.Processes, error) {
	all := subject.Processes{List: s.Processes.All()}
	for _, part := range s.separate {
		if !slices.ContainsFunc(all.List, func(p subject.Process) bool { return p.Part == part }) {
			all.Warnings = append(all.Warnings,
				fmt.Sprintf("bus.separate has %s, and no such process is connected: start `natron %[1]s`", part))
		}
	}
	all.Warnings = append(all.Warnings, s.reactorWarnings(ctx, all.List)...)
	return all, nil
}

// reactorTimeout is how long the reactors have to give their warnings.
const reactorTimeout = 2 * time.Second

// reactorWarnings gathers those of every master and separate process.
func (s *Service) reactorWarnings(ctx context.Context, processes []subject.Process) []string {
	names := map[rpc.BootID]string{s.Members.Boot: s.Members.Name}
	for _, peer := range s.Members.Peers() {
		names[peer.Boot] = peer.Name
	}
	for _, process := range processes {
		if process.Part == subject.Reactors {
			names[process.Node] = process.Name
		}
	}
	ctx, cancel := context.WithTimeout(ctx, reactorTimeout)
	defer cancel()
	nodes := slices.Collect(maps.Keys(names))
	answers := make([][]string, len(nodes))
	var asking sync.WaitGroup
	for i, node := range nodes {
		asking.Go(func() {
			warnings, _ := subject.ReactorWarnings.CallNode(ctx, s.conn, node, rpc.None{}) // a master may run none
			for _, warning := range warnings {
				answers[i] = append(answers[i], "on "+names[node]+", "+warning)
			}
		})
	}
	asking.Wait()
	return slices.Sorted(slices.Values(slices.Concat(answers...)))
}
