package api

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/version"
)

// stats counts what this process has served.
type stats struct {
	started                              time.Time
	current, total, read, written, spent atomic.Int64
	refused, failed                      atomic.Int64
}

// count notes the start of a request, and returns the function that notes its end.
func (s *stats) count(x *exchange) func() {
	start := time.Now()
	s.current.Add(1)
	s.total.Add(1)
	return func() {
		s.current.Add(-1)
		s.read.Add(int64(len(x.raw)))
		s.written.Add(x.written)
		s.spent.Add(int64(time.Since(start)))
		if x.status >= http.StatusInternalServerError {
			s.failed.Add(1)
		} else if x.status >= http.StatusBadRequest {
			s.refused.Add(1)
		}
	}
}

// showStats keeps the names of CherryPy's first section, which dashboards read.
func showStats(x *exchange) error {
	s := &x.stats
	now := time.Now()
	uptime := now.Sub(s.started).Seconds()
	total := float64(s.total.Load())
	read := float64(s.read.Load())
	written := float64(s.written.Load())
	seconds := func(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }
	return x.reply(http.StatusOK, value.NewDict(
		"CherryPy Applications", value.NewDict(
			"Enabled", true, "Server Version", "Natron "+version.Natron, "Start Time", seconds(s.started),
			"Current Time", seconds(now), "Uptime", uptime,
			"Current Requests", int(s.current.Load()), "Total Requests", int(total), "Requests/Second", total/uptime,
			"Total Time", time.Duration(s.spent.Load()).Seconds(),
			"Total Bytes Read", int(read), "Bytes Read/Request", read/total, "Bytes Read/Second", read/uptime,
			"Total Bytes Written", int(written), "Bytes Written/Request", written/total, "Bytes Written/Second",
			written/uptime,
			"Requests", value.NewDict(),
		),
		"Natron", value.NewDict(
			"Open Streams", x.hub.size(), "Stalled Streams Closed", int(x.hub.stalled.Load()),
			"Refused Requests", int(s.refused.Load()), "Failed Requests", int(s.failed.Load()),
		),
	))
}

// accessLog is log_access_file, in the combined log format. A nil one writes nothing.
type accessLog struct {
	mu   sync.Mutex
	path string
	file *os.File
}

func openAccessLog(path string) (*accessLog, error) {
	if path == "" {
		return nil, nil
	}
	l := &accessLog{path: path}
	return l, l.reopen()
}

func (l *accessLog) reopen() error {
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
	if err == nil {
		_ = l.file.Close() // there is none at first
		l.file = file
	}
	return err
}

func (l *accessLog) add(x *exchange, start time.Time) {
	if l == nil {
		return
	}
	line := fmt.Sprintf("%s - %+q [%s] %+.1000q %d %d \"\" %+.300q\n", x.from, cmp.Or(x.admission.Caller.User, "-"),
		start.Format("02/Jan/2006:15:04:05 -0700"),
		x.r.Method+" "+x.shownPath()+" "+x.r.Proto, x.status, x.written, x.r.UserAgent())
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	there, _ := os.Stat(l.path)
	if open, _ := l.file.Stat(); !os.SameFile(there, open) { // it has been rotated
		err = l.reopen()
	}
	if _, failed := l.file.WriteString(line); cmp.Or(err, failed) != nil {
		x.warnings.Warn(x.log, "access log", "cannot write to log_access_file", "error", cmp.Or(err, failed))
	}
}

func (l *accessLog) close() error {
	if l == nil {
		return nil
	}
	return l.file.Close()
}
