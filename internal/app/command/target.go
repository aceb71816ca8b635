package command

import (
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pytext"
)

type targetFlag struct{ long, short, kind, usage string }

// targetFlags are those of salt. salt-cp has the first five.
var targetFlags = []targetFlag{
	{"pcre", "E", "pcre", "the target is a regular expression for ids"},
	{"list", "L", "list", "the target is a list of ids, with commas or spaces"},
	{"grain", "G", "grain", "the target is a grain and a glob, as in os:Deb*"},
	{"grain-pcre", "P", "grain_pcre", "the target is a grain and a regular expression"},
	{"nodegroup", "N", "nodegroup", "the target is a nodegroup"},
	{"compound", "C", "compound", "the target joins others, as in 'web* and G@os:Debian'"},
	{"pillar", "I", "pillar", "the target is a pillar key and a glob"},
	{"pillar-pcre", "J", "pillar_pcre", "the target is a pillar key and a regular expression"},
	{"ipcidr", "S", "ipcidr", "the target is an address or a network"},
	{"range", "R", "range", "not available"},
}

// addTargetFlags returns the function that reads a job's target once the flags are parsed.
func (s *session) addTargetFlags(flags []targetFlag) func(text string) (subject.Target, error) {
	read := s.addTargetKinds(flags)
	delimiter := s.Flags.String("delimiter", ":", "`text` between the keys of a grain or pillar target")
	s.OptionDuration("timeout", "t", "timeout", "`time` to wait before asking silent minions whether they are running the job")
	return func(text string) (subject.Target, error) {
		t, err := read(text)
		t.Delimiter = *delimiter
		return t, err
	}
}

// addTargetKinds is addTargetFlags with only the flags for the kinds of target.
func (s *session) addTargetKinds(flags []targetFlag) func(text string) (subject.Target, error) {
	for _, f := range flags {
		s.Flags.BoolP(f.long, f.short, false, f.usage)
	}
	return func(text string) (subject.Target, error) {
		t := subject.Target{Expression: wire.Marshal(text), Type: "glob"}
		var given []string
		for _, f := range flags {
			if s.Flags.Changed(f.long) {
				t.Type, given = f.kind, append(given, "--"+f.long)
			}
		}
		if len(given) > 1 {
			return t, fmt.Errorf("The options %s are mutually exclusive. Please only choose one of them", strings.Join(given, "/"))
		}
		if t.Type == "list" {
			ids := strings.Fields(text)
			if strings.Contains(text, ",") {
				ids = strings.Split(strings.ReplaceAll(text, " ", ""), ",")
			}
			t.Expression = wire.Marshal(ids)
		}
		return t, nil
	}
}

const (
	exitNoMatch = 2
	noMatchText = "No minions matched the target. No command was sent, no jid was assigned."
)

// explain says what a target left out.
func (s *session) explain(r subject.Resolution) {
	if away := r.Unjudged - r.Unheard; away > 0 {
		s.note("%s could not be judged, and did not match: no data is stored for them, and they are not connected", pytext.Count(away, "accepted key"))
	}
	if len(r.UnknownSites) > 0 {
		s.note("there is no site %s; `natron status` shows the sites", some(r.UnknownSites))
	}
	if len(r.Doubles) > 0 {
		s.note("more than one site has a minion with the id %s; each is shown, and can be targeted alone, as ID@SITE", some(r.Doubles))
	}
	if r.Unheard > 0 {
		s.note("%s did not send the data that the target needs; any that match it will run the job", pytext.Count(r.Unheard, "connected minion"))
	}
}
