package subject

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/natron-salt/natron/internal/busapi/store"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/fnmatch"
)

// Scope says what a reader gets of the events. It is stored. The zero value is everything.
type Scope struct {
	// Withhold leaves out the arguments and results of jobs and runners, and the data of beacons.
	Withhold bool `msgpack:"withhold,omitempty"`
	// Tags are globs. None selects all.
	Tags []string `msgpack:"tags,omitempty"`
}

const (
	maxScopeTags = 64
	maxScopeGlob = 256
)

// Check returns why a scope cannot be used, or nil.
func (s Scope) Check() error {
	if len(s.Tags) > maxScopeTags {
		return fmt.Errorf("there are %d globs of tags, over the limit of %d: use wider ones", len(s.Tags), maxScopeTags)
	}
	for _, glob := range s.Tags {
		switch {
		case glob == "" || len(glob) > maxScopeGlob || strings.ContainsFunc(glob, unicode.IsControl):
			return fmt.Errorf("%.80q is no glob of tags: use 1 to %d printable characters, as in 'salt/job/*/done'",
				glob, maxScopeGlob)
		case strings.LastIndex(glob, "[") > strings.LastIndex(glob, "]"):
			return fmt.Errorf("the glob %q has a [ with no ]: close it, or write [[] for the character", glob)
		case strings.HasPrefix(glob, "ev.") || strings.HasSuffix(glob, ".>"):
			return fmt.Errorf("%q is a subject, and would match no tag: write a glob, as in 'salt/job/*'", glob)
		}
	}
	return nil
}

// ID is the same for scopes that are written alike, and "" for the one that has everything.
func (s Scope) ID() string {
	if !s.Withhold && len(s.Tags) == 0 {
		return ""
	}
	return Digest(append(slices.Sorted(slices.Values(s.Tags)), fmt.Sprint(s.Withhold))...)[:16]
}

// ScopedStream starts the name of a stream that holds a part of the events.
const ScopedStream = store.EventsName + "_"

// Stream returns the name of the stream that the scope's readers know as EVENTS.
func (s Scope) Stream() string {
	if id := s.ID(); id != "" {
		return ScopedStream + id
	}
	return store.EventsName
}

// LivePrefix returns what stands before the subject of an event as it is published for the scope's readers.
func (s Scope) LivePrefix() string {
	if id := s.ID(); id != "" {
		return "scope." + id + "."
	}
	return ""
}

// MatchesAny reports whether one of some globs matches a tag, or there are none.
func MatchesAny(globs []string, tag string) bool {
	return len(globs) == 0 || slices.ContainsFunc(globs, func(glob string) bool { return fnmatch.Match(glob, tag) })
}

// Show returns an event as the scope's readers get it, and whether they do.
func (s Scope) Show(e Event) (Event, bool) {
	if s.Withhold {
		e = withhold(e)
	}
	return e, MatchesAny(s.Tags, e.Tag)
}

// outline is all that is left of a job's event: who ran which function where, and how it ended.
// What is not listed is left out, so that a field which Salt adds later cannot leak.
var outline = strings.Fields(`jid id fun user tgt tgt_type minions missing cmd schedule type out
	retcode success result succeeded drift failed silent interrupted _stamp`)

// quoting are the fields of Natron's own events that can quote an argument, a result or a rendered file.
var quoting = strings.Fields("arg args kwarg kwargs fun_args pillar request return changes comment error stderr")

// borrowed are the fields that event.send adds to its data: the arguments of its job, and what with_pillar and the
// like ask for.
var borrowed = strings.Fields("__pub_arg pillar environ opts")

func withhold(e Event) Event {
	fields, err := wire.Split(e.Data)
	if err != nil { // a map with other keys than text
		fields = wire.Entries(e.Data)
	}
	tag := bareTag(e.Tag)
	kept := fields
	switch {
	case ofJob(tag, fields):
		e.Tag = withoutStateName(e.Tag, tag, fields)
		kept = slices.DeleteFunc(slices.Clone(fields), func(f wire.Field) bool {
			return !slices.Contains(outline, f.Key) || f.Key == "result" && f.Value.IsMap()
		})
		e.Withheld = true
	case strings.HasPrefix(tag, "salt/beacon/"): // it may quote a log, a command line or a mistyped password
		kept = slices.DeleteFunc(slices.Clone(fields), func(f wire.Field) bool {
			return f.Key != "id" && f.Key != "_stamp"
		})
	case tag == "natron/sink/refused":
		kept = fields.Without("reason")
	case strings.HasPrefix(tag, "natron/"):
		kept = fields.Without(quoting...)
	case strings.HasPrefix(tag, "salt/netapi/hook"), strings.HasPrefix(tag, "salt/engines/hook"):
		kept = fields.Without("headers") // they hold the caller's token
	default:
		kept = fields.Without(borrowed...)
		sent := wire.Entries(fields.Get("data"))
		if own := sent.Without(borrowed...); len(own) < len(sent) {
			kept.Set("data", own.Marshal())
			e.Withheld = true
		}
	}
	if e.Withheld || len(kept) < len(fields) {
		e.Data, e.Withheld = kept.Marshal(), true
	}
	return e
}

// bareTag returns a tag without the syndic/SITE of each level that it has come through.
func bareTag(tag string) string {
	for strings.HasPrefix(tag, "syndic/") {
		parts := strings.SplitN(tag, "/", 3)
		if len(parts) < 3 {
			break
		}
		tag = parts[2]
	}
	return tag
}

// ofJob reports whether an event tells of a job, a runner or a state. Some have a tag that does not show it,
// such as those of the schedule and of a failed state.
func ofJob(tag string, data wire.Fields) bool {
	for _, start := range []string{"salt/job/", "salt/run/", "salt/wheel/", stateResult, "_salt_error"} {
		if strings.HasPrefix(tag, start) {
			return true
		}
	}
	if strings.HasPrefix(tag, "natron/") {
		return false
	}
	return data.Has("fun") && (data.Has("return") || data.Has("fun_args") || data.Has("arg")) ||
		data.Has("result") && (data.Has("retcode") || data.Has("changes"))
}

const stateResult = "salt/state_result/"

// withoutStateName cuts the tag of a state with fire_event: True. That ends in the state's name, such as a command.
func withoutStateName(tag, bare string, data wire.Fields) string {
	if !strings.HasPrefix(bare, stateResult) {
		return tag
	}
	if sent := data.Get("data"); sent.IsMap() {
		data = wire.Entries(sent)
	}
	name := wire.Entries(data.Get("ret")).Text("name")
	if name == "" { // it may be anything behind the job and the minion
		parts := strings.SplitN(bare, "/", 5)
		name = parts[len(parts)-1]
	}
	if start, found := strings.CutSuffix(tag, "/"+name); found {
		return start + "/_"
	}
	return tag
}
