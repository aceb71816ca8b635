package modules

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/netinfo"
)

// networkToolFunctions run the system's network programs.
func networkToolFunctions() []*env.Func {
	return []*env.Func{
		function.Define("network.ping", "Ping a host four times.", networkPing),
		function.Define("network.traceroute", "Return the hops to a host.", traceroute),
		function.Define("network.dig", "Return what dig prints for a name.",
			func(ctx context.Context, e *Env, a remoteArgs) (string, error) {
				result, err := a.run(ctx, e, "dig")
				return result.Stdout, err
			}),
		function.Define("network.ip_neighs", "Return the IPv4 neighbours, by hardware address.", neighbours("-4")),
		function.Define("network.ip_neighs6", "Return the IPv6 neighbours, by hardware address.", neighbours("-6")),
		function.Define("network.get_bufsize", "Return the sizes of an interface's ring buffers.", ringSizes),
		function.Define("network.mod_bufsize", "Set the sizes of an interface's ring buffers.", setRingSizes),
		function.Define("network.mod_hostname", "Change the host's name, now and after a boot.", changeHostname),
	}
}

type remoteArgs struct {
	Host string `arg:"host,required"`
}

var hostPattern = lazyregexp.New(`^[\w:][\w.:%-]*$`)

// run runs a program with the host as its last argument.
func (a remoteArgs) run(ctx context.Context, e *Env, args ...string) (command.Result, error) {
	if !hostPattern().MatchString(a.Host) {
		return command.Result{}, function.Invalid("'%s' is not a host name or an address", a.Host)
	}
	result, err := e.Run(ctx, command.Spec{Args: append(args, a.Host), MergeStderr: true, Timeout: 2 * time.Minute})
	if result.TimedOut {
		err = errors.New(args[0] + " did not end within two minutes")
	}
	return result, err
}

func networkPing(ctx context.Context, e *Env, a struct {
	remoteArgs
	Timeout float64 `arg:"timeout" doc:"Seconds to wait for each answer."`
	Boolean bool    `arg:"return_boolean" doc:"Return whether it answers, in place of ping's output."`
}) (any, error) {
	args := []string{"ping", "-c", "4"}
	if a.Timeout > 0 {
		args = append(args, "-W", strconv.FormatFloat(a.Timeout, 'f', -1, 64))
	}
	result, err := a.run(ctx, e, args...)
	if a.Boolean {
		return result.Retcode == 0, err
	}
	function.SetRetcode(ctx, result.Retcode)
	return result.Stdout, err
}

var (
	hopHost  = lazyregexp.New(`(\S+) \(([^)]+)\)`)
	hopDelay = lazyregexp.New(`([\d.]+) ms`)
)

func traceroute(ctx context.Context, e *Env, a remoteArgs) (hops []*value.Dict, _ error) {
	result, err := a.run(ctx, e, "traceroute")
	for line := range strings.Lines(result.Stdout) {
		first, _, _ := strings.Cut(strings.TrimSpace(line), " ")
		count, notHop := strconv.Atoi(first)
		if notHop != nil {
			continue
		}
		hop := value.NewDict("count", count, "hostname", "*")
		if host := hopHost().FindStringSubmatch(line); host != nil {
			hop.Update(value.NewDict("hostname", host[1], "ip", host[2]))
		}
		for i, delay := range hopDelay().FindAllStringSubmatch(line, -1) {
			milliseconds, _ := strconv.ParseFloat(delay[1], 64)
			hop.Set("ms"+strconv.Itoa(i+1), milliseconds)
		}
		hops = append(hops, hop)
	}
	return hops, cmp.Or(err, result.Err("traceroute"))
}

func neighbours(family string) func(context.Context, *Env, none) (map[string]string, error) {
	return func(ctx context.Context, e *Env, _ none) (map[string]string, error) {
		text, err := e.Output(ctx, "ip", family, "neigh", "show")
		found := map[string]string{}
		for line := range strings.Lines(text) {
			if f := strings.Fields(line); len(f) > 4 && f[3] == "lladdr" {
				found[f[4]] = f[0]
			}
		}
		return found, err
	}
}

func ringSizes(ctx context.Context, e *Env, a ifaceArgs) (*value.Dict, error) {
	result, err := remoteArgs{a.Name}.run(ctx, e, "ethtool", "-g")
	sizes, suffix := value.NewDict("result", false), ""
	for line := range strings.Lines(result.Stdout) {
		label, text, _ := strings.Cut(line, ":")
		if size, err := strconv.Atoi(strings.TrimSpace(text)); err == nil {
			sizes.Set(strings.ReplaceAll(strings.ToLower(label), " ", "-")+suffix, size)
			sizes.Set("result", true)
		} else if strings.HasSuffix(label, "maximums") {
			suffix = "-max"
		} else if strings.HasSuffix(label, "settings") {
			suffix = ""
		}
	}
	if sizes.Len() == 1 {
		sizes.Set("comment", result.Stdout)
	}
	return sizes, err
}

func setRingSizes(ctx context.Context, e *Env, a struct {
	ifaceArgs
	Sizes *value.Dict `arg:"**kwargs" doc:"Any of rx, tx, rx-mini and rx-jumbo."`
}) (*value.Dict, error) {
	var settings []string
	for _, ring := range []string{"rx", "tx", "rx-mini", "rx-jumbo"} {
		if size := a.Sizes.Get(ring); size != nil {
			settings = append(settings, ring, value.Str(size))
		}
	}
	if len(settings) == 0 || len(settings) != 2*a.Sizes.Len() {
		return value.NewDict("result", false,
			"comment", "Requires rx=<val> tx==<val> rx-mini=<val> and/or rx-jumbo=<val>"), nil
	}
	result, err := e.Run(ctx, command.Spec{
		Args: append([]string{"ethtool", "-G", a.Name}, settings...), MergeStderr: true,
	})
	return value.NewDict("result", result.Retcode == 0, "comment", cmp.Or(result.Stdout, strings.Join(settings, " "))), err
}

func changeHostname(ctx context.Context, e *Env, a struct {
	Name string `arg:"hostname,required"`
}) (bool, error) {
	old, set := netinfo.FQDN(ctx), []string{"hostname"}
	if fsedit.IsDir("/run/systemd/system") && e.Runner.Which("hostnamectl") != "" {
		old, _ = os.Hostname()
		set = []string{"hostnamectl", "set-hostname"}
	}
	result, err := remoteArgs{a.Name}.run(ctx, e, set...)
	if err = cmp.Or(err, result.Err(set[0])); err != nil {
		return false, err
	}
	hosts, err := fsedit.ReadOr("/etc/hosts", "")
	if err != nil {
		return false, err
	}
	var renamed strings.Builder
	for line := range strings.Lines(hosts) {
		// Other lines keep their spacing, and localhost keeps its name.
		words := strings.Fields(line)
		if i := slices.Index(words, old); i > 0 && old != "localhost" && words[0][0] != '#' {
			words[i] = a.Name
			line = strings.Join(words, "\t") + "\n"
		}
		renamed.WriteString(line)
	}
	// Not WriteConfig: in a container these files are mount points, which only WriteText can write.
	return true, errors.Join(
		fsedit.WriteText("/etc/hosts", renamed.String(), fsedit.Perms{}),
		fsedit.WriteText("/etc/hostname", a.Name+"\n", fsedit.Perms{}))
}
