package modules

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/minion/internal/env"
)

func mineFunctions() []*env.Func {
	return []*env.Func{
		function.Define("mine.update", "Run mine_functions and send their results to the master.", mineUpdate),
		function.Define("mine.send", "Run one function and put its result in the mine.", func(ctx context.Context, e *Env, a struct {
			Name string `arg:"name,required" doc:"The function, or an alias with mine_function=."`
			env.ExtensionArgs
		}) (any, error) {
			result, err := newMineEntry(a.Name, a.Args, a.Kwargs).run(ctx, e)
			if err != nil {
				return nil, err
			}
			return mineStore(ctx, e, value.NewDict(a.Name, result), false)
		}),
		function.Define("mine.get", "Return what the targeted minions have put in the mine.", mineGet),
		function.Define("mine.delete", "Remove one entry from this minion's mine.", func(ctx context.Context, e *Env, a struct {
			Fun string `arg:"fun,required"`
		}) (any, error) {
			if e.Master == nil {
				return true, editLocalMine(e, func(mine *value.Dict) { mine.Delete(a.Fun) })
			}
			return e.Request(ctx, "_mine_delete", value.NewDict("fun", a.Fun))
		}),
		function.Define("mine.flush", "Empty this minion's mine.", mineFlush),
		function.Define("mine.valid", "Return the mine_functions that this minion can run.", func(ctx context.Context, e *Env, _ none) (any, error) {
			declared, err := declaredMine(ctx, e, nil)
			if err != nil || declared.Len() == 0 {
				return nil, err
			}
			valid := value.NewDict()
			for name, definition := range declared.All() {
				if e.Has(parseMineEntry(name, definition).fun) {
					valid.Set(name, definition)
				}
			}
			return valid, nil
		}),
	}
}

type mineEntry struct {
	fun  string
	args function.Args
	acl  *value.Dict
}

func newMineEntry(name string, args []any, kwargs *value.Dict) mineEntry {
	entry := mineEntry{cmp.Or(kwargs.Text("mine_function"), name), function.Args{Positional: args, Keywords: kwargs.Clone()}, value.NewDict()}
	entry.args.Keywords.Delete("mine_function")
	for _, key := range []string{"allow_tgt", "allow_tgt_type"} {
		if v, _ := entry.args.Keywords.Delete(key); value.Truth(v) {
			entry.acl.Set(key, v)
		}
	}
	return entry
}

// parseMineEntry reads a dict of keywords, or a list of arguments in which dicts hold keywords.
func parseMineEntry(name, definition any) mineEntry {
	kwargs, _ := definition.(*value.Dict)
	kwargs = kwargs.Clone()
	var args []any
	items, _ := value.Items(definition)
	for _, item := range items {
		if d, ok := item.(*value.Dict); ok {
			kwargs.Update(d)
		} else {
			args = append(args, item)
		}
	}
	return newMineEntry(value.Str(name), args, kwargs)
}

func (m mineEntry) run(ctx context.Context, e *Env) (any, error) {
	result, err := e.Invoke(ctx, m.fun, m.args)
	if err != nil || !m.acl.Has("allow_tgt") {
		return result.Value, err
	}
	wrapped := value.NewDict("__data__", result.Value, "__saltmine_acl__", 1)
	wrapped.Update(m.acl)
	return wrapped, nil
}

func declaredMine(ctx context.Context, e *Env, override any) (declared *value.Dict, err error) {
	if !value.Truth(override) {
		override, err = e.Call(ctx, "config.merge", []any{"mine_functions"}, nil)
	}
	return env.Flatten(override), err
}

func mineUpdate(ctx context.Context, e *Env, a struct {
	Clear     bool `arg:"clear" doc:"Drop all other entries."`
	Functions any  `arg:"mine_functions" doc:"Use these in place of the configured ones."`
}) (any, error) {
	declared, err := declaredMine(ctx, e, a.Functions)
	if err != nil || declared.Len() == 0 {
		return nil, err
	}
	data := value.NewDict()
	for name, definition := range declared.All() {
		if result, err := parseMineEntry(name, definition).run(ctx, e); err != nil {
			e.Log.Error(fmt.Sprintf("Function %s in mine.update failed to execute: %v", value.Str(name), err))
		} else {
			data.Set(name, result)
		}
	}
	return mineStore(ctx, e, data, a.Clear)
}

func mineFlush(ctx context.Context, e *Env, _ none) (any, error) {
	if e.Master == nil {
		return true, editLocalMine(e, (*value.Dict).Clear)
	}
	return e.Request(ctx, "_mine_flush", nil)
}

func mineStore(ctx context.Context, e *Env, data *value.Dict, clear bool) (any, error) {
	if clear { // a salt-master fails on a _mine request that asks it to clear
		if _, err := mineFlush(ctx, e, none{}); err != nil {
			return nil, err
		}
	}
	if e.Master == nil {
		return true, editLocalMine(e, func(mine *value.Dict) { mine.Update(data) })
	}
	return e.Request(ctx, "_mine", value.NewDict("data", data, "clear", false))
}

func localMinePath(e *Env) string { return filepath.Join(e.Config.Cachedir, "mine") }

func localMine(e *Env) *value.Dict {
	content, _ := os.ReadFile(localMinePath(e)) // it is a cache, which the next update fills
	mine, _ := wire.UnmarshalDict(content)
	return mine.Clone()
}

func editLocalMine(e *Env, edit func(*value.Dict)) error {
	mine := localMine(e)
	edit(mine)
	return cmp.Or(os.MkdirAll(e.Config.Cachedir, 0o700), atomicfile.Write(localMinePath(e), wire.Marshal(mine), 0o600))
}

func mineGet(ctx context.Context, e *Env, a struct {
	Target  any    `arg:"tgt,required"`
	Fun     any    `arg:"fun,required" doc:"One entry, or a list of them."`
	Type    string `arg:"tgt_type,alias=expr_form" default:"glob"`
	Exclude bool   `arg:"exclude_minion"`
}) (*value.Dict, error) {
	id := e.Opts.Text("id")
	if e.Master != nil {
		answer, err := e.Request(ctx, "_mine_get", value.NewDict("tgt", a.Target, "fun", a.Fun, "tgt_type", a.Type))
		found, ok := answer.(*value.Dict)
		if !ok {
			return nil, cmp.Or(err, fmt.Errorf("the master failed to answer mine.get for %s; see its log", value.Repr(a.Target)))
		} else if a.Exclude {
			found.Delete(id)
		}
		return found, nil
	}
	found := value.NewDict()
	if matched, err := matches(e, matchArgs{Target: a.Target}, a.Type); !matched || a.Exclude {
		return found, err
	}
	names, several := value.Items(a.Fun)
	if !several {
		names = value.StringList(strings.Split(value.Str(a.Fun), ",")).Items
		several = len(names) > 1
	}
	mine := localMine(e)
	for _, name := range names {
		v, ok := mine.Lookup(value.Str(name))
		if wrapped, _ := v.(*value.Dict); wrapped.Has("__saltmine_acl__") {
			v = wrapped.Get("__data__")
		}
		if ok && several {
			found.Set(value.Str(name), value.NewDict(id, v))
		} else if ok {
			found.Set(id, v)
		}
	}
	return found, nil
}
