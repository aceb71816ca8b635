package runners

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// OfferEstate lets every plug-in of e.Python read the minions' data, their presence and the jobs.
// natron_host/estate.py asks these questions in place of Salt's cache.
func OfferEstate(e *Env) {
	answers := e.Python.Answers
	e.offerRunners(answers, subject.Caller{})
	answers["data.fetch"] = func(ctx context.Context, args pyhost.Values) (any, error) {
		return e.dataByMinion(ctx, args.Text(0), args.At(1))
	}
	answers["data.minions"] = func(ctx context.Context, args pyhost.Values) (any, error) {
		all, err := e.storedData(ctx, args.Text(0), nil)
		ids := value.NewList()
		for _, data := range all {
			ids.Append(data.Minion)
		}
		return ids, err
	}
	answers["data.clear"] = func(ctx context.Context, args pyhost.Values) (any, error) {
		_, err := subject.ClearData.Call(ctx, e.Conn, dataQuery(value.NewList(args.At(0)), args.List(1).Texts()...))
		return true, err
	}
	answers["data.store"] = func(ctx context.Context, args pyhost.Values) (any, error) {
		return nil, e.storeData(ctx, args.Text(0), args.Dict(1))
	}
	answers["data.present"] = func(ctx context.Context, _ pyhost.Values) (any, error) {
		return subject.PresentEverywhere.Call(ctx, e.Conn, rpc.None{})
	}
	answers["config.places"] = func(context.Context, pyhost.Values) (any, error) {
		return value.NewList(e.Config.File, e.Config.ExtensionModules), nil
	}
	e.Python.Offer(answers, pyhost.Returners, pyhost.Natives{Preferred: jobCacheReaders, Call: e.readJobCache})
}

// dataQuery selects kinds of data of some minions, or of all for nil.
func dataQuery(ids any, kinds ...string) subject.DataQuery {
	query := subject.DataQuery{
		Target: subject.TargetOf("*", "glob"),
		Grains: slices.Contains(kinds, "grains"), Pillar: slices.Contains(kinds, "pillar"), Mine: slices.Contains(kinds, "mine"),
	}
	if ids != nil {
		query.Target = subject.TargetOf(ids, "list")
	}
	return query
}

func onlyKind(data subject.MinionData) wire.Raw {
	for _, raw := range []wire.Raw{data.Grains, data.Pillar} {
		if !raw.IsNil() {
			return raw
		}
	}
	return data.Mine
}

// storedData leaves out the minions of which the master holds no data of that kind.
func (e *Env) storedData(ctx context.Context, kind string, ids any) ([]subject.MinionData, error) {
	all, err := subject.DataOf.Call(ctx, e.Conn, dataQuery(ids, kind))
	return slices.DeleteFunc(all, func(data subject.MinionData) bool { return onlyKind(data).IsNil() }), err
}

func (e *Env) dataByMinion(ctx context.Context, kind string, ids any) (*value.Dict, error) {
	all, err := e.storedData(ctx, kind, ids)
	byMinion := value.SizedDict(len(all))
	for _, data := range all {
		byMinion.Set(data.Minion, onlyKind(data).Value())
	}
	return byMinion, err
}

// storeData takes what Salt's library writes to its cache. An empty kind is forgotten.
func (e *Env) storeData(ctx context.Context, id subject.MinionID, kinds *value.Dict) error {
	if kinds.Dict("mine").Len() > 0 {
		return errors.New("only a minion writes its mine: have it run mine.send or mine.delete")
	}
	var empty []string
	for kind, data := range kinds.All() {
		if !value.Truth(data) {
			empty = append(empty, value.Str(kind))
		}
	}
	learnt := subject.MinionData{Minion: id}
	if grains := kinds.Dict("grains"); grains.Len() > 0 {
		learnt.Grains = wire.Marshal(grains)
	}
	if pillar := kinds.Dict("pillar"); pillar.Len() > 0 {
		learnt.Pillar = wire.Marshal(pillar)
	}
	if _, err := subject.ClearData.Call(ctx, e.Conn, dataQuery(value.NewList(id), empty...)); err != nil {
		return err
	}
	_, err := subject.Learn.Call(ctx, e.Conn, learnt)
	return err
}

// jobCacheReaders are the functions of Salt's job cache that the store answers.
func jobCacheReaders() []string {
	return []string{"local_cache.get_jid", "local_cache.get_jids", "local_cache.get_jids_filter", "local_cache.get_load"}
}

func (e *Env) readJobCache(ctx context.Context, name string, args function.Args) (function.Result, error) {
	_, verb, _ := strings.Cut(name, ".")
	if verb == "get_load" {
		load, err := e.loadOf(ctx, value.Str(pyhost.Values(args.Positional).At(0)))
		return function.Result{Value: load}, err
	}
	runner := map[string]string{"get_jid": "list_job", "get_jids": "list_jobs", "get_jids_filter": "list_jobs_filter"}[verb]
	result, err := CallQuietly(ctx, e.Conn, subject.RunnerCall{Function: "jobs." + runner}, args)
	if job, ok := result.Value.(*value.Dict); ok && verb == "get_jid" {
		result.Value = job.Get("Result")
	}
	return result, err
}

// loadOf returns a job as Salt's job cache holds it, or an empty dict.
func (e *Env) loadOf(ctx context.Context, jid subject.JID) (any, error) {
	job, err := subject.GetJob.Call(ctx, e.Conn, jid)
	if job == nil {
		return value.NewDict(), err
	}
	return wire.Marshal(value.NewDict("cmd", "publish", "jid", job.JID, "fun", job.Function, "arg", job.Args,
		"tgt", job.Target.Expression, "tgt_type", cmp.Or(job.Target.Type, "glob"), "ret", job.Returner,
		"user", cmp.Or(job.Caller.User, "root"), "Minions", value.StringList(job.Minions))).Value(), nil
}
