package reactor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

// entry is one item of the reactor option.
type entry struct {
	glob    string
	refs    []ref
	written any
	gate    gate
}

// ref names files: a path or a salt:// URL, which may hold wildcards.
type ref struct {
	path   string
	script bool // it is declared as one
	limits config.ScriptLimits
	gate   gate
}

func parseEntries(option any, limits config.ScriptLimits) (entries []entry, _ error) {
	items, isList := value.Items(option)
	if !isList && value.Truth(option) {
		return nil, errors.New("must be a list, each item a tag with its files, as in: - 'salt/minion/*/start': " +
			"[/srv/reactor/start.sls]")
	}
	for i, item := range items {
		pair, _ := item.(*value.Dict)
		beside := value.NewDict()
		for _, key := range gateKeys {
			if pair.Len() > 1 && pair.Has(key) {
				beside.Set(key, pair.Get(key))
				pair = pair.Clone()
				pair.Delete(key)
			}
		}
		if pair.Len() != 1 {
			return nil, fmt.Errorf("has an item, number %d, that is not one tag with its files, "+
				"so it would never react: check its dashes and indentation", i+1)
		}
		tag, files := pair.At(0)
		e, err := parseEntry(value.Str(tag), files, limits)
		if err != nil {
			return nil, err
		}
		if e.gate, err = parseGate(beside); err != nil {
			return nil, fmt.Errorf("has a bad setting beside %s: %w", e.glob, err)
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func parseEntry(tag string, files any, limits config.ScriptLimits) (entry, error) {
	e := entry{glob: tag, written: files}
	items, isList := value.Items(files)
	if !isList && files != nil {
		items = []any{files}
	}
	for _, item := range items {
		r := ref{limits: limits}
		var err error
		if settings, ok := item.(*value.Dict); ok {
			r, err = parseScript(settings, limits)
		} else if path, _ := item.(string); path != "" {
			r.path = path
		} else {
			err = fmt.Errorf("%s is not a path", value.Repr(item))
		}
		if err != nil {
			return e, fmt.Errorf("has a bad entry under %s: %w", tag, err)
		}
		e.refs = append(e.refs, r)
	}
	return e, nil
}

func parseScript(settings *value.Dict, limits config.ScriptLimits) (ref, error) {
	var a struct {
		Script      string                `arg:"script,required"`
		Timeout     function.Opt[float64] `arg:"timeout"`
		MaxOutput   function.Opt[int]     `arg:"max_output"`
		Concurrency function.Opt[int]     `arg:"concurrency"`
		Retries     function.Opt[int]     `arg:"retries"`
		Backoff     function.Opt[float64] `arg:"backoff"`
		When        any                   `arg:"when"`
		Rate        any                   `arg:"rate"`
	}
	if err := function.Bind("a script", function.Args{Keywords: settings}, &a); err != nil {
		return ref{}, fmt.Errorf(
			"a mapping there takes script, timeout, max_output, concurrency, retries, backoff, when and rate: %w", err)
	}
	seconds := func(given function.Opt[float64], usual time.Duration) time.Duration {
		return time.Duration(min(given.Or(usual.Seconds()), 1e9) * float64(time.Second))
	}
	limits = config.ScriptLimits{
		Timeout: seconds(a.Timeout, limits.Timeout), MaxOutput: a.MaxOutput.Or(limits.MaxOutput),
		Concurrency: a.Concurrency.Or(limits.Concurrency),
		Retries:     a.Retries.Or(limits.Retries), Backoff: seconds(a.Backoff, limits.Backoff),
	}
	if err := checkLimits(limits); err != nil {
		return ref{}, fmt.Errorf("%s %w", a.Script, err)
	}
	own, err := parseGate(settings)
	return ref{a.Script, true, limits, own}, err
}

func checkLimits(l config.ScriptLimits) error {
	if l.Timeout <= 0 || l.MaxOutput < 1 || l.MaxOutput > 64<<20 || l.Concurrency < 1 || l.Concurrency > maxUnderWay ||
		l.Retries < 0 || l.Backoff < 0 {
		return fmt.Errorf("needs a timeout above 0, a max_output of 1 to %d, a concurrency of 1 to %d, "+
			"and no negative retries or backoff", 64<<20, maxUnderWay)
	}
	return nil
}

// definition says what a rule reacts to, and with what.
type definition struct {
	name, glob string
	refs       []ref
	gate       gate
	// alone says that the one ref may be a script, or a glob that finds some.
	alone bool
	// before are the entries that come earlier.
	// As in Salt, a file reacts once to an event that several of its globs match.
	before []entry
}

// definitions makes rules of entries.
// The .sls files of an entry are one rule, since Salt renders and orders them together.
// Anything else is a rule of its own, so that a slow script holds up nothing.
func definitions(entries []entry) (all []definition) {
	uses := map[string]int{}
	add := func(d definition) {
		uses[d.name]++
		if uses[d.name] > 1 {
			d.name = fmt.Sprintf("%s #%d", d.name, uses[d.name])
		}
		all = append(all, d)
	}
	for i, e := range entries {
		group := definition{name: e.glob, glob: e.glob, gate: e.gate, before: entries[:i]}
		for _, r := range e.refs {
			if path, _, _ := strings.Cut(r.path, "?saltenv="); strings.HasSuffix(path, ".sls") && !r.script {
				group.refs = append(group.refs, r)
			} else {
				add(definition{
					name: e.glob + " " + r.path, glob: e.glob, refs: []ref{r}, alone: true, before: entries[:i],
					gate: r.gate.or(e.gate),
				})
			}
		}
		if len(group.refs) > 0 {
			add(group)
		}
	}
	return all
}

// subscription lets several processes share a script's events, unless it is to keep them in order.
func (d *definition) subscription() subject.Subscription {
	isScript := d.alone && (d.refs[0].script || subprocess.Is(d.refs[0].path))
	return subject.Subscription{
		Name: consumerPrefix + d.name, Select: subject.Selector{Events: true, Tags: []string{d.glob}},
		Slow: isScript, Shared: isScript && d.refs[0].limits.Concurrency > 1,
	}
}

// refsFor returns the refs that no earlier entry has for this tag without a condition.
func (d *definition) refsFor(tag string) []ref {
	return slices.DeleteFunc(slices.Clone(d.refs), func(r ref) bool {
		return slices.ContainsFunc(d.before, func(e entry) bool {
			return slices.ContainsFunc(e.refs, func(other ref) bool { return other.path == r.path && other.gate.when == "" }) &&
				e.gate.when == "" && fnmatch.Match(e.glob, tag)
		})
	})
}
