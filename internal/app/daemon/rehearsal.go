package daemon

import (
	"context"
	"crypto/rand"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/protocol/keyring"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd"
	"github.com/natron-salt/natron/minion"
)

// Rehearsal is a master that is put together but never started. It has no ports and no peers, its store is in memory,
// and no reactor, schedule or sink runs. It answers runners, and refuses what a real start would refuse.
type Rehearsal struct {
	Files     *fileserver.Server
	Pillar    *pillar.Compiler
	Functions *minion.Embedded
	// Grains returns a copy of the grains of this host, and RenderRoster renders a roster file.
	Grains       func() *value.Dict
	RenderRoster func(ctx context.Context, path, text string) (any, error)
	Close        func()
}

// Rehearse writes to the pki_dir, cachedir and sock_dir of cfg, which must therefore be copies.
func Rehearse(ctx context.Context, cfg *config.Master, log hclog.Logger) (*Rehearsal, error) {
	unlock, err := masterd.LockKeys(cfg.PKIDir, lockTimeout)
	if err != nil {
		return nil, err
	}
	defer unlock() // nobody else knows of the copies
	secrets := []keyring.Secret{keyring.SecretFrom([]byte(rand.Text()))}
	m, err := openMaster(ctx, cfg,
		bus.Options{Name: nodeName(cfg), Secrets: func() []keyring.Secret { return secrets }, Log: log}, log)
	if err != nil {
		return nil, err
	}
	lang, err := m.newLanguage()
	if err == nil {
		err = m.startParts(ctx, lang, nil)
	}
	if err != nil {
		m.close()
		return nil, err
	}
	return &Rehearsal{
		Files: lang.files, Pillar: lang.pillar, Functions: lang.embedded, Grains: lang.grains, Close: m.close,
		RenderRoster: rosterRenderer(cfg, log, func() (language, error) { return lang, nil }),
	}, nil
}
