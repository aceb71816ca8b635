package states

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/files"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/source"
)

// wantedForCache is File.Wanted, whose error Salt words otherwise for the states that only cache a source.
func wantedForCache(ctx context.Context, from *source.File) (files.Hash, error) {
	if from.Unverifiable() {
		return files.Hash{}, errors.New("Unable to verify upstream hash of source file " + from.String() +
			", please set source_hash or set skip_verify or use_etag to True")
	}
	return from.Wanted(ctx)
}

func fileCached(ctx context.Context, e *Env, a struct {
	named
	source.Options
	source.Signatures
}) (state.Result, error) {
	from, err := source.Choose(ctx, e.Files, e.Saltenv, a.Name, "", a.Options)
	if err != nil {
		return state.Result{}, err
	}
	from.Require(a.Signatures, e)
	wanted, err := wantedForCache(ctx, from)
	if err != nil {
		return state.Result{}, err
	}
	if from.IsLocal() && e.Test {
		return predictCaching(from, nil, wanted), nil
	} else if from.IsLocal() {
		return localCached(ctx, from, wanted)
	}
	cached, err := e.Files.CachePath(a.Name, e.Saltenv)
	if err != nil {
		return state.Result{}, err
	}
	hashType := cmp.Or(wanted.Type, e.Config.HashType)
	before := digestOrNone(cached, hashType)
	if e.Test {
		return predictCaching(from, before, wanted), nil
	}
	result := state.OK("File is cached to %s", cached)
	_, err = from.Path(ctx)
	if mismatch, ok := errors.AsType[*source.MismatchError](err); ok {
		result = state.Fail("File is cached to %s, but the hash (%s) does not match the specified hash (%s)",
			cached, mismatch.Have.Sum, wanted.Sum)
	} else if err != nil {
		return state.Result{}, err
	} else if wanted.Sum != "" {
		result = state.OK("File is already cached to %s with hash %s", cached, wanted.Sum)
	}
	if after := digestOrNone(cached, hashType); after != before {
		result = result.With("hash", value.NewDict("old", before, "new", after))
	}
	return result, nil
}

// predictCaching is the dry run. cached is the digest of the copy in the cache, or None.
func predictCaching(from *source.File, cached any, wanted files.Hash) state.Result {
	switch {
	case cached == nil:
		return state.Would("File will be cached: %s", from)
	case wanted.Sum == "":
		return state.Would("No hash found. File will be cached: %s", from)
	case cached == wanted.Sum:
		return state.Would("File already cached: %s", from)
	}
	return state.Would("Hashes don't match.\nFile will be cached: %s", from)
}

func localCached(ctx context.Context, from *source.File, wanted files.Hash) (state.Result, error) {
	path := filepath.Clean(fsedit.Resolve(fsedit.ExpandUser(strings.TrimPrefix(from.Location, "file://"))))
	if !fsedit.Exists(path) {
		return state.Fail("File %s is not present on the minion", path), nil
	}
	_, err := from.Path(ctx)
	if mismatch, ok := errors.AsType[*source.MismatchError](err); ok {
		return state.Fail("File %s is present on the minion, but the hash (%s) does not match the specified hash (%s)",
			path, mismatch.Have.Sum, wanted.Sum), nil
	}
	if wanted.Sum != "" {
		return state.OK("File %s is present on the minion and has hash %s", path, wanted.Sum), err
	}
	return state.OK("File %s is present on the minion", path), err
}

func fileNotCached(_ context.Context, e *Env, a named) (state.Result, error) {
	if !strings.Contains(a.Name, "://") || strings.HasPrefix(a.Name, "file://") {
		return state.OK("File %s is a local path, no action taken", strings.TrimPrefix(a.Name, "file://")), nil
	}
	switch cached, err := e.Files.CachePath(a.Name, e.Saltenv); {
	case err != nil || !fsedit.IsFile(cached):
		return state.OK("%s is not cached", files.Redact(a.Name)), err
	case e.Test:
		return state.Would("%s would be deleted", cached).With("deleted", true), nil
	default:
		return state.OK("%s was deleted", cached).With("deleted", true), os.Remove(cached)
	}
}
