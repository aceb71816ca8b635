package command

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

func runStatus(ctx context.Context, args []string, stdio cli.Stdio) int {
	s := newSession("natron status", "[options]", "Show the masters, their lag and the minions each holds. The exit status is 1 if anything needs attention.", stdio)
	s.AddOutputFlags()
	if status, done := s.Parse(args); done {
		return status
	}
	if s.Flags.NArg() > 0 {
		return s.UsageError("unexpected argument '%s'", s.Flags.Arg(0))
	}
	return s.run(ctx, func(ctx context.Context) (int, error) {
		cluster, err := subject.Status.Call(ctx, s.conn, rpc.None{})
		if err != nil {
			return 0, err
		}
		masters := value.NewList()
		for _, m := range cluster.Masters {
			masters.Append(value.NewDict("name", m.Name, "version", m.Version, "started", moment(m.Started), "minions", m.Minions, "behind", int(m.Behind)))
			if m.Fault != "" {
				cluster.Warnings = append(cluster.Warnings, m.Name+" cannot serve: "+m.Fault)
			}
		}
		processes, err := subject.ListProcesses.Call(ctx, s.conn, rpc.None{})
		if err != nil {
			return 0, err
		}
		cluster.Warnings = append(cluster.Warnings, processes.Warnings...)
		parts := value.NewList()
		for _, p := range processes.List {
			parts.Append(value.NewDict("part", string(p.Part), "name", p.Name, "version", p.Version,
				"started", moment(p.Started), "master", p.Master))
		}
		sites := value.NewList()
		for _, site := range cluster.Sites {
			sites.Append(value.NewDict("name", site.Name, "parent", cmp.Or(site.Parent, cluster.Site), "stock", site.Stock,
				"trouble", site.Trouble, "minions", site.Minions, "connected", site.Connected, "backlog", int(site.Backlog)))
		}
		engines, err := listEngines(ctx, s.conn)
		if err != nil {
			cluster.Warnings = append(cluster.Warnings, "the engines cannot be listed: "+err.Error())
		}
		cluster.Warnings = append(cluster.Warnings, engines.warnings()...)
		status := min(len(cluster.Warnings), cli.ExitFailure)
		if s.Flags.Changed("out") {
			return status, s.printer.Print(value.NewDict(
				"site", cluster.Site, "masters", masters, "sites", sites, "accepted", cluster.Accepted, "connected", cluster.Present, "warnings", value.StringList(cluster.Warnings),
				"parts", parts, "engines", engines.value(),
			), "")
		}
		w := tabwriter.NewWriter(s.printer.Out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(w, "MASTER\tVERSION\tUP SINCE\tMINIONS\tRECORDS BEHIND")
		for i, m := range cluster.Masters {
			if i == 0 {
				m.Name += " (this one)"
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%d\n", m.Name, cmp.Or(m.Version, "?"), moment(m.Started), m.Minions, m.Behind)
		}
		drawParts(w, processes.List)
		fmt.Fprintf(w, "\n%d of %s connected.\n", cluster.Present, pytext.Count(cluster.Accepted, "accepted minion"))
		drawSites(w, cluster)
		engines.draw(w)
		for _, warning := range cluster.Warnings {
			fmt.Fprintf(w, "Warning: %s.\n", warning)
		}
		return status, w.Flush()
	})
}

func drawParts(w io.Writer, processes []subject.Process) {
	if len(processes) > 0 {
		fmt.Fprintln(w, "\nPART\tNAME\tVERSION\tUP SINCE\tCONNECTED TO")
	}
	for _, p := range processes {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", p.Part, p.Name, p.Version, moment(p.Started), p.Master)
	}
}

// drawSites prints the tree of the sites below.
func drawSites(w io.Writer, cluster subject.ClusterStatus) {
	if len(cluster.Sites) == 0 {
		return
	}
	fmt.Fprintf(w, "\nSITE\tLINK\tCONNECTED\tBACKLOG\n%s\t\t%d of %d\t\n", cluster.Site, cluster.Present, cluster.Accepted)
	depths := map[string]int{}
	for _, site := range cluster.Sites {
		depths[site.Name] = depths[site.Parent] + 1
		link, connected, backlog := "up", fmt.Sprintf("%d of %d", site.Connected, site.Minions), fmt.Sprint(site.Backlog)
		if site.Stock {
			link, connected, backlog = "up, on Salt's protocol", fmt.Sprintf("? of %d seen", site.Minions), "?"
		}
		if site.Awaited {
			link = "awaited"
		} else if site.Trouble != "" {
			link, backlog = strings.TrimPrefix(site.Trouble, "site "+site.Name+" "), "?"
		}
		fmt.Fprintf(w, "%s+- %s\t%s\t%s\t%s\n", strings.Repeat("   ", depths[site.Name]-1), site.Name, link, connected, backlog)
	}
}
