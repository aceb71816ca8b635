package sites

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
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

// secretFile, under pki_dir, has the name and the Identity.Secret of a site that has been linked, on a line each.
// A master that has lost its whole cachedir thus sends nothing up twice, and keeps nothing back.
// A site that is granted another name has only a copy of the file, and its link is its first.
const secretFile = "natron/site-secret"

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
	secretPath := filepath.Join(s.cfg.PKIDir, secretFile)
	kept, _ := os.ReadFile(secretPath) // there is none before the first link
	linkedAs, secret, _ := strings.Cut(strings.TrimSpace(string(kept)), "\n")
	// A new master has only the bus key in common with the others, until it has met them.
	derived := hex.EncodeToString(s.ring.Secrets()[0].Derive(16, "site secret"))
	identity.Secret = cmp.Or(identity.Secret, secret, derived)
	// While the syndic was asking, this master may have heard the true identity from another.
	// The answer is then not for this site.
	current := naming.Asked.Cluster == identity.Cluster && naming.Asked.Site == cmp.Or(s.cfg.Bus.Site, identity.Site)
	if naming.Granted != "" && current && (identity.Since == 0 || naming.Granted != identity.Site) {
		identity.Site = naming.Granted
		identity.Named = s.Clock.Now()
		if identity.Since == 0 && linkedAs != naming.Granted {
			identity.Before = store.Union(s.Events.Log.Position(), s.Events.Returns.Position())
			if linkedAs != "" {
				s.log.Warn("pki_dir is that of another site, so this one counts as new, and its history so far stays here",
					"site", naming.Granted, "other", linkedAs)
			}
		}
		identity.Since = cmp.Or(identity.Since, identity.Named)
	}
	if !identity.Same(stored) {
		if err := s.Sites.Identities.Put(ctx, "", identity); err != nil {
			return identity, fmt.Errorf("storing the site's name: %w", err)
		}
		s.State.AwaitCopy(ctx)
		identity, _ = s.Sites.Identities.Get("")
	}
	if identity.Site != "" && !identity.Same(s.readSpare()) {
		text, _ := json.Marshal(identity) // plain values always encode
		s.writeSpare(filepath.Join(s.cfg.StoreDir(), spareFile), identity.Site+"\n"+string(text))
	}
	if identity.Since != 0 && (identity.Site != linkedAs || identity.Secret != secret) {
		s.writeSpare(secretPath, identity.Site+"\n"+identity.Secret)
	}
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

func (s *Service) writeSpare(path, text string) {
	if err := atomicfile.Write(path, []byte(text+"\n"), 0o600); err != nil {
		s.warnings.Warn(s.log, "name", "cannot keep a spare copy of the site's identity: check the disk",
			"file", path, "error", err)
	}
}
