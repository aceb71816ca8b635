package state

import (
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// verdict is what a node's requisites say.
type verdict struct {
	skip    *Result  // the result of a state that must not run
	watched []*Chunk // the watched states that changed
	muted   bool     // the changes of its requisites are all marked skip_req
}

// tally counts how the targets of one kind of requisite ended.
type tally struct{ failed, met, unmet bool }

// findings is how the targets of one requisite ended.
type findings struct {
	tally
	failures                []string
	watched                 []*Chunk
	mutedChange, loudChange bool
}

// examine waits for the targets of a requisite.
func (r *run) examine(need *requisite) (f findings) {
	base := need.kind.base()
	for _, target := range need.targets {
		o := r.wait(target)
		if o.Status == Failed && base != onFail {
			f.failures = append(f.failures, target.SLS+"."+target.ID)
		}
		if o.Changed() && (base == watch || base == onChanges || base == prereq) {
			isMuted := value.Truth(o.Extra.Get("skip_req"))
			f.mutedChange, f.loudChange = f.mutedChange || isMuted, f.loudChange || !isMuted
		}
		switch {
		case base == onFail:
			f.count(o.Status != Succeeded)
		case o.Status == Failed:
			f.failed = true
		case base == onChanges:
			f.count(o.Changed())
		case base == prereq:
			f.count(o.Status == Pending)
		case base == watch && o.Changed():
			f.met = true
			f.watched = append(f.watched, target.Chunk)
		default:
			f.met = f.met || !o.skipped
		}
	}
	return f
}

func (t *tally) count(met bool) { t.met, t.unmet = t.met || met, t.unmet || !met }

func (r *run) judge(n *node) (v verdict) {
	if len(n.needs) == 0 {
		return v
	}
	tallies := map[kind]tally{}
	var failures []string
	var watched [][]*Chunk
	var mutedChange, loudChange bool
	for _, need := range n.needs {
		f, t := r.progress[need].findings(), tallies[need.kind]
		tallies[need.kind] = tally{t.failed || f.failed, t.met || f.met, t.unmet || f.unmet}
		failures = append(failures, f.failures...)
		mutedChange, loudChange = mutedChange || f.mutedChange, loudChange || f.loudChange
		if f.watched != nil {
			watched = append(watched, f.watched)
		}
	}
	if len(watched) == 1 {
		v.watched = watched[0]
	} else {
		v.watched = distinct(slices.Concat(watched...))
	}
	v.muted = mutedChange && !loudChange
	var failed, nothingFailed bool
	for k, t := range tallies {
		failed = failed || t.failed && (!t.met || k == k.base())
		nothingFailed = nothingFailed || k.base() == onFail && t.unmet && (!t.met || k == onFailAll)
	}
	changed := tallies[onChanges].met || tallies[onChangesAny].met
	skip := func(result Result) verdict { return verdict{skip: &result} }
	switch pre := tallies[prereq]; {
	case failed:
		return skip(Fail("One or more requisite failed: %s", strings.Join(distinct(failures), ", ")))
	case v.muted && (changed || pre.met):
		return skip(OK("State was not run because requisites were skipped by another state"))
	case pre.unmet && !pre.met:
		return skip(OK("No changes detected"))
	case nothingFailed && (!changed || v.watched == nil):
		return skip(OK("State was not run because onfail req did not change"))
	case !changed && (tallies[onChanges].unmet || tallies[onChangesAny].unmet):
		return skip(OK("State was not run because none of the onchanges reqs changed"))
	}
	return v
}
