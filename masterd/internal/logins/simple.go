package logins

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

// same compares secrets in a time that tells nothing of them, not even their length.
func same(a, b string) bool {
	x := sha256.Sum256([]byte(a))
	y := sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}

func verdict(right bool) (identity, error) {
	if !right {
		return identity{}, errWrong
	}
	return identity{}, nil
}

// take removes a setting, and returns it as text.
func take(settings *value.Dict, name, unset string) string {
	if v, _ := settings.Delete(name); v != nil {
		return value.Str(v)
	}
	return unset
}

func (s *Service) newSharedSecret(*value.Dict) (checker, error) {
	if s.cfg.SharedSecret == "" {
		return nil, s.cfg.Errorf("external_auth", "names sharedsecret, but the option sharedsecret is not set")
	}
	return func(_ context.Context, a attempt) (identity, error) {
		return verdict(same(a.password, s.cfg.SharedSecret))
	}, nil
}

func (s *Service) newAuto(*value.Dict) (checker, error) {
	s.log.Warn("external_auth names auto, which takes any password for any name: use it for tests only")
	return func(context.Context, attempt) (identity, error) { return identity{}, nil }, nil
}

// maxRESTReply bounds the answer of the rest service, whose grants go into each of the user's jobs.
const maxRESTReply = 64 << 10

func (s *Service) newREST(settings *value.Dict) (checker, error) {
	address := take(settings, "url", "")
	if u, err := url.Parse(address); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, s.cfg.Errorf("external_auth:rest", "needs ^url, with the http or https address of the service")
	}
	// A redirect could lead to a page that answers 200 to anyone.
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return func(ctx context.Context, a attempt) (who identity, err error) {
		form := url.Values{"username": {a.user}, "password": {a.password}}
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader(form.Encode()))
		if err != nil {
			return who, err
		}
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		reply, err := client.Do(request)
		if failed, ok := errors.AsType[*url.Error](err); ok { // the address may hold a secret
			return who, fmt.Errorf("cannot reach the service of ^url: %w", failed.Err)
		} else if err != nil {
			return who, err
		}
		defer reply.Body.Close()
		switch status := reply.StatusCode; {
		case status >= 500:
			return who, fmt.Errorf("the service of ^url answers %s", reply.Status)
		case status != http.StatusOK:
			return who, errWrong
		}
		body, err := io.ReadAll(io.LimitReader(reply.Body, maxRESTReply+1))
		if err != nil {
			return who, fmt.Errorf("the answer of the service of ^url broke off: %w", err)
		}
		answer, err := pyjson.Loads(string(body))
		if err != nil || len(body) > maxRESTReply {
			return who, fmt.Errorf("the service of ^url answers 200, but not with JSON of at most %d bytes, such as []",
				maxRESTReply)
		}
		if grants, ok := answer.(*value.List); ok && grants.Len() > 0 {
			who.grants = wire.Marshal(grants)
			if err := s.policy.CheckSupplied(who.grants); err != nil {
				return identity{}, fmt.Errorf("the service of ^url admits %s, but %w", a.user, err)
			}
		}
		return who, nil
	}, nil
}
