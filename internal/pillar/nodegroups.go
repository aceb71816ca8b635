package pillar

import (
	"cmp"
	"context"

	"github.com/natron-salt/natron/internal/target"
	"github.com/natron-salt/natron/internal/value"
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
