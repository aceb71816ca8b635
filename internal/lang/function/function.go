// Package function declares a callable function once, and derives the rest:
// argument binding, defaults, help text, argspec and the reference page.
// Execution functions, state functions, runners and wheel functions differ
// only in the environment E that they receive.
//
// A function's parameters are the tagged fields of a struct, in Salt's
// positional order. Embedded structs are flattened.
//
//	type hashArgs struct {
//		Path string `arg:"path,required" doc:"File to hash."`
//		Form string `arg:"form" default:"sha256" doc:"Hash algorithm."`
//	}
//
//	function.Define("file.get_hash", "Return the hash of a file.", getHash)
//
// The arg tag holds a name, then options:
//
//	required   the call must give it
//	keyword    it cannot be given by position
//	comma      a text given for a []string is split at commas
//	alias=x    x is another name for it
//	*name      a slice that takes the remaining positional arguments
//	**name     a *value.Dict that takes the remaining keywords
//	private    with **name: also take keywords that begin with "__"
//
// Otherwise a keyword that begins with "__", such as __pub_jid, is dropped
// unless a field names it.
//
// A field is a string, bool, int, float64, any, *value.Dict, a slice of those
// (one item stands for a list of one), an Opt of those, or an Unmarshaler.
// None leaves the default in place, except that it clears a bool, an any and
// an Opt. Structs are inspected at their first use, so defining is cheap.
package function

import (
	"context"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/natron-salt/natron/internal/python/value"
)

// None is the argument struct of a function without parameters.
type None struct{}

// Args are the arguments of one call. Keywords may be nil.
type Args struct {
	Positional []any
	Keywords   *value.Dict
}

// Result is what a call yields.
type Result struct {
	Value     any
	Retcode   int
	Outputter string // how the value is best shown; "" for no preference
}

// Func is one declared function.
type Func[E any] struct {
	Name string
	Doc  string

	aliases   []string
	lacks     []string
	alwaysOn  []string // of lacks
	outputter string
	example   string

	argsType reflect.Type
	run      func(context.Context, E, any) (any, error)
	once     sync.Once
	sig      *signature
}

// Define declares a function whose parameters are the fields of A. The result
// passes through value.Of.
func Define[E, A, R any](name, doc string, run func(context.Context, E, A) (R, error)) *Func[E] {
	return &Func[E]{
		Name: name, Doc: doc, argsType: reflect.TypeFor[A](),
		run: func(ctx context.Context, env E, args any) (any, error) { return run(ctx, env, *args.(*A)) },
	}
}

// Alias gives the function further names, and returns it.
func (f *Func[E]) Alias(names ...string) *Func[E] {
	f.aliases = append(f.aliases, names...)
	return f
}

// Lacks names keywords that Salt implements and this function does not. A call
// that sets one fails and names it, even where other keywords are collected.
func (f *Func[E]) Lacks(keywords ...string) *Func[E] {
	f.lacks = append(f.lacks, keywords...)
	return f
}

// LacksOff names switches that are on by default in Salt, and that this function cannot turn off.
// A call that turns one off fails as under Lacks.
func (f *Func[E]) LacksOff(keywords ...string) *Func[E] {
	f.alwaysOn = append(f.alwaysOn, keywords...)
	return f.Lacks(keywords...)
}

// Output sets the outputter that suits the function's results.
func (f *Func[E]) Output(outputter string) *Func[E] {
	f.outputter = outputter
	return f
}

// Example sets a command line to show in the function's help.
func (f *Func[E]) Example(command string) *Func[E] {
	f.example = command
	return f
}

func (f *Func[E]) signature() *signature {
	f.once.Do(func() { f.sig = inspect(f.argsType) })
	return f.sig
}

// Params returns the named parameters in order. The caller must not change them.
func (f *Func[E]) Params() []Param { return f.signature().params }

// TakesKeywords reports whether the function collects keywords it does not name.
func (f *Func[E]) TakesKeywords() bool { return f.signature().keywords != nil }

// RestName returns the name of the parameter that takes the remaining positional arguments, or "".
func (f *Func[E]) RestName() string {
	if rest := f.signature().rest; rest != nil {
		return rest.Name
	}
	return ""
}

// Knows reports whether keyword is a parameter, or one listed by Lacks.
func (f *Func[E]) Knows(keyword string) bool {
	return f.signature().find(keyword) >= 0 || slices.Contains(f.lacks, keyword)
}

// Call binds args, runs the function and converts its result. A panic comes
// back as a *PanicError.
func (f *Func[E]) Call(ctx context.Context, env E, args Args) (Result, error) {
	result, err := f.Run(ctx, env, args)
	if err == nil {
		err = guard(func() error { result.Value = value.Of(result.Value); return nil })
	}
	return result, err
}

// Lacked returns those of the keywords that would fail a call, since Lacks lists them.
func (f *Func[E]) Lacked(keywords *value.Dict) (lacked []string) {
	for _, name := range f.lacks {
		if given, ok := keywords.Lookup(name); ok && value.Truth(given) != slices.Contains(f.alwaysOn, name) {
			lacked = append(lacked, name)
		}
	}
	return lacked
}

// Run is Call without the conversion: Value holds the function's own Go result.
func (f *Func[E]) Run(ctx context.Context, env E, args Args) (Result, error) {
	if lacked := f.Lacked(args.Keywords); lacked != nil {
		return Result{}, &LacksError{Function: f.Name, Argument: lacked[0]}
	}
	var result Result
	status := &status{}
	err := guard(func() error {
		bound := reflect.New(f.argsType)
		if err := f.signature().bind(f.Name, bound.Elem(), args, f.lacks); err != nil {
			return err
		}
		var err error
		result.Value, err = f.run(context.WithValue(ctx, statusKey{}, status), env, bound.Interface())
		return err
	})
	if err != nil {
		return Result{Retcode: int(status.retcode.Load())}, err
	}
	result.Retcode, result.Outputter = int(status.retcode.Load()), f.outputter
	if outputter := status.outputter.Load(); outputter != nil {
		result.Outputter = *outputter
	}
	return result, nil
}

func guard(run func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = &PanicError{Cause: fmt.Sprint(cause), Stack: string(debug.Stack())}
		}
	}()
	return run()
}

type statusKey struct{}

type status struct {
	retcode   atomic.Int64
	outputter atomic.Pointer[string]
}

// SetRetcode sets the retcode of the innermost call that ctx belongs to.
func SetRetcode(ctx context.Context, code int) {
	if s, ok := ctx.Value(statusKey{}).(*status); ok {
		s.retcode.Store(int64(code))
	}
}

// SetOutputter overrides the outputter of the innermost call that ctx belongs to.
func SetOutputter(ctx context.Context, name string) {
	if s, ok := ctx.Value(statusKey{}).(*status); ok {
		s.outputter.Store(&name)
	}
}

// JobRetcode is the retcode of a job that ended with r: a dict whose "result"
// or "success" is false fails the job even if the function set no retcode.
func (r Result) JobRetcode() int {
	if d, ok := r.Value.(*value.Dict); ok && r.Retcode == 0 {
		for _, key := range []string{"result", "success"} {
			if v, ok := d.Lookup(key); ok && !value.Truth(v) {
				return 1
			}
		}
	}
	return r.Retcode
}
