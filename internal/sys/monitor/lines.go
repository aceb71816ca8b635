package monitor

import (
	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// lineCounter counts what the log is told, whatever its level lets through.
// So no part can drop something and report it in only one of the two places.
type lineCounter struct{ logged, dropped, refused func(...string) }

func (m *Monitor) countLines(log hclog.Logger) (stop func()) {
	counter := &lineCounter{m.Counter(Logged, "warning", "error"), m.Counter(Dropped, texts(loglimit.AllDropped)...), m.Counter(Refused, texts(loglimit.AllRefused)...)}
	source, ok := log.(hclog.InterceptLogger)
	if !ok {
		return func() {}
	}
	source.RegisterSink(counter)
	return func() { source.DeregisterSink(counter) }
}

func texts[T ~string](all []T) (texts []string) {
	for _, v := range all {
		texts = append(texts, string(v))
	}
	return texts
}

func (c *lineCounter) Accept(_ string, level hclog.Level, _ string, args ...any) {
	switch level {
	case hclog.Warn, hclog.NoLevel: // the latter is a warning that was held back
		c.logged("warning")
	case hclog.Error:
		c.logged("error")
	}
	for _, arg := range args {
		switch what := arg.(type) {
		case loglimit.Dropped:
			c.dropped(string(what))
		case loglimit.Refused:
			c.refused(string(what))
		}
	}
}
