package runners

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/fileserver/pyfs"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// ExtensionKinds are what Salt's master syncs, each from a folder of that name with a leading underscore.
var ExtensionKinds = strings.Fields(`modules cache clouds engines executors fileserver grains output pillar proxymodules
	queues renderers returners roster runners sdb serializers states thorium tokens tops utils wheel wrapper`)

// executableKinds are those of them that a master also runs as programs.
var executableKinds = []string{"modules", "runners"}

// masterKinds are those that only a master would load, so that Python which cannot run is worth a note.
var masterKinds = strings.Fields("runners pillar wheel tops fileserver roster tokens auth cache queues thorium")

func syncRunners() []runner {
	var others []string
	for _, kind := range ExtensionKinds[1:] {
		others = append(others, "saltutil.sync_"+strings.Replace(kind, "tokens", "eauth_tokens", 1))
	}
	return []runner{
		function.Define("saltutil.sync_all",
			"Fetch the plug-ins and executables of every kind, such as _modules and _runners, on every master.", syncAll),
		function.Define("saltutil.sync_modules", "Fetch those of one kind.", syncOne).
			Alias(append(others, "saltutil.sync_tokens")...),
	}
}

type syncArgs struct {
	Saltenv   []string `arg:"saltenv,comma" default:"base" doc:"Environments to look in; a later one wins."`
	Whitelist any      `arg:"extmod_whitelist" doc:"Only these names: a list, or one for each kind. By default the option."`
	Blacklist any      `arg:"extmod_blacklist" doc:"Not these names."`
}

func syncAll(ctx context.Context, e *Env, a syncArgs) (map[string][]string, error) {
	changed, err := e.syncEverywhere(ctx, a, ExtensionKinds)
	all := map[string][]string{}
	for _, kind := range ExtensionKinds {
		all[kind] = changed[kind]
	}
	return all, err
}

func syncOne(ctx context.Context, e *Env, a syncArgs) ([]string, error) {
	kind := e.function[strings.LastIndexByte(e.function, '_')+1:]
	changed, err := e.syncEverywhere(ctx, a, []string{kind})
	return changed[kind], err
}

// syncEverywhere returns what has changed on this master. The others sync too, or a pillar would depend on its master.
func (e *Env) syncEverywhere(ctx context.Context, a syncArgs, kinds []string) (map[string][]string, error) {
	if err := e.notePython(a.Saltenv); err != nil {
		return nil, err
	}
	request := subject.ExtensionSync{
		Kinds: kinds, Saltenvs: a.Saltenv, Whitelist: wire.Marshal(a.Whitelist), Blacklist: wire.Marshal(a.Blacklist),
	}
	changed, err := subject.SyncExtensions.CallNode(ctx, e.Conn, e.Members.Boot, request)
	peers := e.Members.Peers()
	for _, peer := range peers {
		if _, failed := subject.SyncExtensions.CallNode(ctx, e.Conn, peer.Boot, request); failed != nil {
			err = errors.Join(err, fmt.Errorf("the master %s has not synced: %w", peer.Name, failed))
		}
	}
	if away := e.Members.ExpectedPeers() - len(peers); away > 0 {
		e.note("%s of bus.peers cannot be reached: sync again once all are back", pytext.Count(away, "master"))
	}
	return changed, err
}

func (e *Env) notePython(saltenvs []string) error {
	_, missing := e.Python.Interpreter()
	if missing == nil {
		return nil
	}
	for _, saltenv := range saltenvs {
		for _, kind := range masterKinds {
			names, err := e.Files.Files(saltenv, "_"+kind+"/")
			if err != nil {
				return err
			}
			for _, name := range names {
				if path.Ext(name) == ".py" {
					e.note("salt://%s is Python for the master, and %v", name, missing)
				}
			}
		}
	}
	return nil
}

func (e *Env) syncHere(_ context.Context, request subject.ExtensionSync) (map[string][]string, error) {
	defer e.ReloadModules()
	return Sync(e.Config, e.Files, request, e.Python.Available())
}

// namesFor reads extmod_whitelist or extmod_blacklist for one kind, and reports whether it says anything of that kind.
func namesFor(kind string, given wire.Raw, option any) (names []string, isSet bool) {
	list := given.Value()
	if list == nil {
		list = option
	}
	if byKind, ok := list.(*value.Dict); ok {
		list = byKind.Get(kind)
	}
	for _, item := range value.AsList(list) {
		names = append(names, strings.Split(value.Str(item), ",")...)
	}
	return names, list != nil
}

