package runners

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/value"
)

// Streaming is the runner that prints as it goes. It needs only Config, Conn and Out, so salt-run calls it itself.
const Streaming = "state.event"

func eventRunners() []runner {
	return []runner{
		function.Define(Streaming, "Print events as they are fired.", printEvents),
		function.Define("event.send", "Fire an event as the master.", sendEvent),
	}
}

func printEvents(ctx context.Context, e *Env, a struct {
	Tagmatch string `arg:"tagmatch" default:"*" doc:"A glob or regular expression for the tags."`
	Count    int    `arg:"count" default:"-1" doc:"End after so many."`
	Quiet    bool   `arg:"quiet" doc:"Print nothing."`
	SockDir  string `arg:"sock_dir" doc:"Must be that of this master. For another, give salt-run its -c."`
	Pretty   bool   `arg:"pretty" doc:"Indent the data, and sort its keys."`
	Node     string `arg:"node" default:"master" doc:"Must be master."`
},
) (any, error) {
	if a.Node != "master" {
		return nil, function.Invalid("only the master's events can be read here")
	}
	if a.SockDir != "" && filepath.Clean(a.SockDir) != filepath.Clean(e.Config.SockDir) {
		return nil, function.Invalid("this master's sock_dir is %s: for the one at %s, give its configuration with -c",
			e.Config.SockDir, a.SockDir)
	}
	re, _ := pyre.Compile(a.Tagmatch, 0) // many a glob is no regular expression
	options := pyjson.Options{SortKeys: a.Pretty, Default: pyjson.Repr}
	if a.Pretty {
		options.Indent = "    "
	}
	for event, err := range jobclient.Events(ctx, e.Conn, nil) {
		if err != nil {
			return nil, err
		}
		if !fnmatch.Match(a.Tagmatch, event.Tag) {
			if re == nil {
				continue
			}
			if match, _ := re.FullMatch(event.Tag); match == nil {
				continue
			}
		}
		if !a.Quiet {
			text, err := pyjson.Dumps(event.Data.Value(), options)
			if err != nil { // keys of mixed types cannot be sorted
				text, err = pyjson.Dumps(event.Data.Value(), pyjson.Options{
					Indent: options.Indent, Default: pyjson.Repr,
				})
			}
			if err == nil {
				_, err = fmt.Fprintf(e.Out, "%s\t%s\n", event.Tag, text)
			}
			if err != nil {
				return nil, err
			}
		}
		a.Count--
		if a.Count == 0 || a.Count == -1 {
			break
		}
	}
	return nil, nil
}

func sendEvent(ctx context.Context, e *Env, a struct {
	Tag  string      `arg:"tag,required" doc:"The event's tag."`
	Data *value.Dict `arg:"data" doc:"Its data."`
},
) (bool, error) {
	if a.Tag == "" {
		return false, function.Invalid("Empty tag.")
	}
	data := a.Data.Clone()
	if e.caller.Cause != "" {
		data.Set(subject.CauseField, e.caller.Cause)
	}
	_, err := subject.FireEvent.Call(ctx, e.Conn, subject.NewEvent(a.Tag, data).From(e.caller.Minion))
	return true, err
}
