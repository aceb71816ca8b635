// Package jinja renders Jinja2 templates as Salt does: sandboxed, with strict
// undefined values, the do and loop-control tags, and Salt's own tags, filters
// and tests. Templates compute on the values of package value, and call Python's
// methods on them.
//
// A template is parsed once into a tree whose local variables are resolved to
// slots. The trees are shared and keyed by their text. Each rendering is bounded
// by the Max constants and by its context, whatever the template does.
//
// Inside the package a fault travels as a panic, which [Env.Render] turns into
// an [*Error]. None reaches the code of a caller.
package jinja

import (
	"context"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/cache"
)

// The limits of one rendering, with all that it imports and includes.
const (
	// MaxText bounds any one string or value, and the output.
	MaxText = 64 << 20
	// MaxSteps bounds the turns of loops, and the calls.
	MaxSteps = 1 << 24
	// MaxWork bounds the sum of all that is made: a byte of text counts 1, an item of a list 16, and a step 64.
	// A rendering that holds under half as much in memory by then may go on.
	MaxWork = 1 << 30
	// MaxCopying bounds that sum in any case.
	MaxCopying = 8 << 30
	// MaxTime bounds the time spent outside salt[...] functions and file transfers.
	MaxTime = 20 * time.Second
	// MaxCalls bounds how deeply macros, includes, imports and recursive loops nest.
	MaxCalls = 200
	// MaxRange bounds the length of a range, as Jinja's sandbox does.
	MaxRange = 100_000
	// MaxIntBits bounds the size of an integer.
	MaxIntBits = 1 << 16
)

// Syntax holds the options of jinja_env. An empty delimiter is the usual one.
type Syntax struct {
	BlockStart, BlockEnd       string
	VariableStart, VariableEnd string
	CommentStart, CommentEnd   string
	LineStatement, LineComment string // prefixes; empty for none
	Newline                    string
	TrimBlocks, LstripBlocks   bool
	KeepTrailingNewline        bool
}

// Env is the setting in which a template renders.
type Env struct {
	Syntax Syntax
	// AllowUndefined makes an undefined value print as nothing and count as false.
	AllowUndefined bool
	// Globals are seen by every template, imported ones too. A value may be a [Lazy].
	// Templates may change the values, but not the map.
	Globals map[string]any
	// Load returns the text at a path, and its name for error messages. For a
	// missing file the error wraps [io/fs.ErrNotExist].
	Load func(ctx context.Context, path string) (text, name string, err error)
	// Filter returns a filter that is not built in, or nil. It may be nil itself.
	Filter func(name string) OutsideFilter
}

// OutsideFilter is a filter from outside this package. Its subject is its first argument.
type OutsideFilter func(ctx context.Context, args []any, kwargs *value.Dict) (any, error)

// Lazy is a global that is computed on use. It returns the same value each time.
type Lazy func() any

// Functions are what a template reaches through the value that [Salt] returns.
// The template may change what Call returns.
type Functions interface {
	Has(name string) bool
	Names() []string
	Call(ctx context.Context, name string, args []any, kwargs *value.Dict) (any, error)
}

// Filter returns a built-in filter as a function, for use as a global.
func Filter(name string) any { return tables().filters[name] }

// Gate is asked before each filter runs. Its error fails the template.
type Gate func(filter string) error

type gateKey struct{}

// WithGate sets the gate of all that is rendered under ctx.
func WithGate(ctx context.Context, gate Gate) context.Context {
	return context.WithValue(ctx, gateKey{}, gate)
}

// Render renders text, which is called name in errors.
func (e *Env) Render(ctx context.Context, name, text string) (out string, err error) {
	r := &run{ctx: ctx, env: e, deadline: time.Now().Add(MaxTime), out: make([]byte, 0, len(text)+len(text)/2)}
	r.gate, _ = ctx.Value(gateKey{}).(Gate)
	defer func() {
		if cause := recover(); cause != nil {
			out, err = "", r.explain(cause)
		}
	}()
	r.renderFile(r.compile(name, text), &instance{})
	return string(r.out), nil
}

// maxCachedText bounds the source of the templates kept.
const maxCachedText = 32 << 20

type cacheKey struct {
	text   string
	syntax Syntax
}

var templates = cache.New[cacheKey, *template](maxCachedText)

func (r *run) compile(name, text string) *file {
	key := cacheKey{text, r.env.Syntax}
	if t, known := templates.Get(key); known {
		return &file{name: name, template: t}
	}
	f := &file{name: name, template: &template{source: normalize(text, key.syntax)}}
	r.enter(f, "loaded")
	r.spend(len(text))
	parse(r, f.template, key.syntax)
	r.leave()
	templates.Add(key, f.template, len(text)+512)
	return f
}
