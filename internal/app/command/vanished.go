package command

import (
	"context"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/python/pytext"
)

func runRestoreKeys(ctx context.Context, args []string, stdio cli.Stdio) int {
	s := newSession("natron restore-keys", "[options]",
		"Accept keys again that vanished from pki_dir all at once. The master counts such keys as deleted.", stdio)
	list := s.Flags.Bool("list", false, "only show their ids")
	forget := s.Flags.Bool("forget", false, "leave them deleted, and drop their copies")
	if status, done := s.Parse(args); done {
		return status
	}
	if s.Flags.NArg() > 0 || *list && *forget {
		return s.UsageError("give no arguments, and only one of --list and --forget")
	}
	action, outcome := subject.RestoreVanished, "accepted again"
	if *list {
		action, outcome = subject.ListVanished, "would be accepted again"
	} else if *forget {
		action, outcome = subject.ForgetVanished, "left deleted"
	}
	return s.run(ctx, func(ctx context.Context) (int, error) {
		ids, err := subject.VanishedKeys.CallNode(ctx, s.conn, s.conn.Home(), action)
		if err != nil {
			return 0, err
		}
		for _, id := range ids {
			s.say("%s", printable(id))
		}
		s.say("%s %s.", pytext.Count(len(ids), "key"), outcome)
		return cli.ExitOK, nil
	})
}
