// Package monitor serves a daemon's metrics and health over HTTP, on the
// optional port of metrics_listen. It is the only package that imports the
// Prometheus client, and nothing of it runs in a daemon that has no such port.
package monitor

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/natron-salt/natron/internal/sys/version"
)

// The port takes no login, so what a stranger can hold is bounded.
const (
	maxConnections = 64
	maxScrapes     = 4
	patience       = 10 * time.Second
)

// Monitor is one daemon's port and registry.
type Monitor struct {
	registry     *prometheus.Registry
	server       *http.Server
	fault        atomic.Pointer[func() error]
	stopCounting func()
}

// Start binds address and serves until Close. The daemon is healthy from now on, and not ready before Ready.
func Start(address string, log hclog.Logger) (*Monitor, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	m := &Monitor{registry: prometheus.NewRegistry()}
	m.Unready("starting")
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.Read(func(report Report) {
		report(BuildInfo, 1, version.Natron, version.Salt)
		report(Ready, Flag((*m.fault.Load())() == nil))
	})
	m.stopCounting = m.countLines(log)
	complaints := log.Named("metrics").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{
		ErrorLog: complaints, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes,
	}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { answer(w, nil) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { answer(w, (*m.fault.Load())()) })
	m.server = &http.Server{Handler: mux, ErrorLog: complaints, ReadTimeout: patience, WriteTimeout: patience, IdleTimeout: patience, MaxHeaderBytes: 16 << 10}
	go func() {
		if err := m.server.Serve(netutil.LimitListener(listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the port of the metrics has closed", "error", err)
		}
	}()
	return m, nil
}

func answer(w http.ResponseWriter, fault error) {
	if fault != nil {
		http.Error(w, fault.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, "ok")
}

// Ready has fault decide what /readyz says.
func (m *Monitor) Ready(fault func() error) { m.fault.Store(&fault) }

// Unready makes /readyz fail with a reason.
func (m *Monitor) Unready(why string) { m.Ready(func() error { return errors.New(why) }) }

// Close closes the port.
func (m *Monitor) Close() {
	_ = m.server.Close()
	m.stopCounting()
}

// Report gives one value of a metric, with the values of its labels in order.
type Report func(metric *Metric, value float64, labels ...string)

// Read has each scrape call read, which reports what holds at that moment.
func (m *Monitor) Read(read func(Report)) { m.registry.MustRegister(reader(read)) }

// reader describes nothing beforehand, which the registry allows.
type reader func(Report)

func (reader) Describe(chan<- *prometheus.Desc) {}

func (read reader) Collect(out chan<- prometheus.Metric) {
	read(func(metric *Metric, value float64, labels ...string) {
		desc, kind := prometheus.NewDesc(metric.Name, metric.Help, metric.Labels, nil), prometheus.GaugeValue
		if metric.Kind == Counter {
			kind = prometheus.CounterValue
		}
		sample, err := prometheus.NewConstMetric(desc, kind, value, labels...)
		if err != nil {
			sample = prometheus.NewInvalidMetric(desc, err)
		}
		out <- sample
	})
}

// Counter returns the function that adds 1 to a counter. It starts at 0 for each of the
// values of its label, since Prometheus sees no rise in a series that has only just appeared.
func (m *Monitor) Counter(metric *Metric, values ...string) func(labels ...string) {
	counters := prometheus.NewCounterVec(prometheus.CounterOpts{Name: metric.Name, Help: metric.Help}, metric.Labels)
	m.registry.MustRegister(counters)
	if len(metric.Labels) == 0 {
		counters.WithLabelValues()
	}
	for _, v := range values {
		counters.WithLabelValues(v)
	}
	return func(labels ...string) { counters.WithLabelValues(labels...).Inc() }
}

// Histogram returns the function that notes one duration. The buckets reach from a file request to a long highstate.
func (m *Monitor) Histogram(metric *Metric) func(took time.Duration, labels ...string) {
	buckets := []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 120, 600, 3600}
	histograms := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: metric.Name, Help: metric.Help, Buckets: buckets}, metric.Labels)
	m.registry.MustRegister(histograms)
	return func(took time.Duration, labels ...string) {
		histograms.WithLabelValues(labels...).Observe(took.Seconds())
	}
}

// Flag is 1 for true.
func Flag(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
