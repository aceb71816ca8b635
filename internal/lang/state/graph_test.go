package state

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/lang/function"
)

func applyTree(t testing.TB, e *Engine, files tree) (Report, error) {
	high, err := (&Compiler{Files: files}).Render(t.Context(), Matches{{"base", []string{"*"}}})
	if err != nil {
		t.Fatal(err)
	}
	plan, err := e.Plan(high)
	if err != nil {
		return nil, err
	}
	return e.Run(t.Context(), plan), nil
}

// watching is an engine whose states have mod_watch.
func watching() *Engine {
	return testEngine(function.Define("t.mod_watch", "", func(_ context.Context, s *Step, _ testArgs) (Result, error) {
		var ids []string
		for _, c := range s.Watched {
			ids = append(ids, c.ID)
		}
		return OK("watched %s", ids), nil
	}))
}

// Dependants of one SLS or glob share a requisite. That must give what naming each of its states does.
func TestARequisiteOnManyStatesEqualsOneOnEach(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	const files, each = 4, 3
	for range 400 {
		whole, single := tree{}, tree{}
		place := random.Perm(files)
		for i := range files * each {
			file := i / each
			text := fmt.Sprintf("s%d-%d:\n  t.%s:\n  - order: %d\n", file, i%each,
				[]string{"ok", "ok", "change", "change", "fail"}[random.IntN(5)], 1+random.IntN(20))
			path := fmt.Sprintf("base:f%d.sls", place[file])
			whole[path] += text
			single[path] += text
			for _, k := range random.Perm(len(kinds))[:min(file, random.IntN(4))] {
				whole[path] += fmt.Sprintf("  - %s:\n", kinds[k])
				single[path] += fmt.Sprintf("  - %s:\n", kinds[k])
				for range 1 + random.IntN(2) {
					earlier := random.IntN(file)
					forms := []string{fmt.Sprintf("    - sls: f%d\n", place[earlier]), fmt.Sprintf("    - t: s%d-*\n", earlier)}
					whole[path] += forms[random.IntN(2)]
					for j := range each {
						single[path] += fmt.Sprintf("    - t: s%d-%d\n", earlier, j)
					}
				}
			}
		}
		describe := func(files tree) string {
			report, err := applyTree(t, watching(), files)
			text := fmt.Appendln(nil, err != nil)
			for _, o := range report {
				text = fmt.Appendln(text, o.Chunk.ID, o.Status, o.Comment)
			}
			return string(text)
		}
		if got, want := describe(whole), describe(single); got != want {
			t.Fatalf("%v gives\n%s\nwant\n%s", whole, got, want)
		}
	}
}

func TestAStateIsFoundByTheNameThatAnExtensionGaveIt(t *testing.T) {
	report, err := applyTree(t, testEngine(), tree{
		"base:a.sls": "a: {t.ok: [name: old]}\nb: {t.ok: [name: other]}",
		"base:b.sls": "extend: {old: {t: [name: new]}, new: {t: [fail]}}\nc: {t.ok: [require_in: [new, {t: other}]]}",
	})
	if got := summary(report); err != nil || got != "c=True a=False b=True" {
		t.Errorf("got %s, %v", got, err)
	}
}

// BenchmarkRequisites applies two files, in which each state of the second depends on the first.
func BenchmarkRequisites(b *testing.B) {
	for _, requisite := range []string{
		"require: [sls: a]", "watch: [t: a*]", "listen: [sls: a]", "require: [t: /a/#/*]", "require_in: [t: /a/#/name]", "watch_in: [a0]",
	} {
		for _, states := range []int{1000, 10_000} {
			var first, second strings.Builder
			for i := range states / 2 {
				fmt.Fprintf(&first, "a%d: {t.ok: [name: /a/%[1]d/name]}\n", i)
				fmt.Fprintf(&second, "b%d: {t.ok: [%s]}\n", i, strings.ReplaceAll(requisite, "#", fmt.Sprint(i)))
			}
			b.Run(fmt.Sprint(requisite, "/", states), func(b *testing.B) {
				for b.Loop() {
					report, err := applyTree(b, watching(), tree{"base:a.sls": first.String(), "base:b.sls": second.String()})
					if len(report) != states || !report.Succeeded() {
						b.Fatal(len(report), err)
					}
				}
			})
		}
	}
}
