package pyhost

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// rescanAfter is how long a listing of the operator's own files stands.
const rescanAfter = time.Second

// Function describes a function of a Python module.
type Function struct {
	Name, Doc string
	// Own says that it comes from an operator's file, and not from Salt or an installed extension.
	Own bool
	// Params are its named parameters, and Required those without a default.
	Params, Required []string
	TakesKeywords    bool
}

// Module describes a Python module.
type Module struct {
	// Functions holds them by their full names. It is empty if the module does not load.
	Functions map[string]*Function
	// Reason says why it does not, if there is a file of its name.
	Reason string
}

// index knows which plug-ins there are, so that asking for a name seldom reaches Python.
type index struct {
	generation atomic.Int64
	kinds      sync.Map // Kind to *kindIndex
}

func (x *index) forget() {
	x.generation.Add(1)
	x.kinds.Clear()
}

type kindIndex struct {
	mu       sync.Mutex
	scanned  time.Time
	stamp    string
	files    []File
	programs []string
	claims   map[string]string // the path of a file that may load under each name

	describing sync.Mutex // held while Python is asked, and guards what follows
	stampSeen  string
	isComplete bool // modules holds all that there are
	failure    error
	failedAt   time.Time
	modules    sync.Map // by describedKey
}

type describedKey struct{ stamp, module string }

// scan returns the index of a kind, locked, with a current listing of the operator's files.
func (h *Host) scan(kind Kind) *kindIndex {
	held, ok := h.index.kinds.Load(kind)
	if !ok {
		held, _ = h.index.kinds.LoadOrStore(kind, &kindIndex{})
	}
	k := held.(*kindIndex)
	k.mu.Lock()
	if time.Since(k.scanned) < rescanAfter {
		return k
	}
	k.scanned = time.Now()
	files, stamp := listFiles(Dirs(h.opts, kind))
	if stamp == k.stamp {
		return k
	}
	k.files, k.programs, k.stamp, k.claims = nil, nil, stamp, map[string]string{}
	for _, file := range files {
		if kind == Runners && !IsModule(file.Path) {
			k.programs = append(k.programs, file.Name)
			continue
		}
		k.files = append(k.files, file)
		source, _ := os.ReadFile(file.Path) // Python says why it cannot be read
		for _, name := range append(VirtualNames(string(source)), file.Name) {
			k.claims[name] = file.Path
		}
	}
	return k
}

// OwnFiles returns the operator's own plug-ins of a kind. It starts nothing.
func (h *Host) OwnFiles(kind Kind) []File {
	if h == nil {
		return nil
	}
	k := h.scan(kind)
	defer k.mu.Unlock()
	return k.files
}

// OwnFile returns the path of an operator's file that may load as a module, or "". It starts nothing.
func (h *Host) OwnFile(kind Kind, module string) string {
	if h == nil {
		return ""
	}
	k := h.scan(kind)
	defer k.mu.Unlock()
	return k.claims[module]
}

// Resolve says who serves a function: the operator's own file, then Go, then the installed Salt.
// It returns nil for Go's, which inGo says that there is. If nobody does, the error is a *function.UnavailableError.
func (h *Host) Resolve(kind Kind, name string, inGo bool) (*Function, error) {
	moduleName, _, _ := strings.Cut(name, ".")
	own := h.OwnFile(kind, moduleName)
	if inGo && own == "" {
		return nil, nil
	}
	if _, err := h.Interpreter(); err != nil {
		switch {
		case inGo:
			return nil, nil
		case own != "":
			return nil, &function.UnavailableError{Name: name, Reason: fmt.Sprintf("%s is Python, and %v", own, err)}
		}
		return nil, &function.UnavailableError{Name: name}
	}
	module, err := h.Describe(kind, moduleName)
	if err != nil {
		return nil, &function.UnavailableError{Name: name, Reason: err.Error()}
	}
	switch f := module.Functions[name]; {
	case f != nil && (f.Own || !inGo):
		return f, nil
	case inGo:
		return nil, nil
	}
	return nil, &function.UnavailableError{Name: name, Reason: module.Reason}
}

type describingKey struct{}

// Describe returns what a module of the operator's, of Salt or of an extension offers on this host.
// It takes no context, since one caller's haste must not leave a wrong answer for all.
func (h *Host) Describe(kind Kind, name string) (*Module, error) {
	if _, err := h.Interpreter(); err != nil {
		return nil, err
	}
	k := h.scan(kind)
	key := describedKey{k.stamp, name}
	k.mu.Unlock()
	if known, ok := k.modules.Load(key); ok {
		return known.(*Module), nil
	}
	k.describing.Lock()
	defer k.describing.Unlock()
	if k.stampSeen != key.stamp {
		k.modules.Clear()
		k.stampSeen, k.isComplete, k.failure = key.stamp, false, nil
	}
	if _, ok := k.modules.Load(key); !ok && !k.isComplete {
		if k.failure == nil || time.Since(k.failedAt) > retryAfter {
			k.failure = h.describe(k, kind, key)
			k.failedAt = time.Now()
		}
		if k.failure != nil {
			return nil, k.failure
		}
	}
	if known, ok := k.modules.Load(key); ok {
		return known.(*Module), nil
	}
	return &Module{}, nil
}

// ask makes a call about what there is, in a unit of its own.
func (h *Host) ask(name, op string, args *value.Dict) (any, error) {
	ctx, end := Begin(context.WithValue(context.Background(), describingKey{}, true), Limits{CallTimeout: startTimeout})
	defer end()
	call := Call{Name: name, Op: op, Args: args}
	if h.OwnView != nil {
		call.View = h.OwnView()
	}
	return h.Call(ctx, call)
}

// describe stores what Python says of a module, or of every module if it has had to look at them all.
func (h *Host) describe(k *kindIndex, kind Kind, key describedKey) error {
	answer, err := h.ask(fmt.Sprintf("loading %s/%.100s", kind, key.module), "describe",
		value.NewDict("kind", string(kind), "module", key.module, "own_dirs", Dirs(h.opts, kind)))
	if err != nil {
		return err
	}
	reply, _ := answer.(*value.Dict)
	k.isComplete = reply.Get("complete") == true
	for name, described := range reply.Dict("modules").All() {
		k.modules.Store(describedKey{key.stamp, value.Str(name)}, moduleOf(value.AsList(described)))
	}
	return nil
}

// moduleOf reads [functions, reason], where each function is [name, doc, own, params, required, takes keywords].
func moduleOf(described Values) *Module {
	module := &Module{Functions: map[string]*Function{}, Reason: described.Text(1)}
	for i := range described.List(0) {
		fields := described.List(0).List(i)
		module.Functions[fields.Text(0)] = &Function{
			Name: fields.Text(0), Doc: fields.Text(1), Own: fields.At(2) == true,
			Params: fields.List(3).Texts(), Required: fields.List(4).Texts(), TakesKeywords: fields.At(5) == true,
		}
	}
	return module
}

// OwnFunctions returns the functions of the operator's own files of a kind that load here.
func (h *Host) OwnFunctions(kind Kind) (all []*Function) {
	if !h.Available() {
		return nil
	}
	k := h.scan(kind)
	claims := k.claims
	k.mu.Unlock()
	for name := range claims {
		module, err := h.Describe(kind, name)
		if err != nil { // it is in the log, and in the error of each call
			continue
		}
		for _, f := range module.Functions {
			if f.Own {
				all = append(all, f)
			}
		}
	}
	return all
}
