package sites

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/atomicfile"
	"github.com/natron-salt/natron/internal/bus"
)

// nameFile, beside the store, repeats the site's name on one line. A lone master
// that has lost its STATE would otherwise label its events as the top's until it is linked again.
const nameFile = "site"

// identify answers bus.Identify. granted is the name that the level above has just given, or "".
func (s *Service) identify(ctx context.Context, granted string) (bus.Identity, error) {
	s.deciding.Lock()
	defer s.deciding.Unlock()
	identity, known := s.node.Sites.Identities.Get("")
	if !known {
		identity = bus.Identity{Cluster: rand.Text()}
	}
	stored := identity
	if identity.Site == "" {
		identity.Site = s.keptName()
	}
	if granted != "" && (identity.Since == 0 || granted != identity.Site) {
		identity.Site, identity.Named = granted, s.node.Clock.Now()
		identity.Since = cmp.Or(identity.Since, identity.Named)
	}
	if !known || identity.Site != stored.Site || identity.Since != stored.Since {
		if err := s.node.Sites.Identities.Put(ctx, "", identity); err != nil {
			return identity, fmt.Errorf("storing the site's name: %w", err)
		}
		s.node.State.AwaitCopy(ctx)
	}
	if s.keepName(identity.Site); s.cfg.Bus.Site != "" {
		identity.Site = s.cfg.Bus.Site
	}
	identity.Below, identity.Split = map[string]string{}, s.node.Returns != s.node.Events
	for _, head := range s.node.Sites.All() {
		identity.Below[head.Cluster] = head.Site
	}
	masters := append(s.node.Peers(), bus.Peer{Member: s.node.Self()})
	slices.SortStableFunc(masters, func(a, b bus.Peer) int { return strings.Compare(a.Name, b.Name) })
	for _, m := range masters {
		identity.Masters = append(identity.Masters, m.Run)
	}
	return identity, nil
}

func (s *Service) keptName() string {
	text, _ := os.ReadFile(filepath.Join(s.cfg.StoreDir(), nameFile)) // there is none before the first link
	if name := strings.TrimSpace(string(text)); bus.CheckSiteName(name) == nil {
		return name
	}
	return ""
}

func (s *Service) keepName(name string) {
	if name == "" || name == s.keptName() {
		return
	}
	if err := atomicfile.Write(filepath.Join(s.cfg.StoreDir(), nameFile), []byte(name+"\n"), 0o600); err != nil {
		s.warnings.Warn(s.log, "name", "cannot keep a spare copy of the site's name: check the disk under cachedir", "error", err)
	}
}
