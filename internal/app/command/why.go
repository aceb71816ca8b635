package command

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/python/shlex"
	"github.com/natron-salt/natron/internal/python/value"
)

func moment(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// recentJobs is how many of a minion's jobs why shows, out of the latest searchedJobs of all.
const (
	recentJobs   = 5
	searchedJobs = 200
)

func runWhy(ctx context.Context, args []string, stdio cli.Stdio) int {
	s := newSession("natron why", "[options] <minion id>", "Tell all that the masters know of one minion. The exit status is 0 if it is connected.", stdio)
	s.AddOutputFlags()
	if status, done := s.Parse(args); done {
		return status
	}
	if s.Flags.NArg() != 1 {
		return s.UsageError("give one minion id")
	}
	id := s.Flags.Arg(0)
	return s.run(ctx, func(ctx context.Context) (int, error) {
		diagnosis, err := subject.Why.Call(ctx, s.conn, id)
		if err != nil {
			return 0, err
		}
		lines := tell(id, diagnosis)
		jobs, err := s.jobsOf(ctx, id)
		if err != nil {
			return 0, err
		}
		if len(jobs) > 0 {
			lines.Set("latest jobs", value.StringList(jobs))
		}
		status := cli.ExitFailure
		if diagnosis.Reachability.Connected && diagnosis.Reachability.Reason == "" {
			status = cli.ExitOK
		}
		if s.Flags.Changed("out") {
			return status, s.printer.Print(value.NewDict(id, lines), "")
		}
		w := tabwriter.NewWriter(s.printer.Out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(w, id)
		for label, text := range lines.All() {
			texts, ok := value.Items(text)
			if !ok {
				texts = []any{text}
			}
			for _, text := range texts {
				fmt.Fprintf(w, "  %s\t%s\n", label, printable(value.Str(text)))
				label = ""
			}
		}
		return status, w.Flush()
	})
}

func tell(id subject.MinionID, diagnosis subject.Diagnosis) *value.Dict {
	lines := value.NewDict("key", "none: it has never signed in, or its key was deleted")
	if diagnosis.Key != subject.KeyAbsent {
		lines.Set("key", strings.TrimSuffix(diagnosis.Key.String()+", "+diagnosis.Fingerprint, ", "))
	}
	for _, line := range [][2]string{{"site", diagnosis.Site}, {"same id", strings.Join(diagnosis.Others, ", ")}, {"syndic of", diagnosis.Syndic}} {
		if line[1] != "" {
			lines.Set(line[0], line[1])
		}
	}
	saltKey := "salt-key"
	if diagnosis.Below {
		saltKey += " --site " + shlex.Quote(diagnosis.Site)
	}
	if diagnosis.Site != "" {
		id = strings.TrimSuffix(id, "@"+diagnosis.Site)
	}
	if len(diagnosis.Unasked) > 0 {
		lines.Set("not asked", value.StringList(diagnosis.Unasked))
	}
	switch diagnosis.Key {
	case subject.KeyPending:
		lines.Set("to do", "compare that with `salt-call key.finger --local` on the host, then run `"+saltKey+" -a "+shlex.Quote(id)+"`")
	case subject.KeyRejected:
		lines.Set("to do", "to let it in, run `"+saltKey+" --include-rejected -a "+shlex.Quote(id)+"` and start the minion again")
	}
	if diagnosis.DeniedKey != "" {
		lines.Set("denied key", diagnosis.DeniedKey+" was offered under this id: a rebuilt host, or an impostor")
	}
	if len(diagnosis.Clone.Addresses) > 0 {
		lines.Set("cloned", diagnosis.Clone.Warning(id))
	}
	if diagnosis.Conflict != "" {
		lines.Set("conflict", diagnosis.Conflict+": delete the key, then accept the right one")
	}
	if lines.Set("connection", diagnosis.Reachability.Reason); diagnosis.Reachability.Connected {
		lines.Set("connection", "connected "+strings.Join(diagnosis.Holders, "; and "))
		if diagnosis.Reachability.Reason != "" {
			lines.Set("trouble", diagnosis.Reachability.Reason)
		}
	} else if seen := diagnosis.LastSeen; !seen.Connected.IsZero() {
		lines.Set("last connected", fmt.Sprintf("to %s from %s, at %s", seen.Master, seen.Address, moment(seen.Connected)))
	}
	if seen := diagnosis.LastSeen; seen.Trouble != subject.NoTrouble {
		lines.Set("first refused", fmt.Sprintf("from %s, at %s", seen.Address, moment(seen.TroubleSince)))
	}
	if diagnosis.Version != "" {
		lines.Set("runs", diagnosis.Version)
	}
	for _, data := range []struct {
		label string
		at    time.Time
	}{{"grains", diagnosis.Grains}, {"pillar", diagnosis.Pillar}, {"mine", diagnosis.Mine}} {
		if lines.Set(data.label, "none stored"); !data.at.IsZero() {
			lines.Set(data.label, "unchanged since "+moment(data.at))
		}
	}
	return lines
}

// jobsOf describes the latest jobs that expected a minion.
func (s *session) jobsOf(ctx context.Context, id subject.MinionID) (lines []string, err error) {
	searched := 0
	for listed, err := range jobclient.Jobs(ctx, s.conn, subject.JobCursor{NewestFirst: true}) {
		if err != nil || searched == searchedJobs {
			return lines, err
		}
		searched++
		job, err := subject.GetJob.Call(ctx, s.conn, listed.JID)
		if err != nil || len(lines) == recentJobs {
			return lines, err
		}
		if job == nil || !slices.Contains(job.Minions, id) {
			continue
		}
		result, err := s.resultOf(ctx, job.JID, id)
		if err != nil {
			return nil, err
		}
		lines = append(lines, fmt.Sprintf("%s %s: %s", job.JID, value.Str(job.Function.Value()), result))
	}
	return lines, err
}

// resultOf says how far a job has got on a minion.
func (s *session) resultOf(ctx context.Context, jid subject.JID, id subject.MinionID) (string, error) {
	for outcome, err := range jobclient.ReturnsSoFar(ctx, s.conn, jid, false) {
		if err != nil || outcome.Minion == id {
			return fmt.Sprintf("returned %d", outcome.Retcode()), err
		}
	}
	states, err := jobclient.Peek(ctx, s.conn, jid, []subject.MinionID{id})
	if len(states) == 0 || states[0].Stage == subject.StageUnknown {
		return "outcome unknown", err
	}
	return string(states[0].Stage), err
}
