package reactor

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/reactors/internal/host"
)

const maxHistory = 100_000

// Reports returns the reactor.* runners that only read the store, and so also work while no reactors run.
func Reports() *function.Table[*rpc.Conn] {
	return function.NewTable([]*function.Func[*rpc.Conn]{
		function.Define("reactor.history", "Show what the rules did for each event, oldest first.", history).
			Example("salt-run reactor.history errors=True"),
		function.Define("reactor.status", "Show the backlog of each rule and sink on each master.", status),
	})
}

// ServeReports offers those runners.
func ServeReports(conn *rpc.Conn, log hclog.Logger) error {
	return host.ServeRunners(conn, log, Reports(), 16, func(subject.RunnerCall) *rpc.Conn { return conn })
}

// readHistory calls visit with each record whose tag and rule match, oldest first.
func readHistory(ctx context.Context, conn *rpc.Conn, tag, rule string, visit func(record)) error {
	for home, after := conn.Home(), uint64(0); ; {
		page, err := subject.ReadReactions.CallNode(ctx, conn, home, after)
		if len(page.Lists) == 0 {
			return err
		}
		for _, list := range page.Lists {
			var records []record
			if err := rpc.Decode(list, &records); err != nil {
				return err
			}
			for _, r := range records {
				if fnmatch.Match(tag, r.Tag) && namesRule(rule, r.Rule) {
					visit(r)
				}
			}
		}
		after = page.Cursor
	}
}

func namesRule(pattern, name string) bool { return pattern == name || fnmatch.Match(pattern, name) }

func history(ctx context.Context, conn *rpc.Conn, a struct {
	Tag    string `arg:"tag" default:"*" doc:"A glob of the events' tags."`
	Rule   string `arg:"rule,keyword" default:"*" doc:"A rule's name, or a glob of them."`
	Event  string `arg:"event,keyword" doc:"The id of one event."`
	JID    string `arg:"jid,keyword" doc:"The id of a job that a reaction started."`
	Errors bool   `arg:"errors,keyword" doc:"Only what failed or was skipped."`
	Count  int    `arg:"count,keyword" default:"50" doc:"How many of the latest, up to 100000."`
},
) (*value.List, error) {
	if a.Count < 1 || a.Count > maxHistory {
		return nil, function.Invalid("count is %d; use 1 to %d", a.Count, maxHistory)
	}
	var latest []record
	err := readHistory(ctx, conn, a.Tag, a.Rule, func(r record) {
		if a.Event != "" && a.Event != r.Event || a.Errors && len(r.Errors) == 0 && r.Skipped == "" ||
			a.JID != "" && !slices.ContainsFunc(r.Reactions, func(o outcome) bool { return o.JID == a.JID }) {
			return
		}
		latest = append(latest[max(0, len(latest)+1-a.Count):], r)
	})
	if err != nil {
		return nil, err
	}
	if len(latest) == 0 {
		host.Note(ctx, "the store holds no such reaction; `salt-run reactor.status` shows what is still waiting")
	}
	list := value.NewList()
	for _, r := range latest {
		list.Append(r.shown())
	}
	return list, nil
}

func status(ctx context.Context, conn *rpc.Conn, _ function.None) (*value.Dict, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	masters, err := subject.ListMasters.Call(ctx, conn, rpc.None{})
	if err != nil {
		return nil, err
	}
	all := value.NewDict()
	for _, master := range masters.List {
		backlogs, err := subject.Backlogs.CallNode(ctx, conn, master.Boot, rpc.None{})
		consumers := value.NewDict()
		all.Set(master.Name, consumers)
		if err != nil {
			all.Set(master.Name, err.Error())
			function.SetRetcode(ctx, 1)
		}
		for _, b := range backlogs {
			d := value.NewDict("waiting", b.Waiting, "under_way", b.Running)
			if b.Waiting > 0 {
				d.Set("oldest_seconds", int(time.Since(b.Oldest).Seconds()))
			}
			if b.Trouble != "" {
				d.Set("trouble", b.Trouble)
			}
			consumers.Set(b.Consumer, d)
		}
	}
	return all, nil
}
