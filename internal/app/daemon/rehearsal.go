package daemon

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/masterd/inventory"
	"github.com/natron-salt/natron/internal/masterd/jobs"
	"github.com/natron-salt/natron/internal/masterd/keys"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/minion"
)

// Rehearsal is a master that is put together but never started. It has no ports and no peers, its store is in memory,
// and no reactor, schedule or sink runs. It answers runners, and refuses what a real start would refuse.
type Rehearsal struct {
	Files     *fileserver.Server
	Pillar    *pillar.Compiler
	Functions *minion.Embedded
	Close     func()
}

// Rehearse writes to the pki_dir, cachedir and sock_dir of cfg, which must therefore be copies.
func Rehearse(ctx context.Context, cfg *config.Master, log hclog.Logger) (_ *Rehearsal, err error) {
	m := &master{cfg: cfg, log: log}
	defer func() {
		if err != nil {
			m.close()
		}
	}()
	unlock, err := keys.Lock(cfg.PKIDir, lockTimeout)
	if err != nil {
		return nil, err
	}
	m.closers = append(m.closers, unlock)
	secrets := []keyring.Secret{keyring.SecretFrom([]byte(rand.Text()))}
	if m.node, err = bus.Open(ctx, bus.Options{Name: nodeName(cfg), Secrets: func() []keyring.Secret { return secrets }, Log: log}); err != nil {
		return nil, err
	}
	node := m.node
	m.closers = append(m.closers, node.Close)
	lang, err := m.newLanguage()
	if err != nil {
		return nil, err
	}
	for _, add := range slices.Concat([]step{
		service("keys", func(c conn, log logger) (*keys.Service, error) { return keys.New(ctx, cfg, node, c, log) }),
		service("inventory", func(c conn, log logger) (*inventory.Service, error) { return inventory.New(ctx, cfg, node, c, log) }),
		service("jobs", func(c conn, log logger) (*jobs.Service, error) { return jobs.New(ctx, cfg, node, c, log) }),
	}, m.accessSteps(ctx, lang), m.languageSteps(ctx, lang), m.eventSteps(ctx, lang)) {
		if err := add(m); err != nil {
			return nil, err
		}
	}
	return &Rehearsal{Files: lang.files, Pillar: lang.pillar, Functions: lang.embedded, Close: m.close}, nil
}
