package pillar

import (
	"cmp"
	"context"

	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/python/value"
)

// newNodegroups lists the nodegroups that a minion is in.
func newNodegroups(config any, opts Options) (Source, error) {
	args, err := Arguments(config, "pillar_name")
	if err != nil {
		return nil, err
	}
	groups := opts.Opts.Dict("nodegroups")
	matchers := make([]*target.Matcher, groups.Len())
	for i, name := range groups.Keys() {
		if matchers[i], err = target.Compile(name, "nodegroup", target.Options{Nodegroups: groups}); err != nil {
			return nil, err
		}
	}
	return SourceFunc(func(_ context.Context, job *Job) (*value.Dict, error) {
		names := value.NewList()
		for i, matcher := range matchers {
			if name, _ := groups.At(i); matcher.Matches(target.Known(job.ID, job.Grains, job.Pillar)) {
				names.Append(name)
			}
		}
		return value.NewDict(cmp.Or(args.Text("pillar_name"), "nodegroups"), names), nil
	}), nil
}

// newGPG decrypts the pillar so far, in place.
func newGPG(any, Options) (Source, error) {
	return SourceFunc(func(ctx context.Context, job *Job) (*value.Dict, error) {
		_, err := job.Scope.Chain(ctx, "gpg", job.Pillar, render.Source{Name: "the pillar"})
		return nil, err
	}), nil
}

// newExtraMinionData copies what the minion sent under pass_to_ext_pillars.
func newExtraMinionData(config any, _ Options) (Source, error) {
	args, err := Arguments(config, "include")
	include := args.Get("include")
	return SourceFunc(func(_ context.Context, job *Job) (*value.Dict, error) {
		sent, out := job.ExtraMinionData.Copy(), &value.Dict{}
		if include == "*" || include == "<all>" {
			return sent, nil
		}
		for _, path := range texts(include) {
			if v, ok := value.Traverse(sent, path, ""); ok {
				out.Update(nest(path, v))
			}
		}
		return out, nil
	}), err
}
