package logins

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd/internal/audit"
)

const (
	tokenBytes = 32
	// maxTokens bounds the tokens of one user. Past it the oldest are ended, and no login is refused,
	// since many a script logs in for each call and never logs out.
	maxTokens = 10_000
	// shortID is how much of a token's ID the audit trail shows, and how much of it must be given to revoke it.
	shortID = 12
	// copyTimeout is how long an unknown token may be on its way from another master.
	copyTimeout = 250 * time.Millisecond
)

func idOf(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// byToken says nothing of why a token is bad, since an expired one is soon forgotten.
func (s *Service) byToken(ctx context.Context, given subject.Credentials) subject.Admission {
	id := idOf(given.Token)
	token, known := s.tokens.Get(id)
	// A login waits for one other master only, and the client may have come to a third.
	for start := time.Now(); !known && len(given.Token) == 2*tokenBytes && len(s.Members.Peers()) > 1 &&
		time.Since(start) < copyTimeout && ctx.Err() == nil; {
		time.Sleep(copyTimeout / 25)
		token, known = s.tokens.Get(id)
	}
	if !token.Valid() || s.checkers[token.Login] == nil {
		return denied("the token is unknown, has expired or was revoked: log in again")
	}
	return subject.Admission{Caller: s.callerOf(token, given.From), Token: token}
}

func (s *Service) mayChooseLifetime(token subject.Token) bool {
	var users []string
	byLogin, _ := s.cfg.TokenExpireUserOverride.(*value.Dict)
	return s.cfg.TokenExpireUserOverride == true ||
		function.Convert(byLogin.Get(token.Login), &users) == nil && slices.Contains(users, token.User)
}

func (s *Service) issue(ctx context.Context, token subject.Token, lifetime time.Duration) (subject.Admission, error) {
	if lifetime <= 0 || !s.mayChooseLifetime(token) { // the reply shows the life that was given
		lifetime = s.cfg.TokenExpire
	}
	if !s.cfg.KeepACLInToken {
		token.Grants = nil
	}
	random := make([]byte, tokenBytes)
	_, _ = rand.Read(random) // never fails
	secret := hex.EncodeToString(random)
	token.ID = idOf(secret)
	token.Start = time.Now()
	token.Expire = token.Start.Add(lifetime)
	if err := s.tokens.Put(ctx, token.ID, token); err != nil {
		return subject.Admission{}, err
	}
	caller := s.callerOf(token, token.From)
	audit.Record(ctx, s.conn, s.log, subject.NewAuditEntry(subject.AuditLogin, caller, "token_id", token.ID[:shortID],
		"expire", wire.Stamp(token.Expire)))
	s.State.AwaitCopy(ctx)
	return subject.Admission{
		Caller: caller, Token: token, Secret: secret, Perms: wire.Marshal(s.policy.Perms(caller)),
	}, nil
}

func (s *Service) list(context.Context, rpc.None) (tokens []subject.Token, _ error) {
	for _, token := range s.tokens.All() {
		if token.Valid() {
			tokens = append(tokens, token)
		}
	}
	slices.SortFunc(tokens, func(a, b subject.Token) int { return a.Start.Compare(b.Start) })
	return tokens, nil
}

func (s *Service) revoke(ctx context.Context, revocation subject.Revocation) (ended []subject.Token, err error) {
	if token, _ := s.tokens.Get(revocation.ID); token.Valid() {
		return s.end(ctx, revocation.Caller, []subject.Token{token})
	}
	if revocation.User == "" && len(revocation.ID) < shortID {
		return nil, fmt.Errorf("name a user, or give at least %d characters of a token's id", shortID)
	}
	all, _ := s.list(ctx, rpc.None{})
	return s.end(ctx, revocation.Caller, slices.DeleteFunc(all, func(token subject.Token) bool {
		// Some logins take a name in any case.
		return !strings.HasPrefix(token.ID, revocation.ID) ||
			revocation.User != "" && !strings.EqualFold(token.User, revocation.User)
	}))
}

func (s *Service) end(ctx context.Context, by subject.Caller, tokens []subject.Token) ([]subject.Token, error) {
	if len(tokens) == 0 {
		return nil, nil
	}
	var records []store.Record
	var ids []string
	for _, token := range tokens {
		records = append(records,
			s.tokens.Record(token.ID, subject.Token{ID: token.ID, Expire: token.Expire, Revoked: true}))
		ids = append(ids, token.ID[:shortID])
	}
	if err := s.State.Append(ctx, records...); err != nil {
		return nil, err
	}
	audit.Record(ctx, s.conn, s.log,
		subject.NewAuditEntry(subject.AuditRevoke, by, "owner", tokens[0].User, "token_ids", value.StringList(ids)))
	s.State.AwaitCopy(ctx)
	return tokens, nil
}

// Run forgets expired tokens, and ends those past a user's limit, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	ticker := time.NewTicker(time.Minute)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
				s.warnings.Warn(s.log, "sweep", "cannot remove old tokens", "error", err)
			}
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Service) sweep(ctx context.Context) (err error) {
	for id, token := range s.tokens.All() {
		if time.Now().After(token.Expire) && err == nil {
			err = s.tokens.Forget(ctx, id)
		}
	}
	byUser := map[[2]string][]subject.Token{}
	all, _ := s.list(ctx, rpc.None{})
	for _, token := range all {
		user := [2]string{token.Login, token.User}
		byUser[user] = append(byUser[user], token)
	}
	for user, tokens := range byUser {
		if len(tokens) > maxTokens {
			s.log.Warn(
				"a user has too many tokens, so the oldest are revoked: have its scripts keep a token, or log out",
				"user", user[1], "limit", maxTokens)
			_, failed := s.end(ctx, subject.Caller{}, tokens[:len(tokens)-maxTokens])
			err = errors.Join(err, failed)
		}
	}
	return err
}
