package command

import (
	"context"
	"fmt"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/python/pytext"
)

func runRotate(ctx context.Context, args []string, stdio cli.Stdio) int {
	s := newSession("natron rotate-key", "[options]",
		"Change the key pair of all masters, and the bus key. Run it to start or to see the progress.\n"+
			"When all minions have the new key, run it with --retire.", stdio)
	retire := s.Flags.Bool("retire", false, "drop the old key, if no minion still needs it")
	force := s.Flags.Bool("force", false, "go on although minions would be stranded, or masters are out of reach")
	look := s.Flags.Bool("status", false, "only show the progress")
	if status, done := s.Parse(args); done {
		return status
	}
	if s.Flags.NArg() > 0 || *look && *retire {
		return s.UsageError("give no arguments, and only one of --status and --retire")
	}
	return s.run(ctx, func(ctx context.Context) (int, error) {
		r, err := subject.RotateKey.CallNode(ctx, s.conn, s.conn.Home(), subject.RotationStep{Start: !*retire && !*look, Retire: *retire, Force: *force})
		if err != nil {
			return 0, err
		}
		if r.New == "" {
			s.say("No change of key is under way. The master's key is %s.", r.Old)
			return cli.ExitOK, nil
		}
		s.say("Old key: %s\nNew key: %s", r.Old, r.New)
		for shown := -1; r.Active && r.Working > 0 && !*retire && !*look; time.Sleep(250 * time.Millisecond) {
			if shown != r.Moved {
				shown = r.Moved
				fmt.Fprintf(s.Err, "%d of %d moved; the masters go on after Ctrl-C\n", r.Moved, r.Moved+len(r.Waiting))
			}
			if r, err = subject.RotateKey.CallNode(ctx, s.conn, s.conn.Home(), subject.RotationStep{}); err != nil {
				return 0, err
			}
		}
		return s.reportRotation(r, *retire), nil
	})
}

func (s *session) reportRotation(r subject.Rotation, retiring bool) int {
	s.say("On the new key: %s.", pytext.Count(r.Moved, "minion"))
	if len(r.Waiting) > 0 && r.Active {
		s.say("Still on the old key, and stranded if it is retired now:")
	} else if len(r.Waiting) > 0 {
		s.say("Stranded until their minion_master.pub is deleted:")
	}
	for _, w := range r.Waiting {
		s.say("  %s: %s", w.Minion, w.Reason)
	}
	switch {
	case !r.Active:
		s.say("The old key is retired, and the bus key is new: a master that is added from now on needs a copy of natron-bus.key.")
	case len(r.Waiting) == 0:
		s.say("Finish with `natron rotate-key --retire`.")
	default:
		s.say("Each is moved when it connects. Then finish with `natron rotate-key --retire`; --force strands those that are left.")
		if retiring {
			return cli.ExitFailure
		}
	}
	return cli.ExitOK
}
