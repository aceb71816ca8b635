package runners

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

func surveyRunners() []runner {
	return []runner{
		function.Define("survey.hash", "Run a function on minions, and pool those whose results are equal.", surveyHash).
			Example("salt-run survey.hash '*' file.get_hash /etc/hosts"),
		function.Define("survey.diff", "As survey.hash, and print how each pool differs from the first.", surveyDiff),
		function.Define("match.compound_matches",
			"Say whether a compound target matches a minion, by the grains and pillar that the master holds.",
			compoundMatches),
	}
}

type surveyArgs struct {
	Target   any    `arg:"tgt,required" doc:"The minions."`
	Function string `arg:"fun,required" doc:"The function."`
	anyArgs
	Sort string `arg:"survey_sort" default:"down" doc:"down puts the largest pool first, and up the smallest."`
	Type string `arg:"tgt_type" default:"compound" doc:"compound or pcre."`
}

type pool struct {
	Minions []string `salt:"pool"`
	Result  string   `salt:"result"`
}

func surveyHash(ctx context.Context, e *Env, a surveyArgs) ([]pool, error) {
	if a.Type != "pcre" {
		a.Type = "compound"
	}
	returns, err := e.returnsOf(ctx, subject.JobRequest{
		Target: subject.TargetOf(a.Target, a.Type), Function: wire.Marshal(a.Function),
		Args: wire.Marshal(function.Args{Positional: a.Args, Keywords: a.Keywords}.Wire()),
	}, timeoutArgs{})
	var pools []pool
	index := map[string]int{}
	for id, returned := range returns.All() {
		if raw, isRaw := returned.(wire.Raw); isRaw {
			returned = raw.Value()
		}
		text := value.Str(returned)
		if _, seen := index[text]; !seen {
			index[text] = len(pools)
			pools = append(pools, pool{Result: text})
		}
		pools[index[text]].Minions = append(pools[index[text]].Minions, value.Str(id))
	}
	slices.SortStableFunc(pools, func(p, q pool) int {
		if a.Sort == "up" {
			return len(p.Minions) - len(q.Minions)
		}
		return len(q.Minions) - len(p.Minions)
	})
	return pools, err
}

func surveyDiff(ctx context.Context, e *Env, a surveyArgs) ([]pool, error) {
	pools, err := surveyHash(ctx, e, a)
	lines := func(text string) (all []string) {
		for _, line := range pytext.SplitLines(text, false) {
			all = append(all, line+"\n")
		}
		return all
	}
	for i, p := range pools {
		fmt.Fprintf(e.Out, "minion pool :\n------------\n%s\npool size :\n----------\n    %d\n",
			value.Repr(value.StringList(p.Minions)), len(p.Minions))
		if i == 0 {
			fmt.Fprintf(e.Out, "pool result :\n------------\n    %s\n\n", p.Result)
			continue
		}
		heading := fmt.Sprintf(`differences from "%s" results :`, pools[0].Minions[0])
		diff, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{ // it writes to memory
			A: lines(pools[0].Result), B: lines(p.Result), FromFile: pools[0].Minions[0], ToFile: p.Minions[0],
		})
		fmt.Fprintf(e.Out, "%s\n%s\n%s\n\n", heading, strings.Repeat("-", len(heading)-1), diff)
	}
	return pools, err
}

// compoundMatches is for minions under peer_run, so it compares pillar exactly: with globs they could spell out
// another's secrets. Like Salt, it tells them no cause of a failure.
func compoundMatches(ctx context.Context, e *Env, a struct {
	Expression string `arg:"expr,required" doc:"The compound target."`
	Minion     string `arg:"minion_id,required" doc:"The minion."`
},
) (any, error) {
	id, site := e.homeOf(a.Minion)
	if site != "" {
		return e.askSite(ctx, site, function.Args{Keywords: value.NewDict("expr", a.Expression, "minion_id", id)})
	}
	a.Minion = id
	stored, err := subject.DataOf.Call(ctx, e.Conn, dataQuery(value.NewList(a.Minion), "grains", "pillar"))
	if err != nil || len(stored) != 1 || stored[0].Minion != a.Minion {
		return value.NewDict("res", false), err
	}
	grains, _ := stored[0].Grains.Value().(*value.Dict)
	pillar, _ := stored[0].Pillar.Value().(*value.Dict)
	options := target.Options{Nodegroups: e.Config.For("nodegroups").Nodegroups}
	matcher, fault := target.Compile(a.Expression, "compound_pillar_exact", options)
	if fault != nil || grains == nil || !matcher.Matches(target.Known(a.Minion, grains, pillar)) {
		return value.NewDict("res", false), nil //nolint:nilerr // a target that cannot be read matches nobody
	}
	return value.NewDict("res", a.Minion), nil
}
