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

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// nameFile, beside the store, repeats the site's name on its first line. A lone master
// that has lost its STATE would otherwise label its events as the top's until it is linked again.
const nameFile = "site"

// identify answers bus.Identify.
func (s *Service) identify(ctx context.Context, naming subject.Naming) (subject.Identity, error) {
	s.deciding.Lock()
	defer s.deciding.Unlock()
	identity, known := s.Sites.Identities.Get("")
	if !known {
		identity = subject.Identity{Cluster: rand.Text()}
	}
	stored := identity
	if identity.Site == "" {
		identity.Site = s.keptName()
	}
	// While the syndic was asking, this master may have heard the true identity from another.
	// The answer is then not for this site.
	current := naming.Asked.Cluster == identity.Cluster && naming.Asked.Site == cmp.Or(s.cfg.Bus.Site, identity.Site)
	if naming.Granted != "" && current && (identity.Since == 0 || naming.Granted != identity.Site) {
		identity.Site = naming.Granted
		identity.Named = s.Clock.Now()
		identity.Since = cmp.Or(identity.Since, identity.Named)
	}
	if !known || identity.Site != stored.Site || identity.Since != stored.Since {
		if err := s.Sites.Identities.Put(ctx, "", identity); err != nil {
			return identity, fmt.Errorf("storing the site's name: %w", err)
		}
		s.State.AwaitCopy(ctx)
	}
	s.keepName(identity.Site)
	if s.cfg.Bus.Site != "" {
		identity.Site = s.cfg.Bus.Site
	}
	identity.Below = map[string]string{}
	identity.Split = s.Events.Returns != s.Events.Log
	for _, head := range s.Sites.All() {
		identity.Below[head.Cluster] = head.Site
	}
	masters := append(s.Members.Peers(), cluster.Peer{Member: s.Members.Self()})
	slices.SortStableFunc(masters, func(a, b cluster.Peer) int { return strings.Compare(a.Name, b.Name) })
	for _, m := range masters {
		identity.Masters = append(identity.Masters, m.Boot)
	}
	return identity, nil
}

func (s *Service) keptName() string {
	text, _ := os.ReadFile(filepath.Join(s.cfg.StoreDir(), nameFile)) // there is none before the first link
	if name, _, _ := strings.Cut(string(text), "\n"); subject.CheckSiteName(name) == nil {
		return name
	}
	return ""
}

func (s *Service) keepName(name string) {
	if name == "" || name == s.keptName() {
		return
	}
	dir := s.cfg.StoreDir() // under bus.store_url nothing else makes it
	if err := cmp.Or(os.MkdirAll(dir, 0o700), atomicfile.Write(filepath.Join(dir, nameFile), []byte(name+
		"\n"), 0o600)); err != nil {
		s.warnings.Warn(s.log, "name", "cannot keep a spare copy of the site's name: check the disk under cachedir",
			"error", err)
	}
}
