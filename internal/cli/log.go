package cli

import (
	"cmp"
	"fmt"
	"io"
	"log/syslog"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
)

// AddLogFlags adds -l, --log-file and --log-file-level.
func (c *Command) AddLogFlags() {
	c.OptionFlag("log-level", "l", "log_level", "console log `level`: "+levelNames)
	c.OptionFlag("log-file", "", "log_file", "log `file`")
	c.OptionFlag("log-file-level", "", "log_level_logfile", "`level` of the log file")
}

const levelNames = "all, garbage, trace, debug, profile, info, warning, error, critical or quiet"

func parseLevel(name string) (hclog.Level, bool) {
	switch strings.ToLower(name) {
	case "all", "garbage", "trace":
		return hclog.Trace, true
	case "debug":
		return hclog.Debug, true
	case "profile", "info":
		return hclog.Info, true
	case "warn", "warning":
		return hclog.Warn, true
	case "error", "critical":
		return hclog.Error, true
	case "quiet":
		return hclog.Off, true
	}
	return hclog.NoLevel, false
}

// LogOptions are the options that SetLogOptions takes.
var LogOptions = []string{"log_level", "log_level_logfile", "log_format", "log_fmt_console", "log_fmt_logfile", "log_datefmt", "log_datefmt_logfile"}

// logs is a command's log, with the two places that it goes to.
type logs struct {
	hclog.InterceptLogger
	console, file sink
}

// sink is one place of the log. hclog calls one at a time.
type sink struct {
	style atomic.Pointer[style]
	write func(hclog.Level, string)
}

func (s *sink) Accept(name string, level hclog.Level, msg string, fields ...any) {
	if style := s.style.Load(); level >= style.level {
		s.write(level, style.line(name, level, msg, fields))
	}
}

// Logger returns a log to standard error and to log_file, and a function that
// closes it. The file is opened at its first line, and again once it has been
// rotated away. The configuration's warnings are logged at once.
func (c *Command) Logger(cfg *config.Common) (hclog.Logger, func(), error) {
	log := hclog.NewInterceptLogger(&hclog.LoggerOptions{
		Output: io.Discard, Exclude: func(hclog.Level, string, ...any) bool { return true }, // the sinks do the writing
	})
	c.log.InterceptLogger = log
	if err := c.SetLogOptions(cfg); err != nil {
		return nil, nil, err
	}
	file := &logFile{path: cfg.LogFile, complaints: c.Err}
	c.log.console.write, c.log.file.write = func(_ hclog.Level, line string) { fmt.Fprintln(c.Err, line) }, file.write
	if log.RegisterSink(&c.log.console); cfg.LogFile != "" {
		log.RegisterSink(&c.log.file)
	}
	for _, warning := range cfg.Warnings {
		log.Warn(warning)
	}
	return log, file.close, nil
}

// SetLogOptions gives the log that Logger returned its levels and formats.
func (c *Command) SetLogOptions(cfg *config.Common) error {
	console, ok := parseLevel(cfg.LogLevel)
	if !ok {
		return cfg.Errorf("log_level", "is '%s'; use %s", cfg.LogLevel, levelNames)
	}
	stored, ok := parseLevel(cmp.Or(cfg.LogLevelLogfile, cfg.LogLevel))
	if !ok {
		return cfg.Errorf("log_level_logfile", "is '%s'; use %s", cfg.LogLevelLogfile, levelNames)
	}
	c.log.console.style.Store(&style{console, cfg.LogFormat == "json", cfg.LogFmtConsole, cfg.LogDatefmt})
	c.log.file.style.Store(&style{stored, cfg.LogFormat == "json", cfg.LogFmtLogfile, cfg.LogDatefmtLogfile})
	c.log.SetLevel(min(console, stored))
	return nil
}

// logFile is a file or a syslog address. A line that cannot be written is
// dropped; the first such fault is reported on the console.
type logFile struct {
	path       string
	complaints io.Writer

	mu         sync.Mutex
	file       *os.File
	syslog     *syslog.Writer
	complained bool
}

func (l *logFile) write(level hclog.Level, line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	if strings.Contains(l.path, "://") {
		err = l.toSyslog(level, line)
	} else {
		err = l.toFile(line)
	}
	if err != nil && !l.complained {
		l.complained = true
		fmt.Fprintf(l.complaints, "[WARNING ] cannot write the log: %v; set log_file to a place that this user may write\n", err)
	}
}

func (l *logFile) toFile(line string) error {
	if l.file != nil {
		held, _ := l.file.Stat()
		if named, err := os.Stat(l.path); err != nil || !os.SameFile(held, named) {
			l.file.Close()
			l.file = nil
		}
	}
	if l.file == nil {
		if err := os.MkdirAll(filepath.Dir(l.path), 0o750); err != nil {
			return err
		}
		file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
		if err != nil {
			return err
		}
		l.file = file
	}
	_, err := l.file.WriteString(line + "\n")
	return err
}

func (l *logFile) toSyslog(level hclog.Level, line string) error {
	if l.syslog == nil {
		address, err := url.Parse(l.path)
		if err != nil {
			return err
		}
		facility, socket := syslog.LOG_USER, address.Path
		if name, ok := strings.CutPrefix(path.Base(socket), "LOG_"); ok {
			names := strings.Fields("KERN USER MAIL DAEMON AUTH SYSLOG LPR NEWS UUCP CRON AUTHPRIV FTP - - - - LOCAL0 LOCAL1 LOCAL2 LOCAL3 LOCAL4 LOCAL5 LOCAL6 LOCAL7")
			code := slices.Index(names, name)
			if code < 0 {
				return fmt.Errorf("%s is not a syslog facility, such as LOG_DAEMON or LOG_LOCAL0", l.path)
			}
			facility, socket = syslog.Priority(code<<3), path.Dir(socket)
		}
		network := "unixgram"
		if address.Scheme != "file" {
			network, socket = address.Scheme, address.Host
			if address.Port() == "" {
				socket += ":514"
			}
		}
		if l.syslog, err = syslog.Dial(network, socket, facility, "natron"); err != nil {
			return err
		}
	}
	switch level {
	case hclog.Error:
		return l.syslog.Err(line)
	case hclog.Warn:
		return l.syslog.Warning(line)
	case hclog.Info:
		return l.syslog.Info(line)
	}
	return l.syslog.Debug(line)
}

func (l *logFile) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		l.file.Close()
	}
	if l.syslog != nil {
		l.syslog.Close()
	}
	l.file, l.syslog = nil, nil
}
