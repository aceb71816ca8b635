package pyhost

import (
	"time"

	"github.com/hashicorp/go-hclog"
)

// What one Python process may add to the log.
const (
	maxLogLine        = 16 << 10
	maxLinesPerMinute = 1000
)

// The levels of Python's logging.
const (
	pythonDebug   = 10
	pythonInfo    = 20
	pythonWarning = 30
	pythonError   = 40
)

func pythonLevel(log hclog.Logger) int {
	switch {
	case log.IsDebug():
		return pythonDebug
	case log.IsInfo():
		return pythonInfo
	}
	return pythonWarning
}

func levelOf(python any) hclog.Level {
	switch level, _ := python.(int); {
	case level >= pythonError:
		return hclog.Error
	case level >= pythonWarning:
		return hclog.Warn
	case level >= pythonInfo:
		return hclog.Info
	}
	return hclog.Debug
}

// logBudget keeps a plug-in that prints in a loop from filling the disk.
type logBudget struct {
	since time.Time
	lines int
}

func (b *logBudget) write(log hclog.Logger, level hclog.Level, text string) {
	if time.Since(b.since) > time.Minute {
		b.since, b.lines = time.Now(), 0
	}
	b.lines++
	switch {
	case b.lines <= maxLinesPerMinute:
		log.Log(level, text[:min(len(text), maxLogLine)])
	case b.lines == maxLinesPerMinute+1:
		log.Warn("a Python process writes too many lines, so the rest of this minute's are left out",
			"limit", maxLinesPerMinute)
	}
}
