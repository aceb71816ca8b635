package api

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

// clientNames are the clients that netapi_enable_clients may name.
var clientNames = []string{
	"local", "local_async", "local_batch", "local_subset", "runner", "runner_async", "ssh", "wheel", "wheel_async",
}

// action is a command that has been read and checked. It gives one result, or for a batch one for each minion.
// With an error, it gives those that it has so far.
type action func(conn *rpc.Conn, caller subject.Caller) ([]any, error)

func (x *exchange) checkClient(name string) error {
	switch {
	case !slices.Contains(clientNames, name):
		return invalid("Invalid client specified: '%.100s'; use one of %s", name, strings.Join(clientNames, ", "))
	case !slices.Contains(x.cfg.NetapiEnableClients, name):
		return x.refuse(http.StatusBadRequest,
			fmt.Sprintf("Client disabled: '%s'. Add to 'netapi_enable_clients' master config option to enable.", name))
	}
	return nil
}

func (x *exchange) prepare(command *value.Dict) (action, error) {
	f := &fields{command: command}
	client := f.text("client")
	if err := x.checkClient(client); err != nil {
		return nil, err
	}
	var run action
	switch kind, variant, _ := strings.Cut(client, "_"); kind {
	case "local":
		run = x.prepareJob(f, variant)
	case "ssh":
		run = x.prepareSSH(f)
	default:
		run = x.prepareRunner(f, kind, variant == "async")
	}
	var ignored []string
	for name, v := range command.All() {
		if v != nil && v != "" {
			ignored = append(ignored, fmt.Sprintf("%.40s", value.Str(name)))
		}
	}
	if len(ignored) > 0 && f.err == nil { // Salt drops them, and clients have come to send some
		names := strings.Join(ignored[:min(len(ignored), 10)], ", ")
		x.note("ignored, since the client %s has no use for it here: %s", client, names)
		x.warnings.Warn(x.log, "ignored "+client+names,
			"ignored fields of a command: a function's keywords belong in kwarg", "client", client, "fields", names,
			"from", x.from)
	}
	return run, f.err
}

// execute runs commands in order. All are read, and their credentials checked, before the first one runs.
func (x *exchange) execute(commands ...*value.Dict) (results []any, err error) {
	actions := make([]action, len(commands))
	callers := make([]subject.Caller, len(commands))
	for i, command := range commands {
		var given subject.Credentials
		if given, err = takeCredentials(command); err == nil {
			actions[i], err = x.prepare(command)
		}
		if err == nil {
			callers[i], err = x.callerOf(given)
		}
		if err != nil {
			return nil, err
		}
	}
	for i, run := range actions {
		var more []any
		conn, err := x.master()
		if err == nil {
			more, err = run(conn, callers[i])
		}
		results = append(results, more...)
		if err != nil {
			p := problemOf(err)
			p.done = results
			return nil, p
		}
	}
	return results, nil
}

func returning(results ...any) *value.Dict { return value.NewDict("return", value.NewList(results...)) }

func runCommands(x *exchange) error {
	commands, err := x.commands()
	if err != nil {
		return err
	}
	x.pages = x.format == asJSON && len(commands) == 1 // pages would not wait for further commands
	results, err := x.execute(commands...)
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, returning(results...))
}
