package inventory

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/shlex"
	"github.com/natron-salt/natron/internal/sys/version"
)

func (s *Service) describe() subject.MasterStatus {
	status := subject.MasterStatus{Name: s.Members.Name, Version: version.Natron, Started: s.Members.Started}
	if s.Ring != nil {
		status.Identity = s.Ring.Identity()
	}
	if err := s.Health.Fault(); err != nil {
		status.Fault = err.Error()
	}
	for _, peer := range s.Members.Peers() {
		status.Behind += peer.Behind
	}
	s.presence.mu.Lock()
	defer s.presence.mu.Unlock()
	held := map[subject.MinionID]bool{}
	for _, b := range s.presence.bridges {
		for id := range b.minions {
			if b.master == s.Members.Boot && s.presence.holders[id] > 0 { // not a relay
				held[id] = true
			}
		}
	}
	status.Minions = len(held)
	return status
}

func (s *Service) status(ctx context.Context, _ rpc.None) (subject.ClusterStatus, error) {
	status := subject.ClusterStatus{Masters: []subject.MasterStatus{s.describe()}, Present: len(s.presence.all())}
	warn := func(format string, args ...any) {
		status.Warnings = append(status.Warnings, fmt.Sprintf(format, args...))
	}
	status.Site = s.Sites.Own()
	status.Sites, _ = s.siteTree(ctx, rpc.None{}) // it never fails
	for _, site := range status.Sites {
		if site.Trouble != "" && s.Sites.Unreachable(site.Parent) == "" {
			// A site below one that is down is not named too.
			warn("%s", site.Trouble)
		}
	}
	for _, site := range s.Sites.All() {
		if link, up := s.Sites.Link(site.Site); up && link.Skew() != 0 {
			warn("the clock of the site %s is %s ahead of this master's: run NTP on both", site.Site, link.Skew())
		}
	}
	status.Warnings = slices.Concat(status.Warnings, s.losses(ctx), s.cloneWarnings())
	status.Warnings = slices.Concat(status.Warnings, s.waitingSyndics(), s.refusingMasters(), s.refusedLinks(ctx))
	rollouts, _ := subject.WaitingRollouts.CallNode(ctx, s.conn, s.Members.Boot, rpc.None{}) // a rehearsal has none
	files, _ := subject.FileWarnings.CallNode(ctx, s.conn, s.Members.Boot, rpc.None{})
	status.Warnings = slices.Concat(status.Warnings, rollouts, files)
	if held, _ := subject.HeldJobs.CallNode(ctx, s.conn, s.Members.Boot, rpc.None{}); held != "" {
		warn("%s", held)
	}
	peers := s.Members.Peers()
	for _, peer := range peers {
		ask, cancel := context.WithTimeout(ctx, 2*time.Second)
		described, err := subject.Describe.CallNode(ask, s.conn, peer.Boot, rpc.None{})
		cancel()
		if err != nil {
			described = subject.MasterStatus{Name: peer.Name, Started: peer.Started, Fault: "it does not answer"}
		}
		status.Masters = append(status.Masters, described)
		if peer.Skew != 0 {
			warn("the clock of %s is %s ahead of this master's: run NTP on both", peer.Name, peer.Skew)
		}
		if peer.Name == s.Members.Name {
			warn("two masters have the name %s: set bus.name on one", peer.Name)
		}
	}
	status.Warnings = append(status.Warnings, compareIdentities(status.Masters)...)
	if unreached := s.Members.Unreached(); unreached != "" {
		warn("%s", unreached)
	}
	status.Warnings = append(append(status.Warnings, s.Members.Refusals()...), s.compareTrees(ctx)...)
	for _, damaged := range s.Health.Quarantines() {
		if damaged.Salvaged {
			warn("the stream %s was found damaged, and has been refilled: check the disk, then remove %s",
				damaged.Stream, damaged.Dir)
		} else {
			warn("the stream %s was found damaged, and is being refilled, so some history is missing for now",
				damaged.Stream)
		}
	}
	var conflicts []subject.MinionID
	for id, key := range s.Keys.All() {
		if s.Sites.IsMinion(id) {
			status.Accepted++
		}
		if key.Conflict() {
			conflicts = append(conflicts, id)
		}
	}
	slices.Sort(conflicts)
	if len(conflicts) > 0 {
		warn("masters have accepted different keys for %s: see `natron why ID`", strings.Join(conflicts, ", "))
	}
	return status, nil
}

func (s *Service) waitingSyndics() (warnings []string) {
	for id, admission := range s.Sites.Admissions.All() {
		if admission == subject.SyndicWaiting && s.Sites.TakesSyndics() && !s.Sites.MayBeSyndic(id) {
			warnings = append(warnings, fmt.Sprintf("%s waits to be admitted as a syndic: if you expect that, run "+
				"`natron site accept %[2]s`; if not, `natron site remove %[2]s`", id, shlex.Quote(id)))
		}
	}
	slices.Sort(warnings)
	return warnings
}

// refusingMasters names the masters that would turn the known sites away.
func (s *Service) refusingMasters() (warnings []string) {
	if !s.Sites.Any() {
		return nil
	}
	for _, master := range append(s.Members.Peers(), cluster.Peer{Member: s.Members.Self()}) {
		if !master.TakesSyndics {
			warnings = append(warnings, fmt.Sprintf("%s lacks order_masters, so no site can link to it: "+
				"set order_masters: True there and restart it, or drop the sites with `natron site remove`", master.Name))
		}
	}
	return warnings
}

// refusedLinks names the masters above that turn this site's syndic away.
func (s *Service) refusedLinks(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	refusals, _ := subject.RefusalsAbove.CallNode(ctx, s.conn, s.Members.Boot, rpc.None{}) // there may be no syndic
	return refusals
}

// compareIdentities names the pairs of masters of which a minion can trust only one.
func compareIdentities(masters []subject.MasterStatus) (warnings []string) {
	known := slices.DeleteFunc(slices.Clone(masters), func(m subject.MasterStatus) bool {
		return m.Identity.Keys == nil
	})
	for i, a := range known {
		for _, b := range known[i+1:] {
			if !a.Identity.SharesTrustWith(b.Identity) {
				warnings = append(warnings, fmt.Sprintf("%s and %s have different keys and no common signing key, "+
					"so a minion obeys only one of them and cannot fail over: give both the same master.pem, "+
					"or master_sign_pubkey with the same master_sign.pem", a.Name, b.Name))
			}
		}
	}
	return warnings
}

// losses describes the history and the keys that have gone lately.
func (s *Service) losses(ctx context.Context) []string {
	warnings, err := s.Events.Losses(ctx)
	if err != nil {
		warnings = append(warnings, "cannot read the store: "+err.Error())
	}
	if ids, _ := subject.VanishedKeys.CallNode(ctx, s.conn, s.Members.Boot, subject.ListVanished); len(ids) > 0 {
		warnings = append(warnings, fmt.Sprintf("%d keys vanished from pki_dir at once, and count as deleted: "+
			"`natron restore-keys` accepts them again, and with --forget it drops their copies", len(ids)))
	}
	return warnings
}
