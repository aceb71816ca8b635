// Package render turns SLS files and file templates into data or text, through
// Salt's renderer chains: jinja, yaml, json and gpg, and any other through the Python host.
//
// A [Scope] is one run, such as a highstate or one minion's pillar. As in Salt,
// what a template does to grains, pillar or opts is seen by later templates of
// the same scope; it is never seen outside it. Compiled templates are shared by
// all scopes and are keyed by their text, so none is ever stale.
package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/jinja"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

// Functions are the execution functions that templates reach as salt[...].
type Functions interface {
	// Has reports whether there is a function such as "pillar.get".
	Has(name string) bool
	// Names lists them all.
	Names() []string
	// Call runs one. Kwargs may be nil. Templates get a copy of any result that may be shared.
	Call(ctx context.Context, name string, args []any, kwargs *value.Dict) (any, error)
}

// Files reads the file at a path below salt://, for imports and includes. It
// also returns where the file lies on disk, if anywhere. For a missing file the
// error wraps [io/fs.ErrNotExist].
type Files func(ctx context.Context, saltenv, name string) (text, fullPath string, err error)

// FilesOf reads from a local file server.
func FilesOf(server *fileserver.Server) Files {
	return func(_ context.Context, saltenv, name string) (string, string, error) {
		return server.Text(saltenv, name)
	}
}

// Scope is what the templates of one run see. Every field may be left out. A
// scope serves one goroutine at a time.
type Scope struct {
	// Opts is the variable opts. It also supplies the settings: renderer,
	// renderer_whitelist, renderer_blacklist, jinja_env, jinja_sls_env,
	// jinja_trim_blocks, jinja_lstrip_blocks, allow_undefined and those of gpg.
	Opts           *value.Dict
	Grains, Pillar *value.Dict
	// Owned says that Grains and Pillar belong to this run alone, so that
	// templates get the dicts themselves. Otherwise they get copies.
	Owned     bool
	Files     Files
	Functions Functions
	// HostFiles lets templates import any file of this host by its full path.
	HostFiles bool
	Log       hclog.Logger

	shared map[string]any // salt, opts, grains and pillar, as templates see them
}

// Source is a file or a string to render.
type Source struct {
	Text string
	// Name stands in error messages, such as "salt://web/init.sls". The default is Path.
	Name string
	// Path is the variable tplpath. If it ends in the file that SLS names, then
	// tpldir, slspath and their kin follow from it.
	Path    string
	Saltenv string // the default is base
	SLS     string
	// Vars are further variables, and win over the built-in ones.
	Vars *value.Dict
	// Renderer replaces the renderer option, for a text with no #! line.
	Renderer string
	// KeyLines, if not nil, receives the line of each top-level YAML key.
	KeyLines map[string]int
}

func (src *Source) name() string { return cmp.Or(src.Name, src.Path, "<string>") }

func (src *Source) saltenv() string { return cmp.Or(src.Saltenv, "base") }

// Render runs src through the chain on its #! line, or else the default chain,
// and returns what the last renderer made: text for jinja, data for yaml.
func (s *Scope) Render(ctx context.Context, src Source) (any, error) {
	if strings.TrimSpace(src.Text) == "" {
		return &value.Dict{}, nil
	}
	if fault, ok := errors.AsType[*yaml.Error](yaml.CheckEncoding(src.Text)); ok { // or no Jinja tag would be seen
		return nil, &DataError{File: src.name(), Problem: fault.Problem, Line: fault.Line}
	}
	src.Text = strings.TrimPrefix(src.Text, byteOrderMark)
	data, err := s.Chain(ctx, s.chainOf(&src), src.Text, src)
	if text, ok := data.(string); ok && strings.Contains(src.Text, "\r\n") && !strings.Contains(text, "\r\n") {
		data = strings.ReplaceAll(text, "\n", "\r\n")
	}
	return data, err
}

const byteOrderMark = "\uFEFF"

func (s *Scope) chainOf(src *Source) string {
	if rest, ok := strings.CutPrefix(strings.TrimPrefix(src.Text, byteOrderMark), "#!"); ok && !strings.HasPrefix(rest, "/") {
		chain, _, _ := strings.Cut(rest, "\n")
		chain, _, _ = strings.Cut(chain, "\r")
		return chain
	}
	return cmp.Or(src.Renderer, s.Opts.Text("renderer"), "jinja|yaml")
}

// steps yields each renderer of a chain, with its argument.
func steps(chain string) iter.Seq2[string, string] {
	chain = strings.TrimSpace(chain)
	if format, ok := strings.CutSuffix(chain, "_jinja"); ok { // the old spelling
		chain = "jinja|" + format
	}
	return func(yield func(string, string) bool) {
		for step := range strings.SplitSeq(chain, "|") {
			if name, argument, _ := strings.Cut(strings.TrimSpace(step), " "); !yield(name, argument) {
				return
			}
		}
	}
}

// Inspect tells what src asks for, and runs nothing. Its error is one that Render would meet whatever the data.
func (s *Scope) Inspect(ctx context.Context, src Source) (uses jinja.Uses, err error) {
	for name, argument := range steps(s.chainOf(&src)) {
		if _, err := s.permitted(name, argument, src.name()); err != nil {
			return uses, fmt.Errorf("%s: %w", src.name(), err)
		}
		if name == "jinja" {
			uses, err = s.InspectTemplate(ctx, src)
		}
	}
	return uses, err
}

