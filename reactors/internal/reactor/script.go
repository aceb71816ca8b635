package reactor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

const maxBackoff = 5 * time.Minute

// capped takes a script's output, and ends the script when there is too much.
type capped struct {
	text  bytes.Buffer
	limit int
	stop  context.CancelCauseFunc
}

func (c *capped) Write(p []byte) (int, error) {
	if c.text.Len()+len(p) > c.limit {
		err := fmt.Errorf("killed for printing more than its max_output of %d bytes", c.limit)
		c.stop(err)
		return 0, err
	}
	return c.text.Write(p)
}

// runScript makes one attempt. The event goes to standard input alone: no argument or variable holds any of its data.
func (r *Reactor) runScript(
	ctx context.Context, f file, limits config.ScriptLimits, e subject.Event, env ...string,
) (reactions []reaction, stderr string, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	input, _ := wire.AppendJSON(nil, wire.Marshal(e.Object()))
	output := &capped{limit: limits.MaxOutput, stop: stop}
	_, err = subprocess.Run(ctx, subprocess.Spec{
		Args: []string{f.path}, Dir: "/", Env: append(env, "SALT_CONFIG_DIR="+r.env.Config.Dir),
		Stdin: string(input) + "\n", Stdout: output, Stderr: &stderr, Timeout: limits.Timeout,
	})
	if failure, ok := errors.AsType[*subprocess.Error](err); ok {
		failure.Program = f.name
	}
	if err != nil {
		return nil, stderr, err
	}
	reactions, err = parseOutput(output.text.String())
	if err != nil {
		return nil, stderr, fmt.Errorf("%s: %w", f.name, err)
	}
	for i := range reactions {
		reactions[i].key = f.name + " " + strconv.Itoa(i)
	}
	return reactions, stderr, nil
}

// parseOutput reads a JSON list of reactions in the form of salt-api's commands.
func parseOutput(text string) (reactions []reaction, _ error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	data, err := pyjson.Loads(text)
	items, isList := value.Items(data)
	if err != nil || !isList {
		return nil, errors.Join(errors.New(
			"its output is not a JSON list of reactions: print anything else to standard error"), err)
	}
	for i, item := range items {
		low, _ := item.(*value.Dict)
		low = low.Clone()
		id := "number " + strconv.Itoa(i+1)
		client := low.Text("client")
		fun := low.Text("fun")
		if client == "" || fun == "" {
			return nil, fmt.Errorf(
				`the reaction %s needs client and fun, as in {"client": "local", "tgt": "web1", "fun": "test.ping"}`,
				id)
		}
		low.Delete("client")
		low.Delete("fun")
		parsed, err := parseReaction(id, client, fun, low)
		if err == nil && len(parsed.ignored) > 0 {
			err = fmt.Errorf(
				"the reaction %s has %s, which means nothing there: a function's arguments go under arg and kwarg", id,
				strings.Join(parsed.ignored, ", "))
		}
		if err != nil {
			return nil, err
		}
		reactions = append(reactions, parsed)
	}
	return reactions, nil
}
