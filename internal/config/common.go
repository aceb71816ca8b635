package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// Common holds the options of every daemon, and what Load learnt on the way.
type Common struct {
	Role Role
	Dir  string // the configuration folder
	File string // the main file

	// Opts is Salt's opts: every option, the operator's own included, with
	// defaults filled in and paths rooted. Given holds only what was set.
	Opts, Given *value.Dict
	// Warnings are for the log. Ignored lists Salt's options that have no effect here.
	Warnings, Ignored []string

	// Unread lists the included files that Source.SkipForbidden left out.
	Unread []string

	origins map[string]origin

	RootDir        string   `opt:"root_dir" default:"/" doc:"Folder prepended to pki_dir, cachedir, sock_dir, pidfile and log_file."`
	DefaultInclude []string `opt:"default_include" default:"{role}.d/*.conf" doc:"Further files, relative to the main one."`
	Include        []string `opt:"include" doc:"Further files, read after default_include."`
	User           string   `opt:"user" doc:"User to run as, when started by root."`
	Pidfile        string   `opt:"pidfile,path" default:"/var/run/salt-{role}.pid" doc:"The daemon's pid file."`
	PKIDir         string   `opt:"pki_dir,path" default:"/etc/salt/pki/{role}" doc:"Folder of keys."`
	Cachedir       string   `opt:"cachedir,path" default:"/var/cache/salt/{role}" doc:"Folder of cached and stored data."`
	SockDir        string   `opt:"sock_dir,path" default:"/var/run/salt/{role}" doc:"Folder of local sockets."`
	HashType       string   `opt:"hash_type" default:"sha256" doc:"Hash for files and key fingerprints."`

	PythonHost          any `opt:"python_host" doc:"Interpreter that can import Salt, for Python plug-ins; by default the installed Salt's own. False turns them off. Natron's own."`
	PythonHostMaxMemory int `opt:"python_host_max_memory" default:"1024" doc:"MiB that one process of a plug-in may use; 0 for no limit. Natron's own."`

	LogLevel          string `opt:"log_level" default:"warning" doc:"Least level shown on the console."`
	LogLevelLogfile   string `opt:"log_level_logfile" doc:"Least level written to the log file; log_level if unset."`
	LogFile           string `opt:"log_file,path" default:"/var/log/salt/{role}" doc:"Log file, or a syslog address: file:///dev/log, udp://host:port or tcp://host:port, with an optional /LOG_FACILITY."`
	LogDir            string `opt:"log_dir" doc:"Folder of a relative log_file."`
	LogFormat         string `opt:"log_format" default:"text" oneof:"text json" doc:"text for lines in the two formats below, or json for an object on each line. Natron's own."`
	LogFmtConsole     string `opt:"log_fmt_console" default:"[%(levelname)-8s] %(message)s" doc:"Format of a console line."`
	LogFmtLogfile     string `opt:"log_fmt_logfile" default:"%(asctime)s,%(msecs)03d [%(name)-17s][%(levelname)-8s][%(process)d] %(message)s" doc:"Format of a line in the log file."`
	LogDatefmt        string `opt:"log_datefmt" default:"%H:%M:%S" doc:"Format of asctime on the console."`
	LogDatefmtLogfile string `opt:"log_datefmt_logfile" default:"%Y-%m-%d %H:%M:%S" doc:"Format of asctime in the log file."`

	Output             string `opt:"output" doc:"Outputter for every result."`
	OutputIndent       *int   `opt:"output_indent" doc:"Indent of the output; negative for one line."`
	Color              bool   `opt:"color" default:"true" doc:"Colour the output on a terminal."`
	StateOutput        string `opt:"state_output" default:"full" doc:"How states are shown: full, terse, mixed, changes or filter, each with an optional _id."`
	StateVerbose       bool   `opt:"state_verbose" default:"true" doc:"Also show states that succeeded without changes."`
	StateOutputDiff    bool   `opt:"state_output_diff" doc:"Show only states that changed or failed."`
	StateOutputProfile bool   `opt:"state_output_profile" default:"true" doc:"Show when each state started and how long it took."`
	StateOutputPct     bool   `opt:"state_output_pct" doc:"Add percentages to the summary of states."`
	StateTabular       any    `opt:"state_tabular" default:"false" doc:"Show terse states in columns. A format string counts as True."`
	StateCompressIDs   bool   `opt:"state_compress_ids" doc:"Show the names of one state as one entry."`
	StripColors        bool   `opt:"strip_colors" default:"true" doc:"Keep the escape codes in results from reaching the terminal."`
}

func (c *Common) common() *Common { return c }

// Root is one environment of file_roots or pillar_roots.
type Root struct {
	Env  string
	Dirs []string
}

// Roots are environments in the order written, with globs expanded.
type Roots []Root

// UnmarshalValue reads a mapping of environments to lists of folders.
func (r *Roots) UnmarshalValue(v any) error {
	envs, ok := v.(*value.Dict)
	if !ok {
		return errors.New("must map environments to lists of folders, as in {base: [/srv/salt]}")
	}
	*r = nil
	for env, dirs := range envs.All() {
		root := Root{Env: value.Str(env)}
		items, isList := value.Items(dirs)
		if !isList && dirs != nil {
			return fmt.Errorf("must give a list of folders for %s, as in [%s]", root.Env, value.Str(dirs))
		}
		for _, item := range items {
			matches := []string{value.Str(item)}
			if strings.ContainsAny(matches[0], "*?[") {
				if found, err := expand(matches[0]); err == nil {
					matches = found
				}
			}
			root.Dirs = append(root.Dirs, matches...)
		}
		*r = append(*r, root)
	}
	return nil
}

// Dict returns the roots in the form of the option.
func (r Roots) Dict() *value.Dict {
	d := value.NewDict()
	for _, root := range r {
		d.Set(root.Env, value.StringList(root.Dirs))
	}
	return d
}
