package inventory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// tree is a kind of files that each master has its own copy of.
type tree struct {
	digest rpc.Endpoint[rpc.None, map[string]string]
	name   string
	// difference takes a master and its environments that differ.
	difference string
}

var (
	stateTree = tree{subject.TreeDigest, "state tree",
		"%s serves other files than this master in the environment %s, so a minion's states depend on its master"}
	pillarTree = tree{subject.PillarDigest, "pillar tree",
		"%s has other pillar files than this master in the environment %s, so a minion's pillar depends on its master"}
)

// compareTrees names the masters that have other state or pillar files than this one.
func (s *Service) compareTrees(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return append(s.compareTree(ctx, pillarTree), s.compareTree(ctx, stateTree)...)
}

func (s *Service) compareTree(ctx context.Context, t tree) (warnings []string) {
	peers := s.Members.Peers()
	if len(peers) == 0 {
		return nil
	}
	own, err := t.digest.CallNode(ctx, s.conn, s.Members.Boot, rpc.None{})
	if err != nil {
		return []string{fmt.Sprintf("cannot read all of this master's %s: %v", t.name, err)}
	}
	for _, peer := range peers {
		theirs, err := t.digest.CallNode(ctx, s.conn, peer.Boot, rpc.None{})
		if errors.Is(err, rpc.ErrNoService) {
			continue // it is starting, or has its own line as a master that does not answer
		}
		if err != nil {
			warnings = append(warnings,
				fmt.Sprintf("cannot compare the %s of %s with this master's: %v", t.name, peer.Name, err))
			continue
		}
		differ := map[string]bool{}
		for _, side := range []map[string]string{own, theirs} {
			for env := range side {
				if own[env] != theirs[env] {
					differ[env] = true
				}
			}
		}
		if len(differ) > 0 {
			warnings = append(warnings,
				fmt.Sprintf(t.difference, peer.Name, strings.Join(slices.Sorted(maps.Keys(differ)), ", ")))
		}
	}
	return warnings
}

// treeInterval is how often the masters' trees are compared, besides when a master joins.
const treeInterval = 10 * time.Minute

func (s *Service) watchTrees() func(context.Context) {
	var compared time.Time
	var known []rpc.BootID
	return func(ctx context.Context) {
		var boots []rpc.BootID
		for _, peer := range s.Members.Peers() {
			boots = append(boots, peer.Boot)
		}
		if slices.Equal(boots, known) && time.Since(compared) < treeInterval {
			return
		}
		known = boots
		compared = time.Now()
		for _, warning := range s.compareTrees(ctx) {
			if ctx.Err() == nil {
				s.warnings.Warn(s.log, warning, warning)
			}
		}
	}
}
