// Package sdb looks up addresses of the form sdb://PROFILE/KEY, as Salt's small databases do.
//
// A profile is a top-level option or pillar key that names a driver: env, yaml, or one in Python.
// No error of the built-in drivers holds a value that was looked up.
package sdb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math/big"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	scheme        = "sdb://"
	maxHashLength = 1 << 20
)

// Resolver finds profiles in the options, and then in the pillar.
type Resolver struct {
	Opts   *value.Dict
	Pillar func() *value.Dict // nil where there is no pillar
	// KeepEnvironment has Set return what it would store, and leave this process's environment alone.
	KeepEnvironment bool
	// Python runs the other drivers, which see View. Either may be nil.
	Python *pyhost.Host
	View   func() pyhost.View
}

// IsAddress reports whether v is text that begins with sdb://.
func IsAddress(v any) bool {
	text, _ := v.(string)
	return strings.HasPrefix(text, scheme)
}

// address is one key of one profile.
type address struct {
	profileName, key string
	profile          *value.Dict
}

// parse finds an address's profile. Its errors are those of Salt's sdb.get with strict=True.
func (r Resolver) parse(uri any) (address, error) {
	if !IsAddress(uri) {
		return address{}, function.Invalid(`SDB uri must start with "sdb://"`)
	}
	name, key, _ := strings.Cut(strings.TrimPrefix(uri.(string), scheme), "/")
	if key == "" {
		return address{}, function.Invalid("SDB uri must have a profile name as a first part of the uri before the /")
	}
	profile := r.Opts.Dict(name)
	if profile.Len() == 0 && r.Pillar != nil {
		profile = r.Pillar().Dict(name)
	}
	if !profile.Has("driver") {
		return address{profileName: name}, function.Invalid(`SDB profile "%s" wasnt found in the minion configuration`, name)
	}
	return address{name, key, profile}, nil
}

// Get is sdb.get. A key that has no value gives None. Unless strict is set, what names no profile is returned as it is.
func (r Resolver) Get(ctx context.Context, uri any, strict bool) (any, error) {
	_, problem := r.parse(uri)
	if problem != nil && strict {
		return nil, problem
	}
	if problem != nil {
		return uri, nil //nolint:nilerr // Salt's answer
	}
	return r.Lookup(ctx, uri)
}

// Lookup is for config.get: it returns the value behind an address, None if its key has none, and anything else as it
// is. An address that names no profile is an error, so that it cannot end up as a password.
func (r Resolver) Lookup(ctx context.Context, v any) (any, error) {
	found, err := r.require(ctx, v)
	if _, isUnset := errors.AsType[unsetError](err); isUnset {
		return nil, nil
	}
	return found, err
}

// require is Lookup, for which a key without a value is an error too.
func (r Resolver) require(ctx context.Context, v any) (any, error) {
	if !IsAddress(v) {
		return v, nil
	}
	a, err := r.parse(v)
	switch {
	case err != nil && a.profileName == "":
		return nil, fmt.Errorf("%s names no key; write sdb://PROFILE/KEY", v)
	case err != nil:
		return nil, fmt.Errorf("%s names no profile; add one to the configuration, such as '%s: {driver: env}'",
			v, a.profileName)
	}
	found, err := r.read(ctx, a)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v, err)
	}
	return found, nil
}

// Resolve is for options and rosters: it returns a copy of v with the value in place of every address, however deep.
// An address without a value is an error, and None in the copy.
func (r Resolver) Resolve(ctx context.Context, v any) (any, error) {
	var firstErr error
	var walk func(v any, depth int) any
	walk = func(v any, depth int) any {
		if depth > value.MaxDepth {
			return v
		}
		switch v := v.(type) {
		case *value.Dict:
			resolved := v.Clone()
			for key, item := range v.All() {
				resolved.Set(key, walk(item, depth+1))
			}
			return resolved
		case *value.List:
			resolved := value.NewList()
			for _, item := range v.Items {
				resolved.Append(walk(item, depth+1))
			}
			return resolved
		}
		found, err := r.require(ctx, v)
		if firstErr == nil {
			firstErr = err
		}
		return found
	}
	resolved := walk(v, 0)
	return resolved, firstErr
}

// Set is sdb.set. It returns what the key now holds, or False for what names no profile.
func (r Resolver) Set(ctx context.Context, uri, v any) (any, error) {
	a, err := r.parse(uri)
	if err != nil {
		return false, nil //nolint:nilerr // Salt's answer
	}
	switch isPython, err := r.inPython(a); {
	case err != nil:
		return nil, fmt.Errorf("%s cannot be set: %w", uri, err)
	case isPython:
		return r.callDriver(ctx, a, "set", v)
	case a.driver() != "env":
		return nil, fmt.Errorf("%s cannot be set: the %s driver stores no values", uri, a.driver())
	}
	return r.setVariable(a.key, v)
}

// Delete is sdb.delete. It returns False for what names no profile. Neither built-in driver can delete.
func (r Resolver) Delete(ctx context.Context, uri any) (any, error) {
	a, err := r.parse(uri)
	if err != nil {
		return false, nil //nolint:nilerr // Salt's answer
	}
	switch isPython, err := r.inPython(a); {
	case err != nil:
		return false, fmt.Errorf("%s cannot be deleted: %w", uri, err)
	case isPython:
		return r.callDriver(ctx, a, "delete")
	}
	return false, fmt.Errorf("%s cannot be deleted: the %s driver does not delete keys", uri, a.driver())
}

// GetOrSetHash is sdb.get_or_set_hash: a key without a value is first set to random characters.
func (r Resolver) GetOrSetHash(ctx context.Context, uri any, length int, chars string) (any, error) {
	if !IsAddress(uri) {
		return false, nil
	}
	if found, err := r.Lookup(ctx, uri); found != nil || err != nil {
		return found, err
	}
	alphabet := []rune(chars)
	if len(alphabet) == 0 || length < 0 || length > maxHashLength {
		return nil, function.Invalid("chars must not be empty, and length must be from 0 to %d", maxHashLength)
	}
	secret := make([]rune, length)
	for i := range secret {
		n, err := rand.Int(rand.Reader, big.NewInt(int64(len(alphabet))))
		if err != nil {
			return nil, err
		}
		secret[i] = alphabet[n.Int64()]
	}
	stored, err := r.Set(ctx, uri, string(secret))
	if _, isText := stored.(string); isText || err != nil {
		return stored, err
	}
	return string(secret), nil // a driver in Python may answer True
}
