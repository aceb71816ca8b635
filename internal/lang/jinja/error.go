package jinja

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Kind is the class of an error, worded as Salt begins its message.
type Kind string

// The kinds of error.
const (
	UndefinedError Kind = "Jinja variable "
	SyntaxError    Kind = "Jinja syntax error: "
	RuntimeError   Kind = "Jinja error: "
	FunctionError  Kind = "Problem running salt function in Jinja template: "
)

// Place is a position in a template. Line and Column count from 1.
type Place struct {
	File         string
	Line, Column int
	Text         string // the line's source
	How          string // for a step of a chain: imported, included, called and so on
}

// Error is a fault in a template.
type Error struct {
	Kind    Kind
	Message string
	Place
	// Chain is the way there, from the innermost import, include or call outwards.
	Chain []Place
	Cause error
	// Missing is set if the fault is a name that stands for nothing.
	Missing Missing
	// Function is the one that failed, for a FunctionError.
	Function string
}

// Missing is something that a template has asked for by name. At most one field is set.
type Missing struct {
	// Function is a name in salt. Of salt.a.b it is only a, if there is no such module.
	Function string
	Filter   string
	Template string
}

// failUnknown ends the rendering for a filter or test that does not exist.
func failUnknown(class Kind, message, kind, name string) {
	fault := &Error{Kind: class, Message: fmt.Sprintf("%.2000s", message)}
	if kind == "filter" {
		fault.Missing.Filter = name
	}
	panic(fault)
}

// maxChain bounds the steps of a chain that are printed.
const maxChain = 12

func (e *Error) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s%s; line %d, column %d of %s\n\n%.300s    <======================", e.Kind, e.Message, e.Line, e.Column, e.File, e.Text)
	for i, step := range e.Chain {
		if i == 0 {
			b.WriteByte('\n')
		}
		if i < maxChain-1 || i == len(e.Chain)-1 {
			fmt.Fprintf(&b, "\n%s from line %d, column %d of %s", step.How, step.Line, step.Column, step.File)
		} else if i == maxChain-1 {
			fmt.Fprintf(&b, "\n(%d more)", len(e.Chain)-maxChain)
		}
	}
	return b.String()
}

func (e *Error) Unwrap() error { return e.Cause }

// fail ends the rendering at the current position.
func fail(format string, args ...any) { failAs(RuntimeError, format, args...) }

func failAs(kind Kind, format string, args ...any) {
	panic(&Error{Kind: kind, Message: fmt.Sprintf("%.2000s", fmt.Sprintf(format, args...))})
}

func check(err error) {
	if err != nil {
		panic(&Error{Kind: RuntimeError, Message: err.Error(), Cause: err})
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// explain places a panic. Nothing is unwound on the way out, so the run still
// stands where the fault arose.
func (r *run) explain(cause any) *Error {
	e, ok := cause.(*Error)
	if !ok {
		e = &Error{Kind: RuntimeError, Message: fmt.Sprintf("internal error, please report it: %v", cause)}
	}
	e.Place = r.file.place(r.offset)
	for _, s := range slices.Backward(r.stack) {
		if s.file != nil {
			step := s.file.place(s.offset)
			step.How = s.how
			e.Chain = append(e.Chain, step)
		}
	}
	return e
}

func (f *file) place(offset int) Place {
	before := f.source[:min(offset, len(f.source))]
	start := strings.LastIndexByte(before, '\n') + 1
	text, _, _ := strings.Cut(f.source[start:], "\n")
	return Place{File: f.name, Line: strings.Count(before, "\n") + 1, Column: utf8.RuneCountInString(before[start:]) + 1, Text: text}
}
