// Package state compiles state trees and runs them, as Salt 3008 does.
//
// The stages are Salt's. A [Compiler] reads top files into [Matches], and renders
// SLS files into [High] data. An [Engine] turns that into a [Plan], the chunks in
// the order their requisites allow, and applies it. The package knows nothing of
// minions: files, the renderer, state functions and execution functions are all
// handed in, so an orchestration runs on the same code.
//
// States run one at a time, except those marked parallel. Includes nest at most
// MaxIncludeDepth deep, and a plan holds at most MaxChunks chunks.
package state

import (
	"fmt"
	"strings"
)

// The bounds of one run.
const (
	MaxIncludeDepth = 200
	MaxChunks       = 200_000
)

// Errors are the reasons why a tree does not compile. Salt returns them as a list of texts.
type Errors []string

func (e Errors) Error() string { return strings.Join(e, "\n") }

func (e *Errors) add(format string, args ...any) { *e = append(*e, fmt.Sprintf(format, args...)) }

func (e Errors) orNil() error {
	if len(e) == 0 {
		return nil
	}
	return e
}
