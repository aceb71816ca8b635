package jinja

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// run is one rendering.
type run struct {
	ctx  context.Context
	env  *Env
	gate Gate
	out  []byte

	file   *file // where we are, for errors
	offset int
	stack  []site

	work, nextCheck int
	steps           int
	forgiven        int64              // the work that has been taken out of work
	heapSeenAt      int                // the work at the last look at the heap
	leastHeap       int                // the fewest live bytes that the process has had at those looks
	growing         []*strings.Builder // the texts that were last appended to
	deadline        time.Time

	loaded     map[string]*file
	pathVars   map[string]any // tpldir and its kin, as of the last file loaded
	autoescape bool
	safe       map[textID]struct{}
	groups     map[*any]bool // the pairs that groupby made, by their first item
}

// file is a template under the name it was loaded by.
type file struct {
	*template
	name   string
	dir    string
	module *module // its import without context, which all importers share
}

type site struct {
	file   *file
	offset int
	how    string
}

// instance is one execution of a template, together with those it extends.
type instance struct {
	vars      map[string]any
	imported  map[string]bool // variables that are not passed on to importers
	inherited map[string]any  // the context; never changed
	blocks    map[string][]block
	extends   *file
}

// frame holds the local variables of one scope. An unset slot is nil, so None is stored as none.
type frame struct {
	slots  []any
	scope  *scope
	parent *frame
	*instance
	interrupted flow // by a break or continue within a captured block, whose statement is then dropped
}

func (f *frame) takeInterruption() (next flow) {
	next, f.interrupted = f.interrupted, onward
	return next
}

type none struct{}

func (f *frame) child(s *scope) *frame {
	return &frame{slots: make([]any, len(s.names)), scope: s, parent: f, instance: f.instance}
}

func (f *frame) store(index int, v any) {
	if v == nil {
		v = none{}
	}
	f.slots[index] = v
}

func fromSlot(v any) any {
	if v == (none{}) {
		return nil
	}
	return v
}

// visible returns all the variables that f adds to the globals, as they are now.
func (f *frame) visible(r *run) map[string]any {
	vars := make(map[string]any, len(f.inherited)+len(f.vars))
	maps.Copy(vars, f.inherited)
	maps.Copy(vars, f.vars)
	f.addLocals(vars)
	r.spend(len(vars) * itemCost)
	return vars
}

func (f *frame) addLocals(vars map[string]any) {
	if f.parent != nil {
		f.parent.addLocals(vars)
	}
	for i, v := range f.slots {
		if v != nil {
			vars[f.scope.names[i]] = fromSlot(v)
		}
	}
}

func (r *run) global(name string) (any, bool) {
	v, ok := r.env.Globals[name]
	if lazy, isLazy := v.(Lazy); isLazy {
		v = lazy()
	}
	return v, ok
}

// outside runs what is not the template's own work, with the clock stopped.
func (r *run) outside(work func()) {
	start := time.Now()
	work()
	check(context.Cause(r.ctx)) // the cause names the limit, which the error of a stopped function does not
	r.deadline = r.deadline.Add(time.Since(start))
}

func (r *run) write(text string) {
	if len(r.out)+len(text) > MaxText {
		fail("the output passes the size limit of %d MiB", MaxText>>20)
	}
	r.spend(len(text))
	r.out = append(r.out, text...)
}

// capture returns what render writes, in place of writing it.
func (r *run) capture(render func()) string {
	start := len(r.out)
	render()
	text := string(r.out[start:])
	r.out = r.out[:start]
	if r.autoescape {
		return r.markSafe(text)
	}
	return text
}

func (r *run) enter(f *file, how string) {
	if len(r.stack) > MaxCalls {
		fail("maximum recursion depth exceeded: macros, includes and imports may nest to a limit of %d", MaxCalls)
	}
	r.stack = append(r.stack, site{r.file, r.offset, how})
	r.file, r.offset = f, 0
	r.step()
}

func (r *run) leave() {
	last := r.stack[len(r.stack)-1]
	r.file, r.offset, r.stack = last.file, last.offset, r.stack[:len(r.stack)-1]
}

func (r *run) renderFile(f *file, in *instance) { r.renderAs("included", f, in) }

func (r *run) renderAs(how string, f *file, in *instance) {
	r.enter(f, how)
	in.addBlocks(f)
	root := &frame{instance: in}
	r.exec(f.body, root)
	depth := 1
	for ; in.extends != nil; depth++ {
		f, in.extends = in.extends, nil
		r.enter(f, "extended")
		r.exec(f.body, root)
	}
	for range depth {
		r.leave()
	}
}

// load returns the template that a tag names, or the first of a list that exists.
func (r *run) load(names any, optional bool) *file {
	candidates, isList := value.Items(names)
	if !isList {
		r.needDefined(names)
		candidates = []any{names}
	}
	var tried []string
	for _, candidate := range candidates {
		name, ok := candidate.(string)
		if !ok && !isUndefined(candidate) {
			fail("a template's name must be a string, not %s", value.TypeName(candidate))
		}
		if f := r.find(name); f != nil {
			return f
		}
		tried = append(tried, name)
	}
	if !optional {
		all := fmt.Sprintf("%.1900s", strings.Join(tried, ", "))
		panic(&Error{Kind: RuntimeError, Message: "TemplateNotFound: " + all, Missing: Missing{Template: all}})
	}
	return nil
}

// find resolves a relative name as Salt does, from the folder of the last file
// that was loaded by a full name. Where that finds nothing, it tries the folder
// of the file that asks.
func (r *run) find(name string) *file {
	dir, ok := r.pathVars["tpldir"].(string)
	if !ok {
		own, _ := r.global("tpldir")
		dir, _ = own.(string)
	}
	paths := []string{name}
	if strings.HasPrefix(name, "./") || strings.HasPrefix(name, "../") {
		asker := r.file.dir
		if asker == "" {
			own, _ := r.global("tpldir")
			asker, _ = own.(string)
		}
		paths = []string{path.Join(dir, name), path.Join(asker, name)}
	} else {
		dir = path.Dir(name)
	}
	for _, p := range paths {
		if f := r.loaded[p]; f != nil {
			return f
		}
		if f := r.fetch(p); f != nil {
			r.pathVars = map[string]any{"tplfile": name, "tpldir": dir, "tpldot": strings.ReplaceAll(strings.TrimPrefix(dir, "."), "/", ".")}
			return f
		}
	}
	return nil
}

func (r *run) fetch(p string) *file {
	if r.env.Load == nil || p == "" {
		return nil
	}
	r.spend(1000 * stepCost)
	var text, name string
	var err error
	r.outside(func() { text, name, err = r.env.Load(r.ctx, p) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	check(err)
	f := r.compile(name, text)
	f.dir = path.Dir(p)
	if r.loaded == nil {
		r.loaded = map[string]*file{}
	}
	r.loaded[p] = f
	return f
}

// module runs a file for its variables and its text.
func (r *run) module(f *file, context map[string]any) *module {
	m := &module{name: f.name, instance: &instance{inherited: context}}
	autoescape := r.autoescape
	r.autoescape = false
	m.text = r.capture(func() { r.renderAs("imported", f, m.instance) })
	r.autoescape = autoescape
	return m
}

func (r *run) sharedModule(f *file) *module {
	if f.module == nil {
		f.module = r.module(f, r.pathVars)
	}
	return f.module
}
