package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

const lookupAdvice = "The minions may not have all finished running and any remaining minions will return upon completion. " +
	"To look up the return data for this job later, run the following command:\n\nsalt-run jobs.lookup_jid "

// outcomes waits for a job, and says once who is still running it.
func (s *session) outcomes(ctx context.Context, published subject.Published) iter.Seq2[jobclient.Outcome, error] {
	told := false
	tellOnce := func(ids []subject.MinionID) {
		if !told {
			s.note("the job was delivered, and is still running on %s", some(ids))
		}
		told = true
	}
	timeouts := jobclient.Timeouts{Timeout: s.cfg.Timeout, Gather: s.cfg.GatherJobTimeout, Running: tellOnce}
	return jobclient.Outcomes(ctx, s.conn, published, timeouts)
}

// some names the first few ids.
func some(ids []subject.MinionID) string {
	const shown = 10
	if len(ids) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(ids[:shown], ", "), len(ids)-shown)
	}
	return strings.Join(ids, ", ")
}

// interrupted explains a wait that ended before the job did.
func (s *session) interrupted(jid subject.JID, err error) (int, error) {
	if errors.Is(err, context.Canceled) {
		fmt.Fprintf(s.Err, "\nThis job's jid is: %s\nExiting gracefully on Ctrl-c\n%s%[1]s\n", jid, lookupAdvice)
		return cli.ExitFailure, nil
	}
	return 0, fmt.Errorf("%w; the job goes on, and any master can show it with `salt-run jobs.lookup_jid %s`", err, jid)
}

// tally counts how a job went.
type tally struct {
	returned       int
	silent, failed []subject.MinionID
}

func (t *tally) add(outcome jobclient.Outcome) {
	if outcome.Return == nil {
		t.silent = append(t.silent, outcome.Minion)
		return
	}
	if t.returned++; outcome.Retcode() != 0 {
		t.failed = append(t.failed, outcome.Minion)
	}
}

func (x *execution) announce(jid subject.JID) {
	if line := "Executing job with jid " + jid; x.verbose {
		x.say("%s\n%s\n", line, strings.Repeat("-", len(line)))
	} else if x.cfg.ShowJID {
		x.say("jid: %s", jid)
	}
}

// report prints a job's returns as they come.
func (x *execution) report(ctx context.Context, published subject.Published, outcomes iter.Seq2[jobclient.Outcome, error]) (int, error) {
	if !x.static && !x.doc {
		x.announce(published.JID)
	}
	var t tally
	all, hinted := value.NewDict(), map[string]bool{}
	for outcome, err := range outcomes {
		if err != nil {
			return x.interrupted(published.JID, err)
		}
		switch t.add(outcome); {
		case x.progress:
			fmt.Fprintf(x.Err, "\r%d/%d returned ", t.returned, max(t.returned, len(published.Resolution.Matched)))
		case outcome.Return != nil && (x.static || x.doc):
			all.Set(outcome.Minion, outcome.Return.Get("return").Value())
		case outcome.Return != nil:
			err = x.printer.Print(wire.Marshal(value.NewDict(outcome.Minion, outcome.Return.Get("return"))), outcome.Return.Text("out"))
		case !x.static && !x.doc && (x.cfg.ShowTimeout || x.verbose):
			err = x.printer.Print(value.NewDict(outcome.Minion, "Minion did not return. [No response]\n"+lookupAdvice+published.JID), "no_return")
		}
		if err == nil && len(outcome.Clone.Addresses) > 0 {
			err = x.reportClone(outcome, all)
		}
		if err != nil {
			return 0, err
		}
		if outcome.Return == nil {
			x.note("%s: %s", outcome.Minion, outcome.Reason)
		} else if !hinted[outcome.Site] && lacksFiles(outcome) {
			hinted[outcome.Site] = true
			x.suggestUpstream(ctx, outcome)
		}
	}
	var err error
	switch {
	case x.progress:
		fmt.Fprintln(x.Err)
		x.summarize(t)
	case x.doc:
		err = x.printDocs(all)
	case x.static:
		err = x.printer.Print(all, "")
	case x.cfg.CLISummary && x.printer.Name == "":
		x.summarize(t)
	}
	if published.Syndics {
		x.note("waited %s (syndic_wait) to hear of the minions below a salt-syndic; "+
			"`salt-run jobs.lookup_jid %s` also shows later returns", published.Linger, published.JID)
	}
	switch {
	case len(t.silent)+len(t.failed) > 0:
		fmt.Fprintln(x.Err, "ERROR: Minions returned with non-zero exit code")
		return cli.ExitFailure, err
	case t.returned == 0:
		fmt.Fprintln(x.Err, "ERROR: No return received")
		return exitNoMatch, err
	}
	return cli.ExitOK, err
}

// reportClone shows the returns of an id's other hosts: into all, where the output is one document.
func (x *execution) reportClone(outcome jobclient.Outcome, all *value.Dict) error {
	for i, ret := range outcome.Others {
		name := jobclient.HostName(outcome.Minion, i)
		if x.static || x.doc || x.progress {
			all.Set(name, ret.Get("return").Value())
		} else if err := x.printer.Print(wire.Marshal(value.NewDict(name, ret.Get("return"))), ret.Text("out")); err != nil {
			return err
		}
	}
	x.note("%s", outcome.Clone.Warning(outcome.Minion))
	if n := outcome.SilentHosts(); n > 0 {
		x.note("%s: %d of its hosts did not return", outcome.Minion, n)
	}
	return nil
}

// lacksFiles reports whether a minion of a site below has failed for want of a state file.
func lacksFiles(outcome jobclient.Outcome) bool {
	result := outcome.Return.Get("return")
	return outcome.Site != "" && outcome.Retcode() != 0 &&
		(bytes.Contains(result, []byte("No matching sls found")) || bytes.Contains(result, []byte("No Top file or master_tops")))
}

// suggestUpstream says how a site gets this master's files, unless it is known to have them already.
func (x *execution) suggestUpstream(ctx context.Context, outcome jobclient.Outcome) {
	if diagnosis, err := subject.Why.Call(ctx, x.conn, outcome.Minion); err != nil || !diagnosis.Upstream {
		x.note("the site %s serves its own files; `fileserver_backend: [roots, upstream]` on its master adds those of the level above", outcome.Site)
	}
}

func (x *execution) summarize(t tally) {
	rule := strings.Repeat("-", 43)
	x.say("\n\n%s\nSummary\n%[1]s", rule)
	x.say("# of minions targeted: %d\n# of minions returned: %d", t.returned+len(t.silent), t.returned)
	x.say("# of minions that did not return: %d\n# of minions with errors: %d", len(t.silent), len(t.failed))
	if x.verbose && len(t.silent) > 0 {
		x.say("Minions not responding: %s", strings.Join(t.silent, " "))
	}
	if x.verbose && len(t.failed) > 0 {
		x.say("Minions with failures: %s", strings.Join(t.failed, " "))
	}
	x.say("%s", rule)
}

// printDocs prints each function's help once, whichever minion gave it.
func (x *execution) printDocs(all *value.Dict) error {
	docs := map[string]string{}
	for _, result := range all.All() {
		texts, _ := result.(*value.Dict)
		for name, text := range texts.All() {
			if docs[value.Str(name)] == "" && value.Truth(text) {
				docs[value.Str(name)] = value.Str(text)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(docs)) {
		if x.printer.Name == "" {
			x.say("%s:\n%s\n", name, docs[name])
		} else if err := x.printer.Print(value.NewDict(name, docs[name]), ""); err != nil {
			return err
		}
	}
	return nil
}
