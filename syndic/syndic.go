// Package syndic links a site to the level above. It is a subscriber on its own
// master's bus, and it alone dials.
//
// It signs in above with Salt's protocol and asks for the credentials of a link.
// With them it becomes a client of the bus above, confined to its site's
// subjects; without, it stays on Salt's protocol. Either way it keeps nothing of
// its own: what has yet to go up lies in its master's store, and a job from above
// is an ordinary job there. Of a site's several syndics, one carries the records
// to each master above, and the others stand by.
package syndic

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nkeys"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/masterconn"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
)

const (
	pinFile = "syndic_master.pub"
	retry   = 200 * time.Millisecond
	// askInterval is how often the credentials are renewed, which also follows a change of the key above.
	askInterval = 3 * time.Second
)

// Syndic is the daemon.
type Syndic struct {
	sockDir  string
	log      hclog.Logger
	warnings loglimit.Log
	uppers   []*upper
	listing  subject.Listing
}

// upper is one master above.
type upper struct {
	*Syndic
	cfg     *config.Minion
	address string
	link    *masterconn.Link
	key     nkeys.KeyPair
	// reachable is set while requests to it can be expected to be answered.
	reachable atomic.Bool
	// refusal is why it has turned the last attempt away, or nil.
	refusal atomic.Pointer[error]
	// secrets is the site's Identity.Secrets, as of the last request for a link.
	secrets atomic.Pointer[[]string]
}

// New reads the syndic's key, or makes one. Each configuration is that of a minion with one master.
func New(sockDir string, above []*config.Minion, log hclog.Logger) (*Syndic, error) {
	s := &Syndic{sockDir: sockDir, log: log}
	for _, cfg := range above {
		l, err := masterconn.New(cfg, log, func() *value.Dict { return value.NewDict() })
		if err != nil {
			return nil, err
		}
		l.PinFile = pinFile
		// The link's key derives from the one that was accepted, so no secret has to travel or be kept.
		private, err := os.ReadFile(filepath.Join(cfg.PKIDir, "minion.pem"))
		if err != nil {
			return nil, err
		}
		seed := sha256.Sum256(append([]byte("natron site link\x00"), private...))
		key, err := nkeys.FromRawSeed(nkeys.PrefixByteUser, seed[:])
		if err != nil {
			return nil, err
		}
		s.uppers = append(s.uppers, &upper{Syndic: s, cfg: cfg, address: cfg.Masters[0], link: l, key: key})
		s.listing = subject.Listing{Syndic: cfg.ID, Above: append(s.listing.Above, cfg.Masters[0])}
	}
	return s, nil
}

// Run serves until ctx ends.
// While its own master is down it stays away from those above, so that they see the site as unreachable.
func (s *Syndic) Run(ctx context.Context) error {
	for ; ctx.Err() == nil; sleep.For(ctx, retry) {
		local, err := rpc.Dial(s.sockDir)
		if err == nil {
			if _, err = subject.ListAbove.CallNode(ctx, local, local.Home(), s.listing); err != nil {
				local.Close()
			}
		}
		if err != nil {
			s.warnings.Warn(s.log, "local", "waiting for this site's master", "error", err)
			continue
		}
		session, end := context.WithCancel(ctx)
		var work sync.WaitGroup
		for _, u := range s.uppers {
			work.Go(func() { u.run(session, local) })
		}
		err = errors.Join(subject.AskAbove.Serve(local, 64, s.askAbove), subject.RefusalsAbove.Serve(local, 4, s.refusals))
		if err == nil {
			select {
			case <-local.Done():
			case <-ctx.Done():
			}
		}
		end()
		work.Wait()
		local.Close()
	}
	return nil
}

func (u *upper) warn(ctx context.Context, err error) {
	if ctx.Err() == nil && err != nil && !errors.Is(err, context.Canceled) {
		text := err.Error() // whose end may hold a port that differs each time
		u.warnings.Warn(u.log, u.address+text[:min(len(text), 80)], text, "master", u.address)
	}
}

// errRefused marks the answer of a master that will not have this syndic.
var errRefused = errors.New("the master above refuses this syndic")

