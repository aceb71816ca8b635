// Package monitor serves a daemon's metrics and health over HTTP, on the
// optional port of metrics_listen. Nothing of it runs in a daemon that has no such port.
//
// The format is Prometheus's. That project's own client would take a seventh of every command's start.
package monitor

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/netutil"

	"github.com/natron-salt/natron/internal/sys/version"
)

// The port takes no login, so what a stranger can hold is bounded.
const (
	maxConnections = 64
	maxScrapes     = 4
	patience       = 10 * time.Second
)

// Monitor is one daemon's port and metrics.
type Monitor struct {
	counted      *metrics.Set // the counters and histograms
	scrapes      chan struct{}
	server       *http.Server
	fault        atomic.Pointer[func() error]
	stopCounting func()

	mu      sync.Mutex
	readers []func(Report)
}

// Start binds address and serves until Close. The daemon is healthy from now on, and not ready before Ready.
func Start(address string, log hclog.Logger) (*Monitor, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	metrics.ExposeMetadata(true)
	m := &Monitor{counted: metrics.NewSet(), scrapes: make(chan struct{}, maxScrapes)}
	m.Unready("starting")
	m.Read(func(report Report) {
		report(BuildInfo, 1, version.Natron, version.Salt)
		report(Ready, Flag((*m.fault.Load())() == nil))
	})
	m.stopCounting = m.countLines(log)
	complaints := log.Named("metrics").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", m.scrape)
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

// Flag is 1 for true.
func Flag(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
