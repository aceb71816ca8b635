package pillar

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/shlex"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

// The time limits of a source that is a program or a server.
const (
	SourceTimeout = time.Minute
	ExecTimeout   = 10 * time.Second // unless its entry gives another
)

// Asking bounds a source's question to a server.
func Asking(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, SourceTimeout, errSilentServer)
}

var errSilentServer = fmt.Errorf("no complete answer came within the time limit of %v; check the server", SourceTimeout)

// loadDict reads a source's answer. Its errors quote none of it.
func loadDict(load func(string) (any, error), answer string) (*value.Dict, error) {
	data, err := load(answer)
	if err != nil {
		return nil, fmt.Errorf("its answer cannot be read: %w", err)
	}
	d, ok := data.(*value.Dict)
	if !ok && value.Truth(data) {
		return nil, fmt.Errorf("its answer is a %s, and must be a dictionary", value.TypeName(data))
	}
	return d, nil
}

// newCommand is cmd_json or, with a shell as in Salt, cmd_yaml.
func newCommand(load func(string) (any, error), shell bool) SourceFactory {
	return func(config any, _ Options) (Source, error) {
		args, err := Arguments(config, "command")
		if err != nil {
			return nil, err
		}
		command := args.Text("command")
		if command == "" {
			return nil, errors.New("it needs a command line")
		}
		return SourceFunc(func(ctx context.Context, job *Job) (*value.Dict, error) {
			// No quoting is right at every place where %s may stand.
			if strings.Contains(command, "%s") && (shlex.Quote(job.ID) != job.ID || strings.HasPrefix(job.ID, "-")) {
				return nil, fmt.Errorf("the id %q is not safe in a command line; use the exec source, which passes it as data", job.ID)
			}
			line := strings.ReplaceAll(command, "%s", job.ID)
			spec := subprocess.Spec{Args: []string{"/bin/sh", "-c", line}, Timeout: SourceTimeout}
			var err error
			if !shell {
				if spec.Args, err = shlex.Split(line); err != nil {
					return nil, err
				}
			}
			if info, err := os.Stat(os.Getenv("HOME")); err == nil && info.IsDir() {
				spec.Dir = os.Getenv("HOME")
			}
			out, err := subprocess.Run(ctx, spec)
			if err != nil {
				return nil, err
			}
			return loadDict(load, out)
		}), nil
	}
}

// newExec runs a program that reads the minion as JSON, and answers in JSON.
func newExec(config any, _ Options) (Source, error) {
	if _, isList := value.Items(config); isList {
		config = value.NewDict("command", config)
	}
	args, err := Arguments(config, "command", "timeout", "env")
	if err != nil {
		return nil, err
	}
	spec := subprocess.Spec{Args: texts(args.Get("command")), Timeout: ExecTimeout}
	if line, ok := args.Get("command").(string); ok {
		spec.Args, err = shlex.Split(line)
	}
	if err != nil || len(spec.Args) == 0 {
		return nil, errors.New("it needs a command, as a line or as a list of words")
	}
	if args.Has("timeout") {
		if spec.Timeout, err = time.ParseDuration(value.Str(args.Get("timeout")) + "s"); err != nil || spec.Timeout <= 0 {
			return nil, fmt.Errorf("timeout: %s is not a positive number of seconds", value.Repr(args.Get("timeout")))
		}
	}
	if args.Has("env") && args.Dict("env") == nil {
		return nil, errors.New("env must be a dictionary of variables")
	}
	for name, v := range args.Dict("env").All() {
		spec.Env = append(spec.Env, value.Str(name)+"="+value.Str(v))
	}
	return SourceFunc(func(ctx context.Context, job *Job) (*value.Dict, error) {
		request, err := pyjson.Dumps(value.NewDict(
			"id", job.ID, "grains", job.Grains, "pillar", job.Pillar, "saltenv", job.Opts.Get("saltenv"),
			"pillarenv", job.Opts.Get("pillarenv"), "extra_minion_data", job.ExtraMinionData.Clone(),
		), pyjson.Options{Default: pyjson.Repr})
		if err != nil {
			return nil, err
		}
		own := spec
		own.Stdin = request + "\n"
		out, err := subprocess.Run(ctx, own)
		if errors.Is(err, subprocess.ErrTimeLimit) {
			return nil, fmt.Errorf("%w; or raise timeout in its entry", err)
		} else if err != nil {
			return nil, err
		}
		return loadDict(pyjson.Loads, out)
	}), nil
}
