package monitor

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/VictoriaMetrics/metrics"
)

// series returns the name of a metric's series, given the values of its labels in order.
func (metric *Metric) series(values ...string) string {
	if len(values) == 0 {
		return metric.Name
	}
	pairs := make([]string, len(values))
	for i, v := range values {
		pairs[i] = metric.Labels[i] + `="` + labelEscapes.Replace(strings.ToValidUTF8(v, "\uFFFD")) + `"`
	}
	return metric.Name + "{" + strings.Join(pairs, ",") + "}"
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// Report gives one value of a gauge, with the values of its labels in order.
type Report func(metric *Metric, value float64, labels ...string)

// Read has each scrape call read, which reports what holds at that moment.
func (m *Monitor) Read(read func(Report)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readers = append(m.readers, read)
}

// Counter returns the function that adds 1 to a counter. It starts at 0 for each of the
// values of its label, since Prometheus sees no rise in a series that has only just appeared.
func (m *Monitor) Counter(metric *Metric, values ...string) func(labels ...string) {
	if len(metric.Labels) == 0 {
		m.counted.GetOrCreateCounter(metric.series())
	}
	for _, v := range values {
		m.counted.GetOrCreateCounter(metric.series(v))
	}
	return func(labels ...string) { m.counted.GetOrCreateCounter(metric.series(labels...)).Inc() }
}

// Histogram returns the function that notes one duration. The buckets reach from a file request to a long highstate.
func (m *Monitor) Histogram(metric *Metric) func(took time.Duration, labels ...string) {
	buckets := []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 120, 600, 3600}
	return func(took time.Duration, labels ...string) {
		// The library would leave out a time below zero, which a job's id from a clock that is ahead can give.
		m.counted.GetOrCreatePrometheusHistogramExt(metric.series(labels...), buckets).Update(max(took, 0).Seconds())
	}
}

// gauges runs all readers side by side.
func (m *Monitor) gauges() *metrics.Set {
	m.mu.Lock()
	readers := slices.Clone(m.readers)
	m.mu.Unlock()
	gauges := metrics.NewSet()
	report := func(metric *Metric, value float64, labels ...string) {
		gauges.GetOrCreateGauge(metric.series(labels...), nil).Set(value)
	}
	var all sync.WaitGroup
	for _, read := range readers {
		all.Go(func() { read(report) })
	}
	all.Wait()
	return gauges
}

func (m *Monitor) scrape(w http.ResponseWriter, _ *http.Request) {
	select {
	case m.scrapes <- struct{}{}:
		defer func() { <-m.scrapes }()
	default:
		answer(w, errors.New("too many scrapes are under way: try again later"))
		return
	}
	var text strings.Builder
	m.gauges().WritePrometheus(&text)
	m.counted.WritePrometheus(&text)
	metrics.WriteProcessMetrics(&text)
	metrics.WriteFDMetrics(&text)
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = io.WriteString(w, withHelp(text.String())) // a scraper that has gone needs no answer
}

// withHelp fills in the lines of help, which the library leaves empty.
func withHelp(text string) string {
	var pairs []string
	for _, metric := range All {
		line := "# HELP " + metric.Name
		pairs = append(pairs, line+"\n", line+" "+metric.Help+"\n")
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