func (u *upper) run(ctx context.Context, local *rpc.Conn) {
	for ctx.Err() == nil {
		disconnect, err := u.link.Connect(ctx)
		var grant wire.SiteReply
		if err == nil {
			grant, err = u.ask(ctx, local)
			if err == nil {
				u.refusal.Store(nil)
			}
			if err == nil && grant.Port != "" {
				err = u.overBus(ctx, local, grant)
			}
			disconnect()
		}
		if err == nil && grant.Port == "" {
			err = u.overSalt(ctx, local)
		}
		u.warn(ctx, err)
		if errors.Is(err, errRefused) || errors.As(err, new(*masterconn.PendingError)) ||
			errors.As(err, new(*masterconn.RejectedError)) || errors.As(err, new(*masterconn.KeyChangedError)) {
			u.refusal.Store(&err)
			sleep.For(ctx, u.cfg.AcceptanceWaitTime)
		} else {
			u.refusal.Store(nil)
		}
		sleep.For(ctx, retry)
	}
}

// refusals answers subject.RefusalsAbove.
func (s *Syndic) refusals(context.Context, rpc.None) (warnings []string, _ error) {
	for _, u := range s.uppers {
		if refusal := u.refusal.Load(); refusal != nil {
			warnings = append(warnings, fmt.Sprintf("this site has no link to %s: %v", u.address, *refusal))
		}
	}
	return warnings, nil
}

// ask asks for a name and credentials. Salt gives neither.
func (u *upper) ask(ctx context.Context, local *rpc.Conn) (grant wire.SiteReply, err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	identity, err := subject.Identify.Call(ctx, local, subject.Naming{})
	if err != nil {
		return grant, err
	}
	u.secrets.Store(new(identity.Secrets()))
	pinPath := filepath.Join(u.cfg.PKIDir, pinFile)
	pinned, _ := os.ReadFile(pinPath) // the sign-in has just read it
	public, _ := u.key.PublicKey()    // it was made from a seed
	body, _ := msgpack.Marshal(wire.SiteRequest{
		Format: store.Format,
		Site:   identity.Site, Cluster: identity.Cluster, Key: public, Pinned: string(pinned), Below: identity.Below,
	})
	load, _ := wire.UnmarshalDict(body)
	answer, err := u.link.Request(ctx, string(subject.CmdSite), load)
	if _, isMap := answer.(*value.Dict); isMap {
		err = msgpack.Unmarshal(wire.Marshal(answer), &grant)
	}
	switch {
	case err != nil:
		return grant, err
	case grant.Refusal != "":
		return grant, fmt.Errorf("%w: %s", errRefused, grant.Refusal)
	case grant.Port != "" && grant.Format != store.Format:
		return grant, fmt.Errorf("%w: it uses format %d and this site format %d: upgrade the older one; "+
			"the site's records wait here meanwhile", errRefused, max(grant.Format, 1), store.Format)
	case grant.NextKey != "" && wire.CleanPEM(grant.NextKey) != wire.CleanPEM(string(pinned)):
		if _, err = wire.ParsePublicKey(grant.NextKey); err == nil {
			u.log.Warn("the master above is changing its key, and the new one is pinned", "master", u.address)
			err = atomicfile.Write(pinPath, []byte(grant.NextKey), 0o644)
		}
	}
	if grant.Site == "" && identity.Site == "" {
		grant.Site = subject.SiteNamedAfter(u.cfg.ID)
	} else if grant.Site == "" {
		grant.Site = identity.Site
	}
	named, failed := subject.Identify.Call(ctx, local, subject.Naming{Granted: grant.Site, Asked: identity})
	if failed == nil && named.Since == 0 {
		failed = errors.New("this site's master has met another meanwhile, so the syndic asks for a name again")
	}
	return grant, errors.Join(err, failed)
}

// askAbove passes a file request to the first master above that answers.
func (s *Syndic) askAbove(ctx context.Context, request subject.FileRequest) (wire.Raw, error) {
	load, _ := request.Load.Value().(*value.Dict)
	err := errors.New("no master above can be reached")
	for _, u := range s.uppers {
		if !u.reachable.Load() {
			continue
		}
		var answer any
		if answer, err = u.link.Request(ctx, string(request.Command), load); err == nil {
			return wire.Marshal(answer), nil
		}
	}
	return nil, err
}
