// Package lazyregexp is for the regular expressions in package variables. All commands share one binary, and each
// would otherwise compile all of them when it starts.
package lazyregexp

import (
	"regexp"
	"sync"
)

// New returns a function that compiles a pattern at its first call. It panics if the pattern is invalid.
func New(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
