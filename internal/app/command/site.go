package command

import (
	"context"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/python/shlex"
	"github.com/natron-salt/natron/internal/python/value"
)

func runSite(ctx context.Context, args []string, stdio cli.Stdio) int {
	s := newSession("natron site", "[options] list | accept ID... | remove ID...",
		"Decide which ids may link a site to this master. A site sees the jobs for the minions that it says it has.", stdio)
	s.AddOutputFlags()
	if status, done := s.Parse(args); done {
		return status
	}
	verb := s.Flags.Arg(0)
	admission := map[string]subject.SyndicState{"accept": subject.SyndicAdmitted, "remove": subject.SyndicRemoved}[verb]
	if lists := verb == "list" && s.Flags.NArg() == 1; !lists && (admission == "" || s.Flags.NArg() < 2) {
		return s.UsageError("give list, accept ID or remove ID, with the id of the site's syndic")
	}
	return s.run(ctx, func(ctx context.Context) (int, error) {
		if admission == "" {
			return cli.ExitOK, s.listSyndics(ctx)
		}
		for _, id := range s.Flags.Args()[1:] {
			if _, err := subject.DecideSyndic.Call(ctx, s.conn, subject.Syndic{ID: id, Admission: admission}); err != nil {
				return 0, err
			}
			s.say("The syndic %s is %s.", id, admission)
			if admission == subject.SyndicAdmitted {
				s.noteMissingKey(ctx, id)
			}
		}
		return cli.ExitOK, nil
	})
}

// noteMissingKey catches a typo. It is no error, since a syndic may be admitted before it first signs in.
func (s *session) noteMissingKey(ctx context.Context, id subject.MinionID) {
	diagnosis, err := subject.Why.Call(ctx, s.conn, id)
	switch quoted := shlex.Quote(id); {
	case err != nil:
	case diagnosis.Key == subject.KeyAbsent || diagnosis.Below:
		s.note("no key with the id %s has asked to sign in yet; if that is a typo, run `natron site remove %s`", id, quoted)
	case diagnosis.Key != subject.KeyAccepted:
		s.note("the key of %s is not accepted, so it cannot link yet: see `natron why %s`", id, quoted)
	}
}

func (s *session) listSyndics(ctx context.Context) error {
	syndics, err := subject.ListSyndics.Call(ctx, s.conn, rpc.None{})
	if err != nil {
		return err
	}
	listing := value.NewDict()
	for _, syndic := range syndics {
		entry := value.NewDict("state", string(syndic.Admission))
		if syndic.Site != "" {
			entry.Set("site", syndic.Site)
		}
		if syndic.Configured {
			entry.Set("by", "bus.sites")
		}
		listing.Set(syndic.ID, entry)
	}
	if len(syndics) == 0 {
		s.note("no syndic is waiting or admitted; `natron site accept ID` admits one")
	}
	return s.printer.Print(listing, "")
}
