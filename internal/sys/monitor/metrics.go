package monitor

import (
	"fmt"
	"strings"
)

// Kind is a metric's type.
type Kind string

// The kinds.
const (
	Gauge     Kind = "gauge"
	Counter   Kind = "counter"
	Histogram Kind = "histogram"
)

// Metric declares a metric. No label holds a minion's id or a job's, so their number stays small.
type Metric struct {
	Name   string
	Kind   Kind
	Labels []string
	Help   string
}

// Of every daemon.
var (
	BuildInfo = &Metric{"natron_build_info", Gauge, []string{"version", "salt"}, "1, with Natron's version and the release of Salt that it follows."}
	Ready     = &Metric{"natron_ready", Gauge, nil, "1 while /readyz succeeds."}
	Dropped   = &Metric{"natron_dropped_total", Counter, []string{"what"}, "Times that something was given up. The log has the details."}
	Refused   = &Metric{"natron_refused_total", Counter, []string{"what"}, "Times that something was turned away. The log has the details."}
	Logged    = &Metric{"natron_log_lines_total", Counter, []string{"level"}, "Warnings and errors, with the repeats that the log leaves out."}
)

// Of a master.
var (
	MinionsConnected = &Metric{"natron_minions_connected", Gauge, nil, "Minions that hold a connection to this master."}
	MinionsPresent   = &Metric{"natron_minions_present", Gauge, nil, "Minions that hold a connection to any master of this site."}
	Keys             = &Metric{"natron_keys", Gauge, []string{"state"}, "Keys that are accepted, pending or rejected."}
	SignIns          = &Metric{"natron_sign_ins_total", Counter, []string{"outcome"}, "Sign-ins that were judged: accept, pend, reject, denied, full or error."}

	Jobs           = &Metric{"natron_jobs_total", Counter, []string{"outcome"}, "Requests to publish a job: sent, unmatched or error."}
	Returns        = &Metric{"natron_returns_total", Counter, []string{"outcome"}, "Returns by what the minion reports: success or failure."}
	JobSeconds     = &Metric{"natron_job_seconds", Histogram, nil, "From the moment in a job's id until a minion's return is stored."}
	PillarFailures = &Metric{"natron_pillar_failures_total", Counter, nil, "Pillars that were sent with _errors, or not finished."}
	RequestSeconds = &Metric{"natron_request_seconds", Histogram, []string{"request"}, "Work on a request: pillar, return, file, event, mine, sign_in or publish."}

	StoreBytes      = &Metric{"natron_store_bytes", Gauge, []string{"stream"}, "Size of the stored records."}
	StoreRecords    = &Metric{"natron_store_records", Gauge, []string{"stream"}, "Their number."}
	StoreLimit      = &Metric{"natron_store_limit_bytes", Gauge, nil, "bus.max_size."}
	StoreFree       = &Metric{"natron_store_disk_free_bytes", Gauge, nil, "Room on the disk of cachedir."}
	StoreDamaged    = &Metric{"natron_store_damaged", Gauge, nil, "Damaged streams that have been set aside, until their folders are removed."}
	Peers           = &Metric{"natron_peers", Gauge, nil, "Other masters in reach."}
	PeersExpected   = &Metric{"natron_peers_expected", Gauge, nil, "Other masters in bus.peers."}
	PeerLag         = &Metric{"natron_peer_lag_records", Gauge, []string{"peer"}, "Records that this master has yet to copy from another."}
	PeerSkew        = &Metric{"natron_peer_clock_skew_seconds", Gauge, []string{"peer"}, "How far another master's clock is ahead; 0 within 5 s."}
	Highstates      = &Metric{"natron_highstate_minions", Gauge, []string{"site", "state"}, "Minions by their last highstate: ok, failed, drift or never."}
	HighstatesStale = &Metric{"natron_highstate_stale_minions", Gauge, []string{"site"}, "Minions whose last highstate is older than reports.stale_after."}
	SiteUp          = &Metric{"natron_site_up", Gauge, []string{"site"}, "1 while a site below can be reached."}
	SiteMinions     = &Metric{"natron_site_minions_connected", Gauge, []string{"site"}, "Minions that are connected there."}
	SiteBacklog     = &Metric{"natron_site_backlog_records", Gauge, []string{"site"}, "Records that wait there to come up, when it last said."}
	Backlog         = &Metric{"natron_consumer_backlog_records", Gauge, []string{"consumer"}, "Records that a reactor rule or a sink has not finished on this master."}
	BacklogAge      = &Metric{"natron_consumer_backlog_seconds", Gauge, []string{"consumer"}, "Age of the oldest that it has not begun."}
	BacklogTrouble  = &Metric{"natron_consumer_failing", Gauge, []string{"consumer"}, "1 while a sink cannot write."}
)

// All lists the metrics, in the order of the manual.
var All = []*Metric{
	BuildInfo, Ready, Dropped, Refused, Logged, MinionsConnected, MinionsPresent, Keys, SignIns, Jobs, Returns, JobSeconds, PillarFailures, RequestSeconds,
	StoreBytes, StoreRecords, StoreLimit, StoreFree, StoreDamaged, Peers, PeersExpected, PeerLag, PeerSkew,
	Highstates, HighstatesStale, SiteUp, SiteMinions, SiteBacklog, Backlog, BacklogAge, BacklogTrouble,
}

// Markdown returns a table of the metrics.
func Markdown() string {
	var table strings.Builder
	table.WriteString("| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n")
	for _, m := range All {
		fmt.Fprintf(&table, "| `%s` | %s | %s | %s |\n", m.Name, m.Kind, strings.Join(m.Labels, ", "), m.Help)
	}
	return table.String()
}