// InspectTemplate is Inspect for a text that is Jinja whatever its first line says.
func (s *Scope) InspectTemplate(ctx context.Context, src Source) (jinja.Uses, error) {
	return jinja.Inspect(ctx, src.name(), src.Text, s.syntax(src.SLS != ""))
}

// Chain runs data through a chain such as "jinja|yaml" or "gpg", in place of src.Text.
func (s *Scope) Chain(ctx context.Context, chain string, data any, src Source) (any, error) {
	ctx, end := pyhost.Join(ctx)
	defer end()
	for name, argument := range steps(chain) {
		isPython, err := s.permitted(name, argument, src.name())
		if err != nil {
			return nil, fmt.Errorf("%s: %w", src.name(), err)
		}
		if isPython {
			data, err = s.pythonStep(ctx, name, argument, data, &src)
		} else {
			data, err = s.step(ctx, name, data, &src)
		}
		if err != nil {
			return nil, err
		}
	}
	return data, nil
}

// Template renders src as file.managed does for its template argument: through
// that one engine, with no regard to a #! line, and with no sls variables.
func (s *Scope) Template(ctx context.Context, engine string, src Source) (string, error) {
	ctx, end := pyhost.Join(ctx)
	defer end()
	if engine != "jinja" {
		return s.pythonTemplate(ctx, engine, &src)
	}
	return s.jinja(ctx, src.Text, &src, false)
}

// permitted returns why a renderer cannot be used, and else whether it is Python.
func (s *Scope) permitted(name, argument, file string) (isPython bool, err error) {
	listed := func(option string) (has, set bool) {
		names, _ := value.Items(s.Opts.Get(option))
		return slices.Contains(names, any(name)), len(names) > 0
	}
	if has, set := listed("renderer_whitelist"); set && !has {
		return false, fmt.Errorf("the renderer %q is not in renderer_whitelist", name)
	}
	if has, _ := listed("renderer_blacklist"); has {
		return false, fmt.Errorf("the renderer %q is in renderer_blacklist", name)
	}
	if isPython, err = s.isPython(name, file); isPython || err != nil {
		return isPython, err
	}
	if argument = strings.TrimSpace(argument); name == "jinja" && argument != "" && argument != "-s" {
		return false, fmt.Errorf("Unknown renderer option: %s", argument)
	}
	return false, nil
}

func (s *Scope) step(ctx context.Context, name string, data any, src *Source) (any, error) {
	if name == "gpg" {
		plain, err := s.Decrypt(ctx, data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", src.name(), err)
		}
		return plain, nil
	}
	text, ok := value.Text(data)
	if !ok {
		return nil, fmt.Errorf("%s: the %s renderer reads text, but the renderer before it made a %s; check their order",
			src.name(), name, value.TypeName(data))
	}
	switch name {
	case "jinja":
		return s.jinja(ctx, text, src, true)
	case "json":
		return loadJSON(text, src)
	}
	return loadYAML(text, src)
}

func loadYAML(text string, src *Source) (any, error) {
	var data any
	var err error
	if src.KeyLines == nil {
		data, err = yaml.LoadRecurring(text, true)
	} else {
		data, err = yaml.LoadWith(text, yaml.LoadOptions{Ordered: true, KeyLines: src.KeyLines})
	}
	if fault, ok := errors.AsType[*yaml.Error](err); ok {
		return nil, &DataError{src.name(), fault.Problem, fault.Line, fault.Column, text, text != src.Text}
	}
	if err == nil && !value.Truth(data) {
		data = &value.Dict{}
	}
	return data, err
}

func loadJSON(text string, src *Source) (any, error) {
	rendered := text != src.Text
	if strings.HasPrefix(text, "#!") {
		_, text, _ = strings.Cut(text, "\n")
		text = "\n" + text
	}
	if strings.TrimSpace(text) == "" {
		return &value.Dict{}, nil
	}
	data, err := pyjson.Loads(text)
	if fault, ok := errors.AsType[*pyjson.Error](err); ok {
		return nil, &DataError{src.name(), fault.Problem, fault.Line, fault.Column, text, rendered}
	}
	return data, err
}

// DataError is a fault in YAML or JSON.
type DataError struct {
	File, Problem string
	Line, Column  int
	text          string
	rendered      bool
}

// Brief is the message without the line's text, which may hold a secret.
func (e *DataError) Brief() string {
	where := fmt.Sprintf("%s; line %d", e.Problem, e.Line)
	if e.Column > 0 {
		where += fmt.Sprintf(", column %d", e.Column)
	}
	if e.rendered {
		return where + " of the text that " + e.File + " renders to"
	}
	return where + " of " + e.File
}

func (e *DataError) Error() string {
	lines := strings.Split(e.text, "\n")
	if e.text == "" || e.Line < 1 || e.Line > len(lines) {
		return e.Brief()
	}
	return fmt.Sprintf("%s\n\n%.300s    <======================", e.Brief(), lines[e.Line-1])
}

func (s *Scope) log() hclog.Logger {
	if s.Log == nil {
		return hclog.NewNullLogger()
	}
	return s.Log
}
