package states

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/filestamp"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

// hostStates are host and alias, which work through the execution functions of hosts and aliases.
func hostStates() []*Func {
	return []*Func{
		function.Define("host.present", "Give a name to addresses in the hosts file.", hostPresent),
		function.Define("host.absent", "Take a name from addresses in the hosts file.", hostAbsent),
		function.Define("host.only", "Give an address exactly these names in the hosts file.", hostOnly),
		function.Define("alias.present", "Set a mail alias.", aliasPresent),
		function.Define("alias.absent", "Remove a mail alias.", aliasAbsent),
	}
}

type hostArgs struct {
	Name string   `arg:"name,required" doc:"The host name."`
	IPs  []string `arg:"ip,required" doc:"One address, or a list."`
}

// hostsFile is the answer of hosts.list_hosts, and the addresses of each name in it. It is never changed.
type hostsFile struct {
	byIP      *value.Dict
	addresses map[string][]string
}

// listHosts asks once for each version of the file.
func listHosts(ctx context.Context, e *Env) (hostsFile, error) {
	path, err := e.Call(ctx, "config.get", []any{"hosts.file", "/etc/hosts"}, nil)
	load := func() (hostsFile, error) {
		answer, err := e.Call(ctx, "hosts.list_hosts", nil, nil)
		hosts := hostsFile{addresses: map[string][]string{}}
		hosts.byIP, _ = answer.(*value.Dict)
		for ip := range hosts.byIP.All() {
			for _, name := range lines(hosts.byIP.Dict(ip).Get("aliases")) {
				hosts.addresses[name] = append(hosts.addresses[name], value.Str(ip))
			}
		}
		return hosts, err
	}
	if err != nil {
		return load()
	}
	return state.PerRun[filestamp.Memo[hostsFile]](e.Step).Get(value.Str(path), load)
}

func hostPresent(ctx context.Context, e *Env, a struct {
	hostArgs
	Comment string `arg:"comment" doc:"Comment for the lines of the addresses."`
	Clean   bool   `arg:"clean" doc:"Take the name from all other addresses."`
}) (state.Result, error) {
	hosts, err := listHosts(ctx, e)
	addresses := slices.Compact(slices.Clone(hosts.addresses[a.Name]))
	result := state.OK("").With()
	var comments []string
	change := func(kind, fun, ip, text, would, did string) {
		if e.Test {
			result.Status, did = state.Pending, would
		} else if err == nil {
			_, err = e.Call(ctx, fun, []any{ip, text}, nil)
		}
		if !result.Changes.Has(kind) {
			result.Changes.Set(kind, value.NewDict())
		}
		result.Changes.Dict(kind).Set(ip, value.NewList(text))
		comments = append(comments, did)
	}
	for _, ip := range a.IPs {
		if _, err := netip.ParseAddr(ip); err != nil {
			return result, fmt.Errorf("Invalid IP Address for %s (%s)", a.Name, ip)
		}
	}
	for _, ip := range a.IPs {
		pair, remark := a.Name+" ("+ip+")", ip+" ("+a.Comment+")"
		stale := a.Comment != "" && hosts.byIP.Dict(ip).Text("comment") != a.Comment
		if !slices.Contains(addresses, ip) {
			change("added", "hosts.add_host", ip, a.Name, "Host "+pair+" would be added", "Added host "+pair)
		} else if !stale {
			comments = append(comments, "Host "+pair+" already present")
		}
		if stale {
			change("comment_added", "hosts.set_comment", ip, a.Comment, "Comment for "+remark+" would be added", "Set comment for host "+remark)
		}
	}
	for _, ip := range addresses {
		if pair := a.Name + " (" + ip + ")"; slices.Contains(a.IPs, ip) {
			continue
		} else if a.Clean {
			change("removed", "hosts.rm_host", ip, a.Name, "Host "+pair+" would be removed", "Removed host "+pair)
		} else {
			result.Warnings = append(result.Warnings, fmt.Sprintf("Host %s present for IP address %s. To get rid of this warning, either run this "+
				"state with 'clean' set to True to remove %[1]s from %[2]s, or add %[2]s to the 'ip' argument.", a.Name, ip))
		}
	}
	result.Comment = strings.Join(comments, "\n")
	return result, err
}

func hostAbsent(ctx context.Context, e *Env, a hostArgs) (state.Result, error) {
	result := state.OK("")
	var comments []string
	for _, ip := range a.IPs {
		pair := a.Name + " (" + ip + ")"
		present, err := e.Call(ctx, "hosts.has_pair", []any{ip, a.Name}, nil)
		switch {
		case present != true:
			comments = append(comments, "Host "+pair+" already absent")
		case e.Test:
			result.Status, comments = state.Pending, append(comments, "Host "+pair+" needs to be removed")
		default:
			_, err = e.Call(ctx, "hosts.rm_host", []any{ip, a.Name}, nil)
			result, comments = result.With("host", a.Name), append(comments, "Removed host "+pair)
		}
		if err != nil {
			return result, err
		}
	}
	result.Comment = strings.Join(comments, "\n")
	return result, nil
}

func hostOnly(ctx context.Context, e *Env, a struct {
	IP    string   `arg:"name,required" doc:"The address."`
	Names []string `arg:"hostnames,required" doc:"Its names."`
}) (state.Result, error) {
	have, err := e.Call(ctx, "hosts.get_alias", []any{a.IP}, nil)
	old, wanted := strings.Join(lines(have), " "), strings.Join(strings.Fields(strings.Join(a.Names, " ")), " ")
	switch {
	case err != nil || old == wanted:
		return state.OK(`IP address %s already set to "%s"`, a.IP, wanted), err
	case e.Test:
		return state.Would(`Would change %s from "%s" to "%s"`, a.IP, old, wanted), nil
	}
	_, err = e.Call(ctx, "hosts.set_host", []any{a.IP, wanted}, nil)
	return state.OK(`successfully changed %s from "%s" to "%s"`, a.IP, old, wanted).With(a.IP, value.NewDict("old", old, "new", wanted)), err
}

func aliasPresent(ctx context.Context, e *Env, a struct {
	named
	Target any `arg:"target,required" doc:"Where mail goes: one address, or a list."`
}) (state.Result, error) {
	present, err := e.Call(ctx, "aliases.has_target", []any{a.Name, a.Target}, nil)
	switch {
	case err != nil || present == true:
		return state.OK("Alias %s already present", a.Name), err
	case e.Test:
		return state.Would("Alias %s -> %s is set to be added", a.Name, value.Str(a.Target)), textedit.OneLine(lines(a.Target)...)
	}
	_, err = e.Call(ctx, "aliases.set_target", []any{a.Name, a.Target}, nil)
	return state.OK("Set email alias %s -> %s", a.Name, value.Str(a.Target)).With("alias", a.Name), err
}

func aliasAbsent(ctx context.Context, e *Env, a named) (state.Result, error) {
	target, err := e.Call(ctx, "aliases.get_target", []any{a.Name}, nil)
	switch {
	case !value.Truth(target):
		return state.OK("Alias %s already absent", a.Name), err
	case e.Test:
		return state.Would("Alias %s is set to be removed", a.Name), nil
	}
	_, err = e.Call(ctx, "aliases.rm_alias", []any{a.Name}, nil)
	return state.OK("Removed alias %s", a.Name).With("alias", a.Name), err
}
