package state

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// Status is the "result" of a state.
type Status int

// The statuses. A function that forgets to set one fails.
const (
	Failed    Status = iota // False
	Succeeded               // True
	Pending                 // None: a dry run found something to change
)

// Value returns False, True or None.
func (s Status) Value() any {
	if s == Pending {
		return nil
	}
	return s == Succeeded
}

// StatusOf is the reverse of Value.
func StatusOf(v any) Status {
	switch {
	case v == nil:
		return Pending
	case value.Truth(v):
		return Succeeded
	}
	return Failed
}

// Result is what a state function returns.
type Result struct {
	Status   Status
	Comment  string
	Changes  *value.Dict // nil for none
	Name     string      // if it is not the state's name
	Warnings []string
	Extra    *value.Dict // further keys of the return
}

// OK returns a success.
func OK(format string, args ...any) Result {
	return Result{Status: Succeeded, Comment: fmt.Sprintf(format, args...)}
}

// Fail returns a failure. A function may as well return an error, whose text becomes the comment.
func Fail(format string, args ...any) Result {
	return Result{Status: Failed, Comment: fmt.Sprintf(format, args...)}
}

// Would returns the result of a dry run that found something to change.
func Would(format string, args ...any) Result {
	return Result{Status: Pending, Comment: fmt.Sprintf(format, args...)}
}

// With returns r with more changes, given as alternating keys and values. The values pass through value.Of.
func (r Result) With(pairs ...any) Result {
	r.Changes = r.Changes.Clone()
	for i := 0; i < len(pairs); i += 2 {
		r.Changes.Set(pairs[i], value.Of(pairs[i+1]))
	}
	return r
}

// WithChanges returns r with these changes in place of its own.
func (r Result) WithChanges(changes *value.Dict) Result {
	r.Changes = changes
	return r
}

// Changed reports whether there are changes.
func (r Result) Changed() bool { return r.Changes.Len() > 0 }

// ResultOf reads a state return in Salt's form, as an extension gives it.
func ResultOf(v any) (Result, error) {
	ret, ok := v.(*value.Dict)
	if !ok {
		return Result{}, errors.New("Malformed state return. Data must be a dictionary type.")
	}
	if ret.Dict("changes") == nil {
		return Result{}, errors.New("'Changes' should be a dictionary.")
	}
	if !ret.Has("result") || !ret.Has("comment") {
		return Result{}, errors.New("A state return needs the keys result, changes and comment.")
	}
	r := Result{Status: StatusOf(ret.Get("result")), Changes: ret.Dict("changes"), Name: ret.Text("name"), Extra: ret.Clone()}
	r.Comment, r.Warnings = strings.Join(texts(ret.Get("comment")), "\n"), texts(ret.Get("warnings"))
	for _, key := range []string{"result", "changes", "name", "comment", "warnings"} {
		r.Extra.Delete(key)
	}
	return r, nil
}

func texts(v any) (all []string) {
	for _, item := range value.AsList(v) {
		all = append(all, value.Str(item))
	}
	return all
}

// Outcome is the result of one chunk, with what the engine knows about its run.
type Outcome struct {
	Result
	Chunk    *Chunk
	Number   int // __run_num__
	Started  time.Time
	Duration time.Duration

	skipped  bool // by its requisites
	guarded  bool // by onlyif, unless or creates
	parallel bool
	recalled bool // from an earlier run
}

// Value returns the outcome as Salt returns it.
func (o *Outcome) Value() *value.Dict {
	d := value.SizedDict(10)
	if d.Set("name", o.Chunk.Low.Get("name")); o.Name != "" {
		d.Set("name", o.Name)
	}
	d.Set("changes", o.Changes.Clone())
	d.Set("result", o.Status.Value())
	d.Set("comment", o.Comment)
	d.Update(o.Extra)
	if o.Warnings != nil {
		d.Set("warnings", value.StringList(o.Warnings))
	}
	if o.guarded {
		d.Set("skip_watch", true)
	}
	if o.skipped {
		d.Set("__state_ran__", false)
	}
	if o.parallel {
		d.Set("__parallel__", true)
	}
	d.Set("__sls__", o.Chunk.Low.Get("__sls__"))
	d.Set("__run_num__", o.Number)
	d.Set("start_time", o.Started.Format("15:04:05.000000"))
	d.Set("duration", float64(o.Duration.Microseconds())/1000)
	d.Set("__id__", o.Chunk.ID)
	return d
}

// Report is the outcomes of a run, in order.
type Report []*Outcome

// Value returns the report as state.apply returns it.
func (r Report) Value() *value.Dict {
	d := value.SizedDict(len(r))
	for _, o := range r {
		d.Set(o.Chunk.Tag(), o.Value())
	}
	return d
}

// Succeeded reports whether there are states and none failed. A failure is
// forgiven when a state with "onfail_stop: False" has dealt with it.
func (r Report) Succeeded() bool {
	forgiven := map[[2]string]bool{}
	for _, o := range r {
		if o.Chunk.Low.Get("onfail_stop") == false && o.Status == Succeeded {
			for _, entry := range value.AsList(o.Chunk.Low.Get(string(onFail))) {
				module, id, _ := pair(entry)
				forgiven[[2]string{module, value.Str(id)}] = true
			}
		}
	}
	for _, o := range r {
		if o.Status == Failed && !forgiven[[2]string{o.Chunk.Module, o.Chunk.ID}] {
			return false
		}
	}
	return len(r) > 0
}
