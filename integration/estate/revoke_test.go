package estate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/busapi/subject"
)

// acceptDoomed writes keys that a fault test will delete. None of them is signed automatically again.
func (e *estate) acceptDoomed(count int) {
	for _, s := range e.sites {
		files := map[string]string{}
		for i := range count {
			m := e.newMinion(s, fmt.Sprint("doomed", i), "web")
			files["pki/minions/"+m.ID], s.doomed = m.Key.Public.PEM, append(s.doomed, m)
		}
		for _, m := range s.masters {
			harness.Write(e.t, m.Dir, files)
		}
	}
}

// nextDoomed connects the next minion that is to lose its key.
func (e *estate) nextDoomed(s *site) {
	if len(s.doomed) == 0 {
		return
	}
	m := s.doomed[0]
	ctx, leave := context.WithCancel(e.t.Context())
	m.leave = leave
	go func() {
		for m.join(ctx) != nil {
			if !pause(ctx, 200*time.Millisecond) {
				return
			}
		}
		m.roam(ctx)
	}()
}

// revoke deletes a key on one master, if that master is able to, and has its minion go on trying all of them.
func (e *estate) revoke(s *site, on *harness.Node) {
	if len(s.doomed) == 0 {
		return
	}
	m := s.doomed[0]
	if _, session := m.Keys(); session == nil {
		return // it has not got in yet
	}
	s.doomed = s.doomed[1:]
	e.nextDoomed(s)
	done := on.Run("salt-key", "-y", "-d", m.ID).Is(0, "deleted.") == nil
	e.history.with(func() { e.history.deleted[m] = done })
	e.steady.Go(func() {
		defer m.leave()
		arrived := map[*harness.Node]int{}
		for rounds := 0; rounds < 30 && pause(e.load, 300*time.Millisecond); rounds++ {
			if e.probe(e.load, m, arrived); len(arrived) < len(s.masters) {
				continue
			}
			e.history.with(func() {
				if _, known := e.history.revoked[m.place]; !known {
					e.history.revoked[m.place] = uptime()
				}
			})
		}
	})
}

// probe uses a deleted key on each master that the deletion has reached: with the session that it had, and to sign in.
// arrived holds those masters, each with its count in history.unlearned at the time.
func (e *estate) probe(ctx context.Context, m *minion, arrived map[*harness.Node]int) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	h := e.history
	for _, master := range m.site.masters {
		var unlearned int
		h.with(func() { unlearned = h.unlearned[lesson{master, m}] })
		if then, ok := arrived[master]; !ok || then != unlearned {
			delete(arrived, master)
			keys, err := ask(ctx, master, subject.ListKeys, subject.KeyQuery{Globs: []string{m.ID}})
			if _, accepted := keys[subject.FolderAccepted][m.ID]; err != nil || accepted {
				continue
			}
			arrived[master] = unlearned
		}
		twin := m.Twin(master.Address + ":" + harness.RetPort)
		_, pillar := twin.Pillar(ctx)
		_, files := twin.Send(ctx, "_file_list", "saltenv", "base")
		if tries := []error{pillar, files, twin.SignIn(ctx)}; slices.Contains(tries, nil) {
			what := fmt.Sprintf("%s served %s: pillar, files and sign-in gave %v", master.Address, m.place, tries)
			h.with(func() {
				if h.unlearned[lesson{master, m}] == unlearned {
					h.served = append(h.served, what)
				}
			})
		}
	}
	h.with(func() {
		for _, master := range m.site.masters {
			if then, ok := arrived[master]; !ok || then != h.unlearned[lesson{master, m}] {
				return
			}
		}
		m.knownDeleted = cmp.Or(m.knownDeleted, uptime())
	})
}
