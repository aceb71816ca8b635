package monitor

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
)
