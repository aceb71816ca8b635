// Package apache switches the modules, sites and pieces of configuration of the Apache web server,
// and edits its password files. It also declares the apache and webutil execution functions.
package apache

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// Kind is a kind of thing that a2enmod and its like switch.
type Kind struct {
	// Noun is the word for it in comments, and in the name of its state module.
	Noun                  string
	short, folder, suffix string
}

// Kinds returns modules, sites and pieces of configuration.
func Kinds() []Kind {
	return []Kind{
		{"module", "mod", "mods", ".load"}, {"site", "site", "sites", ".conf"}, {"conf", "conf", "conf", ".conf"},
	}
}

// bare drops the suffix from a name.
func bare(name string) string { return strings.TrimSuffix(strings.TrimSuffix(name, ".conf"), ".load") }

// Enabled reports whether something is switched on.
func (k Kind) Enabled(ctx context.Context, e *env.Env, name string) (bool, error) {
	if e.Grains().Text("os_family") == "Suse" && k.short == "mod" && e.Runner.Which("a2enmod") != "" {
		text, err := e.Output(ctx, "a2enmod", "-l")
		return slices.Contains(strings.Fields(text), bare(name)), err
	}
	return fsedit.IsLink(k.link(name)) || k.short == "site" && name == "default" &&
		fsedit.IsLink(k.link("000-default")), nil
}

func (k Kind) link(name string) string {
	return filepath.Join("/etc/apache2", k.folder+"-enabled", bare(name)+k.suffix)
}

// Switch switches something on or off, and makes sure of it.
func (k Kind) Switch(ctx context.Context, e *env.Env, name string, on bool) error {
	if strings.HasPrefix(name, "-") || strings.ContainsAny(name, "/*?[ ") {
		return function.Invalid("'%s' is not the name of one Apache %s", name, k.Noun)
	}
	program, argument := "a2dis"+k.short, bare(name)
	if on {
		program = "a2en" + k.short
	}
	if k.short == "site" && name == "default" && !fsedit.Exists("/etc/apache2/sites-available/default.conf") {
		argument = "000-default"
	}
	result, err := e.Exec(ctx, program, argument)
	if err != nil {
		return err
	}
	enabled, err := k.Enabled(ctx, e, name)
	if err == nil && enabled != on {
		return fmt.Errorf("%s: %s", program, cmp.Or(result.Stderr, result.Stdout))
	}
	return err
}

type switchArgs struct {
	Name string `arg:"name,required,alias=mod,alias=site,alias=conf"`
}

func (k Kind) functions() []*env.Func {
	title := strings.ToUpper(k.short[:1]) + k.short[1:]
	set := func(on bool, verb string) func(context.Context, *env.Env, switchArgs) (*value.Dict, error) {
		return func(ctx context.Context, e *env.Env, a switchArgs) (*value.Dict, error) {
			status := fmt.Sprintf("%s %s %sd", title, a.Name, strings.ToLower(verb))
			return value.NewDict("Name", "Apache2 "+verb+" "+
				title, title, a.Name, "Status", status), k.Switch(ctx, e, a.Name, on)
		}
	}
	return []*env.Func{
		function.Define("apache.a2en"+k.short, "Enable a "+k.Noun+".", set(true, "Enable")),
		function.Define("apache.a2dis"+k.short, "Disable a "+k.Noun+".", set(false, "Disable")),
		function.Define("apache.check_"+k.short+"_enabled", "Tell whether a "+k.Noun+" is enabled.",
			func(ctx context.Context, e *env.Env, a switchArgs) (bool, error) { return k.Enabled(ctx, e, a.Name) }),
	}
}

func control(e *env.Env) string {
	if e.Runner.Which("apache2ctl") != "" {
		return "apache2ctl"
	}
	return "apachectl"
}

// asking declares a function that reads what apachectl prints for a flag.
func asking[R any](name, doc, flag string, read func(text string) R) *env.Func {
	return function.Define("apache."+name, doc, func(ctx context.Context, e *env.Env, _ function.None) (R, error) {
		text, err := e.Output(ctx, control(e), flag)
		return read(text), err
	})
}

// groups returns the first group of each match of a pattern, which works line by line.
func groups(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// Functions returns the apache and webutil execution functions.
func Functions() []*env.Func {
	functions := append(passwordFunctions(),
		asking("version", "Return the server's version.", "-v", func(text string) string {
			return strings.Join(groups(`^Server version: (.*)`, text), "")
		}),
		asking("fullversion", "Return the server's version and how it was built.", "-V", readBuild),
		asking("modules", "Return the loaded modules.", "-M", func(text string) map[string][]string {
			return map[string][]string{
				"static": groups(`(\S+) \(static\)`, text), "shared": groups(`(\S+) \(shared\)`, text),
			}
		}),
		asking("servermods", "Return the modules that are compiled in.", "-l", func(text string) []string {
			return groups(`(\S+\.c)$`, text)
		}),
		asking("directives", "Return the directives, with their descriptions.", "-L", readDirectives),
		asking("vhosts", "Return the name-based virtual hosts.", "-S", readHosts),
		function.Define("apache.signal", "Start, stop, reload or check the server.", signal),
		function.Define("apache.config", "Return a configuration made of data, and write it to a file.", writeConfig),
	)
	for _, kind := range Kinds() {
		functions = append(functions, kind.functions()...)
	}
	return functions
}

func readBuild(text string) *value.Dict {
	build := value.NewDict("compiled_with", value.StringList(groups(`^\s+-D\s+(.*)`, text)))
	for line := range strings.Lines(text) {
		if label, setting, found := strings.Cut(line, ": "); found {
			build.Set(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(label)), " ", "_"),
				strings.TrimSpace(setting))
		}
	}
	return build
}

func readDirectives(text string) map[string]string {
	directives := map[string]string{}
	for line := range strings.SplitSeq(strings.ReplaceAll(text, "\n\t", "\t"), "\n") {
		name, description, _ := strings.Cut(line, "\t")
		directives[name] = strings.ReplaceAll(description, "\t", "\n")
	}
	return directives
}

func readHosts(text string) *value.Dict {
	all, hosts := value.NewDict(), value.NewDict()
	for line := range strings.Lines(text) {
		switch f := strings.Fields(line); {
		case strings.Contains(line, "is a NameVirtualHost"):
			hosts = value.NewDict()
			all.Set(f[0], hosts)
		case len(f) == 4 && f[0] == "default":
			hosts.Set("default", value.NewDict("vhost", f[2], "conf", strings.Trim(f[3], "()")))
		case len(f) == 5 && f[0] == "port":
			hosts.Set(f[3], value.NewDict("vhost", f[3], "conf", strings.Trim(f[4], "()"), "port", f[1]))
		}
	}
	return all
}

func signal(ctx context.Context, e *env.Env, a struct {
	Signal string `arg:"signal,required" doc:"start, stop, restart, graceful, graceful-stop, configtest, status or fullstatus."`
}) (string, error) {
	args := []string{control(e), "-k", a.Signal}
	if slices.Contains([]string{"configtest", "status", "fullstatus"}, a.Signal) {
		args = []string{control(e), a.Signal}
	} else if !slices.Contains([]string{"start", "stop", "restart", "graceful", "graceful-stop"}, a.Signal) {
		return "", function.Invalid("'%s' is not a signal that apachectl takes", a.Signal)
	}
	result, err := e.Exec(ctx, args...)
	function.SetRetcode(ctx, result.Retcode)
	return cmp.Or(result.Stderr, result.Stdout, `Command: "`+strings.Join(args, " ")+`" completed successfully!`), err
}