// Sync makes the extensions in extension_modules those of the state tree, and returns the changed ones by kind.
// Unless withPython is set it leaves Python there alone, for a return to salt-master.
func Sync(
	cfg *config.Master, files *fileserver.Server, request subject.ExtensionSync, withPython bool,
) (map[string][]string, error) {
	changed := map[string][]string{}
	for _, kind := range request.Kinds {
		folder := syncedFolder{kind: kind, dir: filepath.Join(cfg.ExtensionModules, kind), withPython: withPython}
		wanted, err := folder.served(pyfs.Loadable(files), request.Saltenvs)
		if err != nil {
			return nil, err
		}
		only, limited := namesFor(kind, request.Whitelist, cfg.Opts.Get("extmod_whitelist"))
		barred, _ := namesFor(kind, request.Blacklist, cfg.Opts.Get("extmod_blacklist"))
		maps.DeleteFunc(wanted, func(file, _ string) bool {
			return limited && !slices.Contains(only, moduleOf(file)) || slices.Contains(barred, moduleOf(file))
		})
		written, err := folder.write(wanted)
		if err == nil && cfg.Opts.Get("clean_dynamic_modules") != false {
			err = folder.removeOthers(wanted)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot sync _%s: %w", kind, err)
		}
		for _, file := range written {
			changed[kind] = append(changed[kind], kind+"."+moduleOf(file))
		}
	}
	return changed, nil
}

func moduleOf(file string) string {
	return strings.ReplaceAll(strings.TrimSuffix(file, path.Ext(file)), "/", ".")
}

// syncedFolder is one kind's folder in extension_modules.
type syncedFolder struct {
	kind, dir  string
	withPython bool
}

// mayBeProgram reports whether a file below the folder is one if its content says so.
func (f syncedFolder) mayBeProgram(file string) bool {
	return slices.Contains(executableKinds, f.kind) && !strings.Contains(file, "/") && !pyhost.IsSource(file)
}

// served returns the content of each file that belongs in the folder, by its path there.
func (f syncedFolder) served(files *fileserver.Server, saltenvs []string) (map[string]string, error) {
	wanted := map[string]string{}
	for _, saltenv := range saltenvs {
		names, err := files.Files(saltenv, "_"+f.kind+"/")
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			file, inside := strings.CutPrefix(name, "_"+f.kind+"/")
			isPython := f.withPython && pyhost.IsSource(file)
			if !inside || !filepath.IsLocal(file) || !isPython && !f.mayBeProgram(file) {
				continue
			}
			found, err := files.Find(saltenv, "|"+name)
			var content []byte
			if found != nil {
				content, err = os.ReadFile(found.Path)
			}
			if err != nil {
				return nil, fmt.Errorf("cannot read salt://%s: %w", name, err)
			}
			text := string(content)
			if found != nil && (isPython || strings.HasPrefix(text, "#!") || strings.HasPrefix(text, "\x7fELF")) {
				wanted[file] = text
			}
		}
	}
	return wanted, nil
}

func (f syncedFolder) write(wanted map[string]string) (written []string, _ error) {
	for _, file := range slices.Sorted(maps.Keys(wanted)) {
		target := filepath.Join(f.dir, file)
		if old, err := os.ReadFile(target); err == nil && string(old) == wanted[file] {
			continue
		}
		if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
			return nil, err
		}
		mode := fs.FileMode(0o700)
		if pyhost.IsSource(file) {
			mode = 0o600
			pyhost.RemoveCompiled(target)
		}
		if err := atomicfile.Write(target, []byte(wanted[file]), mode); err != nil {
			return nil, err
		}
		written = append(written, file)
	}
	return written, nil
}

func (f syncedFolder) removeOthers(wanted map[string]string) error {
	return filepath.WalkDir(f.dir, func(target string, entry fs.DirEntry, _ error) error {
		file := strings.TrimPrefix(target, f.dir+"/")
		if _, isWanted := wanted[file]; isWanted || entry == nil || entry.IsDir() { // there may be no folder
			return nil
		}
		if f.withPython && pyhost.IsSource(file) {
			pyhost.RemoveCompiled(target)
			return os.Remove(target)
		}
		if f.mayBeProgram(file) && runsByItself(target) {
			return os.Remove(target)
		}
		return nil
	})
}
