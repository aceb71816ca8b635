package sinks

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	// maxSyslogText is where a message is cut, so that it fits a datagram.
	maxSyslogText = 60 << 10
	maxSyslogTag  = 32
)

// The names of Python's syslog module, each at the index of its code.
var (
	syslogLevels     = strings.Fields("EMERG ALERT CRIT ERR WARNING NOTICE INFO DEBUG")
	syslogFacilities = strings.Fields(`KERN USER MAIL DAEMON AUTH SYSLOG LPR NEWS UUCP CRON AUTHPRIV FTP - - - -
		LOCAL0 LOCAL1 LOCAL2 LOCAL3 LOCAL4 LOCAL5 LOCAL6 LOCAL7`)
	syslogOptions = strings.Fields("PID CONS ODELAY NDELAY NOWAIT PERROR")
)

// syslog is Salt's returner of that name: one message of JSON for each return, and here also for each event.
// Package log/syslog is not used, since its writes have no time limit and always name the process.
type syslog struct {
	network, address string
	priority         int
	// label is what stands between the time and the text.
	label string
	conn  net.Conn
	// sent has the keys of the batch's rows that have gone out, in case it comes again.
	sent map[string]bool
}

func newSyslog(cfg *config.Master, _ string) (destination, error) {
	var a struct {
		Level    string   `arg:"level" default:"LOG_INFO"`
		Facility string   `arg:"facility" default:"LOG_USER"`
		Tag      string   `arg:"tag" default:"salt-master"`
		Options  []string `arg:"options"`
		Address  string   `arg:"address" default:"/dev/log"`
	}
	if err := bindSettings(cfg, "syslog", &a); err != nil {
		return nil, fmt.Errorf("its options are not valid: %w", err)
	}
	level, badLevel := syslogCode("level", a.Level, syslogLevels)
	facility, badFacility := syslogCode("facility", a.Facility, syslogFacilities)
	err := errors.Join(badLevel, badFacility)
	for _, option := range a.Options {
		_, bad := syslogCode("options", option, syslogOptions)
		err = errors.Join(err, bad)
	}
	if a.Tag == "" || len(a.Tag) > maxSyslogTag || strings.ContainsAny(a.Tag, "\r\n") {
		err = errors.Join(err, fmt.Errorf("syslog.tag must be one line of 1 to %d characters", maxSyslogTag))
	}
	s := &syslog{network: "unixgram", address: a.Address, priority: facility<<3 | level, label: a.Tag}
	if slices.Contains(a.Options, "LOG_PID") {
		s.label += fmt.Sprintf("[%d]", os.Getpid())
	}
	if !strings.HasPrefix(a.Address, "/") {
		s.network, s.address, _ = strings.Cut(a.Address, "://")
		if _, _, bad := net.SplitHostPort(s.address); bad != nil || s.network != "udp" && s.network != "tcp" {
			err = errors.Join(err, fmt.Errorf("syslog.address is %q; use a socket's path, udp://HOST:PORT or "+
				"tcp://HOST:PORT", a.Address))
		}
		host, _ := os.Hostname()
		s.label = host + " " + s.label
	}
	return s, err
}

func syslogCode(option, given string, names []string) (int, error) {
	name, found := strings.CutPrefix(given, "LOG_")
	code := slices.Index(names, name)
	if !found || code < 0 || name == "-" {
		return 0, fmt.Errorf("syslog.%s has %s, which syslog does not know: use a name such as LOG_%s", option, given,
			names[3])
	}
	return code, nil
}

func (s *syslog) write(ctx context.Context, rows []row) (err error) {
	if s.conn == nil {
		if s.conn, err = new(net.Dialer).DialContext(ctx, s.network, s.address); err != nil {
			return err
		}
	}
	conn := s.conn
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if s.sent == nil {
		s.sent = map[string]bool{}
	}
	for _, r := range rows {
		if r.kind == aJob || s.sent[r.key] { // Salt's returner keeps no jobs
			continue
		}
		message, err := s.message(r)
		if err != nil {
			return refusal{err}
		}
		if _, err := conn.Write(message); err != nil {
			s.close()
			return err
		}
		s.sent[r.key] = true
	}
	s.sent = nil
	return nil
}

func (s *syslog) message(r row) ([]byte, error) {
	data := r.data.Value()
	if r.kind == anEvent {
		data = value.NewDict("tag", r.tag, "data", data)
	}
	text, err := pyjson.Append(nil, data, pyjson.Options{Default: pyjson.Repr})
	if len(text) > maxSyslogText {
		text = append(text[:maxSyslogText], "..."...)
	}
	message := fmt.Appendf(nil, "<%d>%s %s: %s", s.priority, time.Now().Format(time.Stamp), s.label, text)
	if s.network == "tcp" {
		message = append(message, '\n')
	}
	return message, err
}

func (s *syslog) tidy(context.Context) (bool, error) { return false, nil }

func (s *syslog) close() {
	if s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}
