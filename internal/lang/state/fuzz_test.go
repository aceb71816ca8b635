package state

import (
	"context"
	"testing"

	"github.com/natron-salt/natron/internal/lang/yaml"
)

// oneFile is a tree in which every file has the same text.
type oneFile string

func (oneFile) Envs(context.Context) ([]string, error) { return []string{"base"}, nil }
func (oneFile) List(context.Context, string) ([]string, error) {
	return []string{"a.sls", "b/init.sls"}, nil
}
func (f oneFile) Render(_ context.Context, _, path, _ string) (any, bool, error) {
	data, err := yaml.Load(string(f))
	return data, path == "a.sls" || path == "top.sls", err
}

type noFunctions struct{}

func (noFunctions) Lookup(string) (Function, bool) { return nil, false }

// FuzzPlan reads any YAML as a top file and as an SLS file, and wants errors or a plan with each chunk once.
func FuzzPlan(f *testing.F) {
	f.Add("base: {'*': [a, match: glob], b: [{dev: x}]}\ninclude: [a]")
	f.Add("include: [.a, base: 'a*']\nexclude: [id: z, sls: b]\nextend: {x: {test: [order: last, require_in: [y]]}}\n" +
		"x: {test.nop: [names: [p, q: [a: 1]], use: [test: y], listen: [y]]}\ny: {test: [nop, prereq: [sls: b], onfail_any: [id: 'z*'], order: 1]}\nz: test.nop")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = (&Compiler{Files: oneFile(text)}).Top(t.Context(), TopOptions{Match: func(string, string) (bool, error) { return true, nil }})
		high, err := (&Compiler{Files: oneFile(text)}).Render(t.Context(), Matches{{"base", []string{"a"}}})
		if err != nil {
			return
		}
		plan, err := (&Engine{States: noFunctions{}}).Plan(high)
		if err != nil {
			return
		}
		seen := map[*Chunk]bool{}
		for _, chunk := range plan.Chunks() {
			if seen[chunk] {
				t.Fatalf("%s would run twice", chunk.Tag())
			}
			seen[chunk] = true
		}
	})
}
