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
	"time"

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

// Logger returns a log to standard error and to log_file, and a function that
// closes it. The file is opened at its first line, and again once it has been
// rotated away. The configuration's warnings are logged at once.
func (c *Command) Logger(cfg *config.Common) (hclog.Logger, func(), error) {
	console, ok := parseLevel(cfg.LogLevel)
	if !ok {
		return nil, nil, cfg.Errorf("log_level", "is '%s'; use %s", cfg.LogLevel, levelNames)
	}
	stored, ok := parseLevel(cmp.Or(cfg.LogLevelLogfile, cfg.LogLevel))
	if !ok {
		return nil, nil, cfg.Errorf("log_level_logfile", "is '%s'; use %s", cfg.LogLevelLogfile, levelNames)
	}
	file := &logFile{path: cfg.LogFile, complaints: c.Err}
	log := hclog.NewInterceptLogger(&hclog.LoggerOptions{
		Level: min(console, stored), Output: io.Discard,
		Exclude: func(hclog.Level, string, ...any) bool { return true }, // the sinks do the writing
	})
	log.RegisterSink(&sink{console, cfg.LogFmtConsole, cfg.LogDatefmt, func(_ hclog.Level, line string) { fmt.Fprintln(c.Err, line) }})
	if cfg.LogFile != "" {
		log.RegisterSink(&sink{stored, cfg.LogFmtLogfile, cfg.LogDatefmtLogfile, file.write})
	}
	for _, warning := range cfg.Warnings {
		log.Warn(warning)
	}
	return log, file.close, nil
}

// sink writes lines in the format of Python's logging. hclog calls one sink at a time.
type sink struct {
	level           hclog.Level
	format, datefmt string
	write           func(hclog.Level, string)
}

func (s *sink) Accept(name string, level hclog.Level, msg string, args ...any) {
	if level < s.level {
		return
	}
	var message strings.Builder
	message.WriteString(msg)
	for i := 0; i+1 < len(args); i += 2 {
		text := fmt.Sprint(args[i+1])
		if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r == 0x7f }) {
			text = fmt.Sprintf("%q", text)
		}
		fmt.Fprintf(&message, " %v=%s", args[i], text)
	}
	now := time.Now()
	var line strings.Builder
	for rest := s.format; rest != ""; {
		before, after, _ := strings.Cut(rest, "%(")
		line.WriteString(before)
		key, spec, _ := strings.Cut(after, ")")
		end := strings.IndexAny(spec, "sdf")
		if end < 0 {
			break
		}
		var field any = ""
		switch key {
		case "message", "colormsg":
			field = message.String()
		case "levelname", "colorlevel":
			field = strings.Replace(strings.ToUpper(level.String()), "WARN", "WARNING", 1)
		case "name", "colorname", "module":
			field = cmp.Or(name, "natron")
		case "asctime":
			field = now.Format(dateLayout(s.datefmt))
		case "msecs":
			field = now.Nanosecond() / 1e6
		case "process", "colorprocess":
			field = os.Getpid()
		}
		width, _, _ := strings.Cut(spec[:end], ".")
		fmt.Fprintf(&line, "%"+width+"v", field)
		rest = spec[end+1:]
	}
	s.write(level, line.String())
}

func dateLayout(format string) string {
	return strings.NewReplacer("%Y", "2006", "%y", "06", "%m", "01", "%d", "02", "%H", "15", "%M", "04", "%S", "05",
		"%b", "Jan", "%a", "Mon", "%z", "-0700", "%Z", "MST", "%F", "2006-01-02", "%T", "15:04:05").Replace(format)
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
				return fmt.Errorf("%s names no syslog facility", l.path)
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
