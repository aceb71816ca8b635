package states

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/modules"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

func httpStates() []*Func {
	return []*Func{
		function.Define("http.query", "Send an HTTP request, and check the answer.", httpQuery),
		function.Define("http.wait_for_successful_query", "Repeat an HTTP request until the answer is as expected.",
			httpWait),
	}
}

type httpCheck struct {
	named
	Match      function.Opt[string]  `arg:"match" doc:"A text that the body must hold."`
	MatchType  string                `arg:"match_type" default:"string" doc:"string or pcre."`
	Status     any                   `arg:"status" doc:"The status that the answer must have."`
	StatusType string                `arg:"status_type" default:"string" doc:"string, pcre or list."`
	WaitFor    function.Opt[float64] `arg:"wait_for" doc:"Seconds to keep trying; 300 for wait_for_successful_query."`
	Request    *value.Dict           `arg:"**kwargs" doc:"The arguments of the function http.query, and request_interval."`
}

func (a httpCheck) validate() error {
	switch {
	case !a.Match.Set && a.Status == nil:
		return errors.New(" Either match text (match) or a status code (status) is required.")
	case a.MatchType != "string" && a.MatchType != "pcre":
		return errors.New("match_type must be string or pcre")
	case !slices.Contains([]string{"string", "pcre", "list"}, a.StatusType):
		return errors.New("status_type must be string, pcre or list")
	}
	return nil
}

func httpQuery(ctx context.Context, e *Env, a httpCheck) (state.Result, error) {
	if err := a.validate(); err != nil {
		return state.Result{}, err
	}
	request, fun := a.Request.Clone(), "http.query"
	request.Update(value.NewDict("text", true, "status", true))
	if e.Test {
		request.Set("test", true)
	}
	if a.WaitFor.Value > 0 {
		fun = "http.wait_for_successful_query"
		request.Set("wait_for", a.WaitFor.Value)
	}
	answer, err := e.Call(ctx, fun, []any{a.Name}, request)
	if err != nil {
		return state.Result{}, err
	}
	data, _ := answer.(*value.Dict)
	result, err := a.judge(data)
	if e.Test {
		note := ""
		if request.Has("test_url") {
			note = ", TEST URL WAS: " + request.Text("test_url")
		}
		result = state.Would("%s (TEST MODE%s)", result.Comment, note)
	}
	result.Extra = value.NewDict("data", data)
	return result, err
}

// judge holds an answer against match and status.
func (a httpCheck) judge(data *value.Dict) (state.Result, error) {
	var comments []string
	var problem error
	allFound := true
	note := func(what string, found bool) {
		comments = append(comments, what+either(found, " found.", " not found."))
		allFound = allFound && found
	}
	search := func(pattern, text string) bool {
		found, err := textedit.Search(pattern, 0, text)
		problem = errors.Join(problem, err)
		return found
	}
	text, _ := value.Text(data.Get("text"))
	if a.Match.Set && a.MatchType == "pcre" {
		note(fmt.Sprintf(`Match pattern "%s" was`, a.Match.Value), search(a.Match.Value, text))
	} else if a.Match.Set {
		note(fmt.Sprintf(`Match text "%s" was`, a.Match.Value), strings.Contains(text, a.Match.Value))
	}
	status, wanted := "", value.Str(a.Status)
	if data.Has("status") {
		status = value.Str(data.Get("status"))
	}
	statuses, isList := value.Items(a.Status)
	switch {
	case a.Status == nil:
	case isList && slices.ContainsFunc(statuses, func(s any) bool { return value.Str(s) == status }):
		note("Status "+status+" was", true)
	case isList:
		note("Statuses "+wanted+" were", false)
	case a.StatusType == "pcre":
		note(fmt.Sprintf(`Status pattern "%s" was`, wanted), search(wanted, status))
	default:
		note("Status "+wanted+" was", wanted == status)
	}
	return either(allFound, state.OK, state.Fail)("%s", strings.Join(comments, " ")), problem
}

func httpWait(ctx context.Context, e *Env, a httpCheck) (state.Result, error) {
	var interval float64
	if err := function.Convert(a.Request.Get("request_interval"), &interval); err != nil {
		return state.Fail("request_interval %v", err), nil
	} else if err := a.validate(); err != nil {
		return state.Result{}, err
	}
	deadline := time.Now().Add(inSeconds(a.WaitFor.Or(300)))
	a.WaitFor = function.Opt[float64]{}
	for {
		result, err := httpQuery(ctx, e, a)
		if e.Test || isCallersFault(err) || err == nil && result.Status == state.Succeeded ||
			time.Now().After(deadline) {
			return result, err
		}
		if err := pause(ctx, max(inSeconds(interval), modules.MinRequestInterval)); err != nil {
			return state.Result{}, err
		}
	}
}

// isCallersFault reports whether an error lies in a call's arguments, so that trying again is of no use.
func isCallersFault(err error) bool {
	_, invalid := errors.AsType[*function.InvocationError](err)
	_, misfit := errors.AsType[*function.ArgumentError](err)
	_, lacking := errors.AsType[*function.LacksError](err)
	return invalid || misfit || lacking
}
