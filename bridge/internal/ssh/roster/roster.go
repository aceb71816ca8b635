// Package roster finds the SSH hosts that a target names.
//
// A faulty entry is that host's result, and the other hosts go on. No error quotes a password.
package roster

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/sdb"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/subprocess"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

// programTimeout bounds an executable roster and ansible-inventory.
const programTimeout = 2 * time.Minute

// Roster reads the rosters that Config names.
type Roster struct {
	Config *config.Master
	// Render renders a flat roster.
	Render func(ctx context.Context, path, text string) (any, error)
	// Conn leads to the master, and is nil if none runs.
	Conn *rpc.Conn
	// Python runs the rosters that are not built in. It may be nil.
	Python *pyhost.Host
}

// File returns the path of the roster file.
func (r Roster) File() string {
	return cmp.Or(r.Config.RosterFile, filepath.Join(r.Config.Dir, "roster"))
}

func (r Roster) kinds() map[string]func(context.Context, subject.Target) (*value.Dict, error) {
	return map[string]func(context.Context, subject.Target) (*value.Dict, error){
		"flat": r.flat, "sshconfig": r.sshConfig, "ansible": r.ansible, "cache": r.cache,
	}
}

// Check returns why the roster option cannot be served, or nil.
func (r Roster) Check() error {
	for name := range strings.SplitSeq(r.Config.Roster, ",") {
		if _, err := r.reader(strings.TrimSpace(name)); err != nil {
			return err
		}
	}
	return nil
}

// Hosts returns the hosts that t names, in the roster's order.
func (r Roster) Hosts(ctx context.Context, t subject.Target) ([]Host, error) {
	entries := value.NewDict()
	for name := range strings.SplitSeq(r.Config.Roster, ",") {
		read, err := r.reader(strings.TrimSpace(name))
		if err != nil {
			return nil, err
		}
		found, err := read(ctx, t)
		if err != nil {
			return nil, err
		}
		entries.Update(found)
	}
	var hosts []Host
	for id, entry := range entries.All() {
		hosts = append(hosts, newHost(r.Config, value.Str(id), entry))
	}
	return hosts, nil
}

// Direct returns a host that no roster lists.
func (r Roster) Direct(address string) Host { return newHost(r.Config, address, nil) }

func (r Roster) flat(ctx context.Context, t subject.Target) (*value.Dict, error) {
	path, err := filepath.Abs(r.File())
	if err != nil {
		return nil, err
	}
	var text string
	isProgram := subprocess.Is(path)
	if !isProgram {
		text, err = textfile.Read(path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the roster: %w; write one, or name another with --roster-file", err)
	}
	var data any
	if isProgram {
		if text, err = subprocess.Run(ctx, subprocess.Spec{Args: []string{path}, Timeout: programTimeout}); err == nil {
			data, err = yaml.Load(text)
		}
	} else {
		data, err = r.Render(ctx, path, text)
	}
	if err != nil {
		// The lines after the first quote the file, passwords and all.
		first, _, _ := strings.Cut(err.Error(), "\n")
		return nil, fmt.Errorf("cannot use the roster %s: %s", path, first)
	}
	all, ok := data.(*value.Dict)
	if !ok && value.Truth(data) {
		return nil, fmt.Errorf("the roster %s must map ids to hosts, and is a %s", path, value.TypeName(data))
	}
	found, err := r.match(all, t)
	// Only this roster is the operator's own text. In the cache roster a minion could name any secret of the master.
	resolver := sdb.Resolver{Opts: r.Config.Opts, Python: r.Python}
	for id, entry := range found.Clone().All() {
		resolved, fault := resolver.Resolve(ctx, entry)
		if fault != nil {
			resolved = fmt.Errorf("the roster holds an sdb:// address that cannot be resolved: %w", fault)
		}
		found.Set(id, resolved)
	}
	return found, err
}

// match keeps the entries whose ids t names.
func (r Roster) match(all *value.Dict, t subject.Target) (*value.Dict, error) {
	expression := t.Expression.Value()
	kind := cmp.Or(t.Type, "glob")
	if kind == "nodegroup" {
		group, ok := r.Config.SSHListNodegroups.Lookup(expression)
		if !ok {
			return nil, fmt.Errorf("ssh_list_nodegroups has no group %s", value.Str(expression))
		}
		expression, kind = group, "list"
	}
	if !slices.Contains([]string{"glob", "list", "pcre"}, kind) {
		return nil, fmt.Errorf("a roster knows only ids, so it cannot judge a %s target: use a glob, a list, "+
			"a regular expression or a nodegroup, or the cache roster", kind)
	}
	matcher, err := target.Compile(expression, kind, target.Options{})
	if err != nil {
		return nil, err
	}
	found := value.NewDict()
	for id, entry := range all.All() {
		if matcher.Matches(target.Minion{ID: value.Str(id)}) {
			found.Set(value.Str(id), entry)
		}
	}
	return found, nil
}
