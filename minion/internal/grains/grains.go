// Package grains detects the facts about a host that Salt calls grains, from
// the same files and programs as salt/grains/core.py, and keeps the grains file.
package grains

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/internal/sys/textfile"
	"github.com/natron-salt/natron/internal/sys/version"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/command"
)

// probeTimeout bounds each program that detection runs.
const probeTimeout = 10 * time.Second

// probe is the host as detection sees it. Tests give it another root.
type probe struct {
	ctx    context.Context
	config *config.Minion
	runner command.Runner
	root   string
}

func (p probe) read(path string) string {
	text, _ := os.ReadFile(p.root + path)
	return strings.ToValidUTF8(string(text), "\uFFFD")
}

func (p probe) exists(path string) bool {
	_, err := os.Stat(p.root + path)
	return err == nil
}

// output returns what a program prints, and whether it exists and succeeded.
func (p probe) output(args ...string) (string, bool) {
	if p.runner.Which(args[0]) == "" {
		return "", false
	}
	result, err := p.runner.Run(p.ctx, command.Spec{Args: args, Dir: "/", Timeout: probeTimeout})
	return result.Stdout, err == nil && result.Retcode == 0
}

// Detect returns the core grains. Its parts run side by side.
func Detect(ctx context.Context, cfg *config.Minion, runner command.Runner) *value.Dict {
	p := probe{ctx: ctx, config: cfg, runner: runner}
	parts := []func() *value.Dict{p.process, p.names, p.network, p.kernel, p.services, p.distribution, p.hardware, p.virtual, p.storage}
	found := make([]*value.Dict, len(parts))
	var group sync.WaitGroup
	for i, part := range parts {
		group.Go(func() { found[i] = part() })
	}
	group.Wait()
	grains := value.SizedDict(100)
	for _, part := range found {
		grains.Update(part)
	}
	return grains
}

func (p probe) process() *value.Dict {
	cwd, _ := os.Getwd()
	user := account.Current()
	group, _ := account.GroupWithID(os.Getegid())
	id := sha256.Sum256([]byte(p.config.ID))
	path := strings.TrimSpace(os.Getenv("PATH"))
	zone, _ := time.Now().Zone()
	var language, encoding any
	if name, charset, ok := strings.Cut(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG"), "C.UTF-8"), "."); ok {
		// Python names the C locale en_US.
		language, encoding = strings.Replace("."+name+".", ".C.", ".en_US.", 1), strings.Replace(strings.ToUpper(charset), "UTF8", "UTF-8", 1)
		language = strings.Trim(language.(string), ".")
	}
	return value.NewDict(
		"id", p.config.ID, "master", p.config.Opts.Get("master"),
		"server_id", int(binary.BigEndian.Uint32(id[28:])&(1<<31-1)),
		"saltversion", version.Salt, "saltversioninfo", value.NewList(dotted(version.Salt)...), "natronversion", version.Natron,
		// Formulas read this to tell Python 2 from 3; it is that of the Salt release followed.
		"pythonversion", value.NewList(3, 11, 0, "final", 0),
		"cwd", cwd, "path", path, "systempath", value.StringList(strings.Split(path, ":")), "shell", command.DefaultShell(),
		"username", user.Name, "uid", user.UID, "groupname", group.Name, "gid", os.Getegid(), "pid", os.Getpid(),
		"locale_info", value.NewDict("defaultlanguage", language, "defaultencoding", encoding, "detectedencoding", "utf-8", "timezone", zone))
}

// dotted splits a version, with numbers as numbers.
func dotted(text string) []any {
	var parts []any
	for part := range strings.SplitSeq(text, ".") {
		if n, err := strconv.ParseUint(part, 10, 62); err == nil {
			parts = append(parts, int(n))
		} else {
			parts = append(parts, part)
		}
	}
	return parts
}

func filePath(cfg *config.Minion) string { return filepath.Join(cfg.Dir, "grains") }

// ReadFile returns the content of the grains file, which may be absent.
func ReadFile(cfg *config.Minion) (*value.Dict, error) {
	text, err := textfile.Read(filePath(cfg))
	if cfg.Dir == "" || errors.Is(err, fs.ErrNotExist) {
		return value.NewDict(), nil
	} else if err != nil {
		return nil, err
	}
	doc, err := yaml.Load(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not valid YAML: %w", filePath(cfg), err)
	}
	grains, ok := doc.(*value.Dict)
	if !ok && doc != nil {
		return nil, fmt.Errorf("%s holds a %s; write lines of the form 'name: value'", filePath(cfg), value.TypeName(doc))
	}
	return grains.Clone(), nil
}

// WriteFile replaces the grains file, and keeps its mode.
func WriteFile(cfg *config.Minion, grains *value.Dict) error {
	text, err := yaml.Dump(grains, yaml.DumpOptions{NoAnchors: true})
	if err != nil {
		return err
	}
	if cfg.Dir == "" {
		return errors.New("there is no configuration folder to hold a grains file")
	}
	path, mode := filePath(cfg), fs.FileMode(0o644)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	return atomicfile.Write(path, []byte(text), mode)
}

// Combine lays each layer over those before it, and the grains option over all.
func Combine(cfg *config.Minion, layers ...*value.Dict) *value.Dict {
	grains := value.NewDict()
	for i, layer := range append(layers, cfg.Grains) {
		layer = layer.Copy()
		for _, key := range layer.Keys() {
			for _, pattern := range cfg.GrainsBlacklist {
				if i < len(layers) && fnmatch.Match(pattern, value.Str(key)) {
					layer.Delete(key)
				}
			}
		}
		if cfg.GrainsDeepMerge {
			value.MergeInto(grains, layer, value.Recurse, false)
		} else {
			grains.Update(layer)
		}
	}
	return grains
}
