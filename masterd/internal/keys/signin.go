package keys

import (
	"context"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// maxPending bounds the keys that wait for an operator, since anyone can send one.
const maxPending = 20_000

// signInBudget is the name under which sign-ins are charged to the store: they prove no sender.
const signInBudget = "(sign-ins)"

func (s *Service) signIn(ctx context.Context, in subject.SignInRequest) (subject.SignInVerdict, error) {
	act, err := s.decide(ctx, in)
	if err != nil {
		return subject.SignInVerdict{}, err
	}
	if s.cfg.AuthEvents {
		data := value.NewDict("result", act == subject.ActAccept || act == subject.ActPend, "act", string(act),
			"id", in.Minion, "pub", in.PEM)
		if in.Grains.Truth() && slices.Contains(s.cfg.AuthEventsAutosignGrains, string(act)) {
			data.Set("autosign_grains", in.Grains)
		}
		if e := subject.NewEvent("salt/auth", data); s.Budget.Afford(signInBudget, len(e.Data)) {
			s.Events.Note(e)
		}
	}
	return subject.SignInVerdict{Act: act}, nil
}

func (s *Service) decide(ctx context.Context, in subject.SignInRequest) (subject.SignInAct, error) {
	if !isKeyName(in.Minion) {
		return subject.ActReject, nil
	}
	if s.cfg.MaxMinions > 0 {
		allowed, err := subject.MaySignIn.Call(ctx, s.conn, subject.MinionLimitQuery{
			Minion: in.Minion, Limit: s.cfg.MaxMinions,
		})
		if err != nil || !allowed {
			return subject.ActFull, err
		}
	}
	if _, now := s.filingOf(in.Minion); now.state == subject.KeyAccepted && now.pem == in.PEM {
		return subject.ActAccept, nil // by far the most sign-ins, and they wait for nothing
	}
	act, accepted, err := s.admit(ctx, in)
	if accepted {
		s.State.AwaitCopy(ctx) // its next request may go to another master
	}
	return act, err
}

// admit decides on a sign-in that may change a key, and reports whether it accepted one.
func (s *Service) admit(
	ctx context.Context, in subject.SignInRequest,
) (act subject.SignInAct, accepted bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := in.Minion
	if err := s.settle(ctx, id); err != nil {
		return "", false, err
	}
	key, now := s.filingOf(id)
	b := s.newBatch()
	b.files[id] = now
	pending := s.census.pendingKeys()
	switch {
	case now.state == subject.KeyAccepted && now.pem == in.PEM:
		return subject.ActAccept, false, nil
	case s.cfg.OpenMode:
		act = subject.ActAccept
		b.keys[id] = s.moved(key, subject.KeyAccepted, in.PEM, false, now.state == subject.KeyAccepted)
	case now.state == subject.KeyRejected:
		return subject.ActReject, false, nil
	case slices.ContainsFunc(key.Offers, func(o subject.KeyOffer) bool { return o.PEM == in.PEM }) && key.Conflict():
		return subject.ActPend, false, nil // another master accepted it, so it must not be made to exit
	case now.state != subject.KeyAbsent && now.pem != in.PEM:
		act, b.denied[id] = subject.ActDenied, in.PEM
		s.warnings.Warn(s.log, "denied "+id,
			"a minion offers another key than the one on file, which may be an impostor: "+
				"if the host was rebuilt, delete the old key with salt-key -d", "minion", id,
			"refused", loglimit.RefusedSignIn)
	case now.state == subject.KeyAbsent && pending >= maxPending && !s.cfg.AutoAccept:
		s.warnings.Warn(s.log, "pending", "too many keys are waiting, so new minions are told to retry: "+
			"accept or delete some", "limit", maxPending, "refused", loglimit.RefusedSignIn)
		return subject.ActFull, false, nil
	case s.listed(s.cfg.AutorejectFile, id):
		act = subject.ActReject
		b.keys[id] = s.moved(key, subject.KeyRejected, in.PEM, false, false)
	case s.autosigns(in):
		act = subject.ActAccept
		b.keys[id] = s.moved(key, subject.KeyAccepted, in.PEM, false, false)
	case now.state == subject.KeyPending:
		return subject.ActPend, false, nil
	default:
		act = subject.ActPend
		b.keys[id] = s.moved(key, subject.KeyPending, in.PEM, false, false)
	}
	return act, act == subject.ActAccept, b.commit(ctx)
}
