package command

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/natron-salt/natron/internal/app/daemon"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

func runAPI(ctx context.Context, args []string, stdio cli.Stdio) int {
	const description = "Serve Salt's HTTP API, on the settings of rest_cherrypy, for the master on this host."
	return server{"salt-api", description, config.LoadMaster, ownOfAPI, daemon.RunAPI}.run(ctx, args, stdio)
}

func ownOfAPI(c *cli.Command, cfg *config.Master) *config.Common {
	// The configuration is the master's, and the pid file and the log are not.
	own := cfg.Common
	own.Role, own.Ignored = "api", slices.DeleteFunc(slices.Clone(own.Ignored), func(name string) bool { return !strings.HasPrefix(name, "rest_") })
	if !c.Flags.Changed("pid-file") {
		own.Pidfile = cfg.APIPidfile
	}
	if !c.Flags.Changed("log-file") {
		own.LogFile = cfg.APILogfile
	}
	return &own
}

// shownID is how much of a token's id is listed.
const shownID = 12

func runTokens(ctx context.Context, args []string, stdio cli.Stdio) int {
	s := newSession("natron tokens", "[options]", "List the tokens that logins have been given, or revoke them on every master.", stdio)
	var revocation subject.Revocation
	s.Flags.StringVar(&revocation.ID, "revoke", "", "revoke the token with this `id`")
	s.Flags.StringVar(&revocation.User, "revoke-user", "", "revoke all tokens of this `user`")
	s.AddOutputFlags()
	if status, done := s.Parse(args); done {
		return status
	}
	if s.Flags.NArg() > 0 {
		return s.UsageError("unexpected argument '%s'", s.Flags.Arg(0))
	}
	return s.run(ctx, func(ctx context.Context) (int, error) {
		if !s.Flags.Changed("revoke") && !s.Flags.Changed("revoke-user") {
			tokens, err := subject.ListTokens.Call(ctx, s.conn, rpc.None{})
			if err != nil {
				return 0, err
			}
			return cli.ExitOK, s.printTokens(tokens)
		}
		revocation.Caller = caller()
		ended, err := subject.Revoke.Call(ctx, s.conn, revocation)
		if err != nil {
			return 0, err
		}
		if len(ended) == 0 {
			s.note("no such token is in use; `natron tokens` lists them")
			return cli.ExitFailure, nil
		}
		s.note("revoked %s", pytext.Count(len(ended), "token"))
		return cli.ExitOK, s.printTokens(ended)
	})
}

func (s *session) printTokens(tokens []subject.Token) error {
	if s.Flags.Changed("out") {
		list := value.NewList()
		for _, t := range tokens {
			list.Append(value.NewDict("id", t.ID[:shownID], "user", t.User, "login", t.Login, "from", t.From, "start", moment(t.Start), "expire", moment(t.Expire)))
		}
		return s.printer.Print(list, "")
	}
	w := tabwriter.NewWriter(s.printer.Out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "ID\tUSER\tLOGIN\tFROM\tSINCE\tUNTIL")
	for _, t := range tokens {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", t.ID[:shownID], t.User, t.Login, t.From, moment(t.Start), moment(t.Expire))
	}
	return w.Flush()
}
