package engines

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/shlex"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/cache"
	"github.com/natron-salt/natron/internal/sys/loglimit"
	"github.com/natron-salt/natron/internal/sys/sleep"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

const (
	maxLine = 4 << 20
	maxTag  = 4096
	// maxTags bounds the tags whose last data onchange remembers. Beyond it the least recent is forgotten.
	maxTags = 100_000
)

// script fires an event for each line that a command prints, and runs the command again when it has ended.
type script struct {
	entry
	args     []string
	load     func(line string) (any, error)
	interval time.Duration
	// last is nil without onchange.
	last *cache.LRU[string, [sha256.Size]byte]
}

func newScript(e entry) (engine, error) {
	var a struct {
		Cmd      string  `arg:"cmd,required"`
		Output   string  `arg:"output" default:"json"`
		Interval float64 `arg:"interval" default:"1"`
		Onchange bool    `arg:"onchange"`
	}
	if err := function.BindSettings(e.settings, &a); err != nil {
		return nil, err
	}
	args, err := shlex.Split(a.Cmd)
	if err != nil || len(args) == 0 {
		return nil, errors.Join(errors.New("its cmd is not a command line"), err)
	}
	if a.Interval < 0 || a.Interval > 1e9 {
		return nil, fmt.Errorf("its interval is %v; use a number of seconds", a.Interval)
	}
	s := &script{entry: e, args: args, interval: time.Duration(a.Interval * float64(time.Second))}
	switch a.Output {
	case "json":
		s.load = func(line string) (any, error) { return pyjson.Loads(line) }
	case "yaml":
		s.load = func(line string) (any, error) { return yaml.Load(line) }
	default:
		return nil, fmt.Errorf("its output is %s; use json or yaml", a.Output)
	}
	if a.Onchange {
		s.last = cache.New[string, [sha256.Size]byte](maxTags)
	}
	return s.run, nil
}

func (s *script) run(ctx context.Context) error {
	for {
		if err := s.runOnce(ctx); err != nil {
			return err
		}
		if !sleep.For(ctx, s.interval) {
			return nil
		}
	}
}

func (s *script) runOnce(ctx context.Context) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	output, printed := io.Pipe()
	defer output.Close()
	go func() {
		_, err := subprocess.Run(running, subprocess.Spec{
			Args: s.args, Env: []string{"SALT_CONFIG_DIR=" + s.cfg.Dir}, Stdout: printed, Timeout: math.MaxInt64,
		})
		printed.CloseWithError(err)
	}()
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		if err := s.take(ctx, lines.Text()); err != nil {
			s.warnings.Warn(s.log, "line", "skipped a line of an engine's script", "error", err,
				"dropped", loglimit.DroppedEvent)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("%s printed a line of over %d MiB", s.args[0], maxLine>>20)
	}
	return lines.Err()
}

// take fires the event of a line.
func (s *script) take(ctx context.Context, line string) error {
	if strings.TrimSpace(line) == "" {
		return nil
	}
	loaded, _ := s.load(line) // its error would quote the line
	event, isDict := loaded.(*value.Dict)
	data, hasData := event.Get("data").(*value.Dict)
	tag := event.Text("tag")
	switch {
	case !isDict || !hasData && event.Get("data") != nil:
		return errors.New(`it is not of the form {"tag": "a/b", "data": {}}: print anything else to standard error`)
	case len(tag) > maxTag:
		return fmt.Errorf("its tag has over %d bytes", maxTag)
	case tag == "":
		return nil
	}
	data = data.Clone()
	if data.Len() > 0 && !data.Has("id") {
		data.Set("id", s.cfg.ID)
	}
	if s.changed(tag, data) {
		s.fire(ctx, tag, data)
	}
	return nil
}

func (s *script) changed(tag string, data *value.Dict) bool {
	if s.last == nil {
		return true
	}
	sum := sha256.Sum256(wire.Marshal(data))
	if last, _ := s.last.Get(tag); last == sum {
		return false
	}
	s.last.Add(tag, sum, 1)
	return true
}
