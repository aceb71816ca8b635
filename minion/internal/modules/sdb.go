package modules

import (
	"context"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/sdb"
	"github.com/natron-salt/natron/minion/internal/env"
)

func sdbFunctions() []*env.Func {
	return []*env.Func{
		function.Define("sdb.get", "Return the value behind an sdb:// address, or None.", sdbGet),
		function.Define("sdb.set", "Store a value under an sdb:// address, unless it has one.", sdbSet),
		function.Define("sdb.delete", "Delete the value under an sdb:// address. Neither env nor yaml can.", sdbDelete),
		function.Define("sdb.get_or_set_hash", "As sdb.get, but first store a random value if there is none.", sdbHash),
	}
}

type sdbArgs struct {
	URI any `arg:"uri,required" doc:"sdb://PROFILE/KEY."`
}

func sdbResolver(e *Env) sdb.Resolver {
	return sdb.Resolver{Opts: e.Opts, Pillar: e.Pillar, Python: e.Python, View: e.PythonView}
}

func sdbGet(ctx context.Context, e *Env, a struct {
	sdbArgs
	Strict bool `arg:"strict" doc:"Fail for an address that names no profile, instead of returning the address."`
}) (any, error) {
	return sdbResolver(e).Get(ctx, a.URI, a.Strict)
}

func sdbSet(ctx context.Context, e *Env, a struct {
	sdbArgs
	Value any `arg:"value,required"`
}) (any, error) {
	return sdbResolver(e).Set(ctx, a.URI, a.Value)
}

func sdbDelete(ctx context.Context, e *Env, a sdbArgs) (any, error) {
	return sdbResolver(e).Delete(ctx, a.URI)
}

func sdbHash(ctx context.Context, e *Env, a struct {
	sdbArgs
	Length int    `arg:"length" default:"8"`
	Chars  string `arg:"chars" default:"abcdefghijklmnopqrstuvwxyz0123456789!@#$%^&*(-_=+)"`
}) (any, error) {
	return sdbResolver(e).GetOrSetHash(ctx, a.URI, a.Length, a.Chars)
}
