package sites

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// spareFile, beside the store, has the site's name on its first line, and its whole identity, in JSON, on the second.
// A lone master that has lost its STATE would otherwise label its events as the top's, and take its next link for the
// first.
const spareFile = "site"

// identify answers subject.Identify.
func (s *Service) identify(ctx context.Context, naming subject.Naming) (subject.Identity, error) {
	s.deciding.Lock()
	defer s.deciding.Unlock()
	identity, known := s.Sites.Identities.Get("")
	stored := identity
	if spare := s.readSpare(); !known {
		identity = spare
		identity.Cluster = cmp.Or(spare.Cluster, rand.Text())
	} else if spare.Cluster != "" { // STATE may have gone back
		identity = identity.Merge(spare)
	}
	// While the syndic was asking, this master may have heard the true identity from another.
	// The answer is then not for this site.
	current := naming.Asked.Cluster == identity.Cluster && naming.Asked.Site == cmp.Or(s.cfg.Bus.Site, identity.Site)
	if naming.Granted != "" && current && (identity.Since == 0 || naming.Granted != identity.Site) {
		identity.Site = naming.Granted
		identity.Named = s.Clock.Now()
		if identity.Since == 0 {
			identity.Since = identity.Named
			identity.Before = store.Union(s.Events.Log.Position(), s.Events.Returns.Position())
		}
	}
	if !identity.Same(stored) {
		if err := s.Sites.Identities.Put(ctx, "", identity); err != nil {
			return identity, fmt.Errorf("storing the site's name: %w", err)
		}
		s.State.AwaitCopy(ctx)
		identity, _ = s.Sites.Identities.Get("")
	}
	s.writeSpare(identity)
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

func (s *Service) readSpare() (identity subject.Identity) {
	text, _ := os.ReadFile(filepath.Join(s.cfg.StoreDir(), spareFile)) // there is none before the first link
	name, rest, _ := strings.Cut(string(text), "\n")
	if json.Unmarshal([]byte(rest), &identity) != nil || identity.Site != name {
		identity = subject.Identity{Site: name}
	}
	if subject.CheckSiteName(name) != nil {
		return subject.Identity{}
	}
	return identity
}

func (s *Service) writeSpare(identity subject.Identity) {
	if identity.Site == "" || identity.Same(s.readSpare()) {
		return
	}
	text, _ := json.Marshal(identity) // plain values always encode
	path := filepath.Join(s.cfg.StoreDir(), spareFile)
	if err := atomicfile.Write(path, fmt.Appendf(nil, "%s\n%s\n", identity.Site, text), 0o600); err != nil {
		s.warnings.Warn(s.log, "name", "cannot keep a spare copy of the site's identity: check the disk under cachedir",
			"error", err)
	}
}
