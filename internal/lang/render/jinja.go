package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/jinja"
	"github.com/natron-salt/natron/internal/python/value"
)

// jinja renders text. As a renderer, it defines sls and the variables that follow from it.
func (s *Scope) jinja(ctx context.Context, text string, src *Source, asRenderer bool) (string, error) {
	saltenv := src.saltenv()
	globals := s.globals()
	globals["saltenv"] = saltenv
	sls := src.SLS
	if own, ok := src.Vars.Get("sls").(string); ok {
		sls = own
	}
	if asRenderer || src.Vars.Has("sls") {
		addSLSVars(globals, src.Path, sls)
	}
	for name, v := range src.Vars.All() {
		globals[value.Str(name)] = lazyCopy(v)
	}
	env := jinja.Env{Syntax: s.syntax(sls != ""), AllowUndefined: value.Truth(s.Opts.Get("allow_undefined")), Globals: globals}
	env.Filter = s.pythonFilter
	if s.Files != nil {
		env.Load = func(ctx context.Context, name string) (string, string, error) {
			if path.IsAbs(name) {
				text, err := s.hostFile(path.Clean(name))
				return text, name, err
			}
			text, _, err := s.Files(ctx, saltenv, name)
			return text, name, err
		}
	}
	out, err := env.Render(ctx, src.name(), text)
	if err == nil && strings.HasSuffix(text, "\n") {
		out += "\n"
	}
	return out, err
}

// ErrOutsideRoots is the fault of a file that a template on a master may not import.
var ErrOutsideRoots = errors.New("lies outside pillar_roots and file_roots")

// hostFile reads an import by its full path. On a master it must lie in the roots, since a grain may be part of the name.
func (s *Scope) hostFile(name string) (string, error) {
	info, err := os.Stat(name)
	switch {
	case !s.HostFiles && !s.inRoots(name):
		return "", fmt.Errorf("%s %w, so it is not imported here; move it there, or use salt['file.read']",
			name, ErrOutsideRoots)
	case err != nil:
		return "", err
	case !info.Mode().IsRegular() || info.Size() > fileserver.MaxTextSize:
		return "", fmt.Errorf("%s is not a regular file, or is over %d MiB", name, fileserver.MaxTextSize>>20)
	}
	text, err := os.ReadFile(name)
	return string(text), err
}

func (s *Scope) inRoots(name string) bool {
	for _, option := range []string{"pillar_roots", "file_roots"} {
		for _, list := range s.Opts.Dict(option).All() {
			dirs, _ := value.Items(list)
			if slices.ContainsFunc(dirs, func(dir any) bool { return strings.HasPrefix(name, path.Clean(value.Str(dir))+"/") }) {
				return true
			}
		}
	}
	return false
}

func lazyCopy(v any) any {
	switch v.(type) {
	case *value.Dict, *value.List, value.Tuple:
		return jinja.Lazy(sync.OnceValue(func() any { return value.CopyAliased(v) }))
	}
	return v
}

// Salt returns the value that templates know as salt.
func (s *Scope) Salt() any {
	if s.Functions == nil {
		return jinja.Salt(nil)
	}
	return jinja.Salt(guarded{s.Functions, s.Owned})
}

// guarded copies results, since a function may return what its daemon keeps.
type guarded struct {
	Functions
	owned bool
}

func (g guarded) HasModule(name string) bool { return jinja.HasModule(g.Functions, name) }

// Call makes no copy for the functions that return only parts of their
// arguments, of grains or of pillar. Trees change those results, and expect to find the change.
func (g guarded) Call(ctx context.Context, name string, args []any, kwargs *value.Dict) (any, error) {
	result, err := g.Functions.Call(ctx, name, args, kwargs)
	switch name {
	case "grains.filter_by", "pillar.filter_by", "match.filter_by", "slsutil.update", "slsutil.merge", "slsutil.merge_all", "defaults.merge", "defaults.update":
		return result, err
	case "grains.get", "pillar.get":
		if g.owned {
			return result, err
		}
	}
	return value.CopyAliased(result), err
}

// globals returns a new map of what every template of the scope sees.
func (s *Scope) globals() map[string]any {
	if s.shared == nil {
		s.shared = map[string]any{"salt": s.Salt(), "opts": lazyCopy(s.Opts), "proxy": &value.Dict{}}
		for name, d := range map[string]*value.Dict{"grains": s.Grains, "pillar": s.Pillar} {
			if s.shared[name] = d; !s.Owned || d == nil {
				s.shared[name] = lazyCopy(d)
			}
		}
	}
	globals := make(map[string]any, 24)
	maps.Copy(globals, s.shared)
	return globals
}

// addSLSVars follows generate_sls_context in salt/utils/templates.py.
func addSLSVars(vars map[string]any, file, sls string) {
	vars["sls"] = sls
	dir := strings.TrimRight(strings.ReplaceAll(sls, ".", "/"), "/")
	if file != "" {
		vars["tplpath"] = file
		own := path.Base(file)
		switch {
		case sls == "":
		case strings.HasSuffix("/"+file, "/"+dir+"/init.sls"):
			own = dir + "/init.sls"
		case strings.HasSuffix(file, dir+".sls"):
			own = dir + ".sls"
		default:
			vars["tplfile"], vars["tpldir"] = sls, path.Dir(sls)
			return
		}
		dir = own[:max(0, strings.LastIndexByte(own, '/'))]
		vars["tplfile"], vars["tpldir"], vars["tpldot"] = own, cmp.Or(dir, "."), strings.ReplaceAll(dir, "/", ".")
	}
	vars["slspath"] = dir
	for name, separator := range map[string]string{"slsdotpath": ".", "slscolonpath": ":", "sls_path": "_"} {
		vars[name] = strings.ReplaceAll(dir, "/", separator)
	}
}

// syntax reads jinja_sls_env for an SLS file, and jinja_env for any other.
func (s *Scope) syntax(isSLS bool) jinja.Syntax {
	option := "jinja_env"
	if isSLS {
		option = "jinja_sls_env"
	}
	var syntax jinja.Syntax
	for key, v := range s.Opts.Dict(option).All() {
		texts := map[string]*string{
			"block_start_string": &syntax.BlockStart, "block_end_string": &syntax.BlockEnd,
			"variable_start_string": &syntax.VariableStart, "variable_end_string": &syntax.VariableEnd,
			"comment_start_string": &syntax.CommentStart, "comment_end_string": &syntax.CommentEnd,
			"line_statement_prefix": &syntax.LineStatement, "line_comment_prefix": &syntax.LineComment,
			"newline_sequence": &syntax.Newline,
		}
		switch name := strings.ToLower(value.Str(key)); {
		case name == "trim_blocks":
			syntax.TrimBlocks = value.Truth(v)
		case name == "lstrip_blocks":
			syntax.LstripBlocks = value.Truth(v)
		case name == "keep_trailing_newline":
			syntax.KeepTrailingNewline = value.Truth(v)
		case texts[name] != nil:
			*texts[name], _ = value.Text(v)
		default:
			s.log().Warn("Jinja2 environment option is not recognized", "option", option, "key", name)
		}
	}
	syntax.TrimBlocks = syntax.TrimBlocks || value.Truth(s.Opts.Get("jinja_trim_blocks"))
	syntax.LstripBlocks = syntax.LstripBlocks || value.Truth(s.Opts.Get("jinja_lstrip_blocks"))
	return syntax
}
