package runners

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
)

// extensionKinds are what Salt's master syncs, each from a folder of that name with a leading underscore.
var extensionKinds = strings.Fields(`modules cache clouds engines executors fileserver grains output pillar proxymodules
	queues renderers returners roster runners sdb serializers states thorium tokens tops utils wheel wrapper`)

// executableKinds are those of them that a master runs as programs.
var executableKinds = []string{"modules", "runners"}

// masterKinds are those that only a master would load, so that Python in them is worth a note.
var masterKinds = strings.Fields("runners pillar wheel tops fileserver roster tokens auth cache queues thorium")

func syncRunners() []runner {
	var others []string
	for _, kind := range extensionKinds {
		if !slices.Contains(executableKinds, kind) {
			others = append(others, "saltutil.sync_"+kind)
		}
	}
	return []runner{
		function.Define("saltutil.sync_all",
			"Fetch the executables in _modules and _runners on every master, and name the Python that cannot run.",
			syncAll),
		function.Define("saltutil.sync_modules", "Fetch the executables in _modules.", syncer("modules")),
		function.Define("saltutil.sync_runners", "Fetch the executables in _runners.", syncer("runners")),
		function.Define("saltutil.sync_eauth_tokens", "Fetch nothing, and name the Python that cannot run.", syncer()).
			Alias(others...),
	}
}

type syncArgs struct {
	Saltenv   []string `arg:"saltenv,comma" default:"base" doc:"Environments to look in; a later one wins."`
	Whitelist any      `arg:"extmod_whitelist" doc:"Only these names: a list, or one for each kind. By default the option."`
	Blacklist any      `arg:"extmod_blacklist" doc:"Not these names."`
}

func syncAll(ctx context.Context, e *Env, a syncArgs) (map[string][]string, error) {
	changed, err := e.syncEverywhere(ctx, a, executableKinds)
	all := map[string][]string{}
	for _, kind := range extensionKinds {
		all[kind] = changed[kind]
	}
	return all, err
}

func syncer(kinds ...string) func(context.Context, *Env, syncArgs) ([]string, error) {
	return func(ctx context.Context, e *Env, a syncArgs) ([]string, error) {
		changed, err := e.syncEverywhere(ctx, a, kinds)
		return slices.Concat(slices.Collect(maps.Values(changed))...), err
	}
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
	for _, saltenv := range saltenvs {
		for _, kind := range masterKinds {
			names, err := e.Files.Files(saltenv, "_"+kind+"/")
			if err != nil {
				return err
			}
			for _, name := range names {
				if path.Ext(name) == ".py" {
					e.note("salt://%s is Python for the master, which Natron cannot run", name)
				}
			}
		}
	}
	return nil
}

func (e *Env) syncHere(_ context.Context, request subject.ExtensionSync) (map[string][]string, error) {
	defer e.ReloadModules()
	return Sync(e.Config, e.Files, request)
}

// Sync makes the programs in extension_modules those of the state tree, and returns the changed ones by kind.
// It leaves Python there alone, for a return to salt-master.
func Sync(cfg *config.Master, files *fileserver.Server, request subject.ExtensionSync) (map[string][]string, error) {
	changed := map[string][]string{}
	for _, kind := range request.Kinds {
		programs, err := programsOf(files, kind, request.Saltenvs)
		if err != nil {
			return nil, err
		}
		only, limited := namesFor(kind, request.Whitelist, cfg.Opts.Get("extmod_whitelist"))
		barred, _ := namesFor(kind, request.Blacklist, cfg.Opts.Get("extmod_blacklist"))
		maps.DeleteFunc(programs, func(file, _ string) bool {
			return limited && !slices.Contains(only, stem(file)) || slices.Contains(barred, stem(file))
		})
		dir := filepath.Join(cfg.ExtensionModules, kind)
		written, err := writePrograms(dir, programs)
		if err == nil && cfg.Opts.Get("clean_dynamic_modules") != false {
			err = removeOthers(dir, programs)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot sync _%s: %w", kind, err)
		}
		for _, file := range written {
			changed[kind] = append(changed[kind], kind+"."+stem(file))
		}
	}
	return changed, nil
}

func stem(file string) string { return strings.TrimSuffix(file, path.Ext(file)) }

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

// programsOf returns the text of each program directly in a kind's folder, by its file's name.
func programsOf(files *fileserver.Server, kind string, saltenvs []string) (map[string]string, error) {
	programs := map[string]string{}
	for _, saltenv := range saltenvs {
		names, err := files.Files(saltenv, "_"+kind+"/")
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			folder, file := path.Split(name)
			if folder != "_"+kind+"/" || isPython(file) {
				continue
			}
			text, err := readServed(files, saltenv, name)
			if err != nil {
				return nil, fmt.Errorf("cannot read salt://%s: %w", name, err)
			}
			if strings.HasPrefix(text, "#!") || strings.HasPrefix(text, "\x7fELF") {
				programs[file] = text
			}
		}
	}
	return programs, nil
}

func readServed(files *fileserver.Server, saltenv, name string) (string, error) {
	file, err := files.Find(saltenv, name)
	if file == nil {
		return "", err
	}
	data, err := os.ReadFile(file.Path)
	return string(data), err
}

func isPython(file string) bool {
	return slices.Contains([]string{".py", ".pyx", ".so", ".zip"}, path.Ext(file))
}

func writePrograms(dir string, programs map[string]string) (written []string, _ error) {
	for _, file := range slices.Sorted(maps.Keys(programs)) {
		target := filepath.Join(dir, file)
		if old, err := os.ReadFile(target); err == nil && string(old) == programs[file] {
			continue
		}
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		if err := atomicfile.Write(target, []byte(programs[file]), 0o700); err != nil {
			return nil, err
		}
		written = append(written, file)
	}
	return written, nil
}

func removeOthers(dir string, programs map[string]string) (err error) {
	entries, _ := os.ReadDir(dir) // there is none until a program is synced
	for _, entry := range entries {
		target := filepath.Join(dir, entry.Name())
		if _, wanted := programs[entry.Name()]; !wanted && !isPython(target) && runsByItself(target) {
			err = errors.Join(err, os.Remove(target))
		}
	}
	return err
}
