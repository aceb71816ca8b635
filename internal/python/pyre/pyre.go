// Package pyre runs regular expressions written for Python's re module.
//
// Patterns are translated for a backtracking engine, so look-around and
// backreferences work, and every call ends within about [Timeout]. Offsets are in
// bytes. A Regexp is safe for concurrent use.
package pyre

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/dlclark/regexp2/v2"

	"github.com/natron-salt/natron/internal/sys/cache"
)

// Timeout bounds one call, however many matches it makes.
const Timeout = 2 * time.Second

// ErrTimeout is wrapped by the error of a call that ran out of time or stack.
var ErrTimeout = errors.New("is too slow on this text; simplify its nested repeats")

const (
	maxPattern = 256 << 10
	maxCached  = 64 << 20 // the memory of the patterns that are remembered, as compiledSize estimates it
	maxGrowth  = 64 << 20 // what a substitution may add to its text
)

// Flags are Python's, with Python's values.
type Flags int

// The flags of the re module. Locale and Unicode change nothing.
const (
	IgnoreCase Flags = 2
	Locale     Flags = 4
	Multiline  Flags = 8
	DotAll     Flags = 16
	Unicode    Flags = 32
	Verbose    Flags = 64
	ASCII      Flags = 256
)

// FlagNamed returns the flag with a name such as "MULTILINE" or "m".
func FlagNamed(name string) (Flags, bool) {
	switch strings.ToUpper(name) {
	case "I", "IGNORECASE":
		return IgnoreCase, true
	case "L", "LOCALE":
		return Locale, true
	case "M", "MULTILINE":
		return Multiline, true
	case "S", "DOTALL":
		return DotAll, true
	case "U", "UNICODE":
		return Unicode, true
	case "X", "VERBOSE":
		return Verbose, true
	case "A", "ASCII":
		return ASCII, true
	}
	return 0, false
}

// Regexp is a compiled pattern.
type Regexp struct {
	pattern      string
	search       *regexp2.Regexp
	prefix, full func() (*regexp2.Regexp, error)
	groups       int
}

type cacheKey struct {
	pattern string
	flags   Flags
}

var recent = cache.New[cacheKey, *Regexp](maxCached)

func compiledSize(pattern string) int { return 4096 + 32*len(pattern) }

// Compile is re.compile. Recent patterns are remembered.
func Compile(pattern string, flags Flags) (*Regexp, error) {
	key := cacheKey{pattern, flags}
	if re, known := recent.Get(key); known {
		return re, nil
	}
	re, err := compile(pattern, flags)
	if err != nil {
		return nil, fmt.Errorf("invalid regular expression %.200q: %w", pattern, err)
	}
	recent.Add(key, re, compiledSize(pattern))
	return re, nil
}

func compile(pattern string, flags Flags) (*Regexp, error) {
	if len(pattern) > maxPattern {
		return nil, fmt.Errorf("longer than %d bytes", maxPattern)
	}
	expr, flags, err := translate(pattern, flags)
	if err != nil {
		return nil, err
	}
	options := regexp2.None
	if flags&IgnoreCase != 0 {
		options |= regexp2.IgnoreCase
	}
	if flags&Multiline != 0 {
		options |= regexp2.Multiline
	}
	if flags&DotAll != 0 {
		options |= regexp2.Singleline
	}
	build := func(expr string) (*regexp2.Regexp, error) {
		re, err := regexp2.Compile(expr, options, regexp2.OptionMaintainCaptureOrder())
		if err == nil {
			re.MatchTimeout = Timeout
		}
		return re, err
	}
	search, err := build(expr)
	if err != nil {
		return nil, err
	}
	return &Regexp{
		pattern: pattern,
		search:  search,
		prefix:  sync.OnceValues(func() (*regexp2.Regexp, error) { return build(`\A(?:` + expr + `)`) }),
		full:    sync.OnceValues(func() (*regexp2.Regexp, error) { return build(`\A(?:` + expr + `)\z`) }),
		groups:  len(search.GetGroupNumbers()) - 1,
	}, nil
}

// String returns the pattern as it was written.
func (re *Regexp) String() string { return re.pattern }

// GroupIndex returns the number of a named group, or -1.
func (re *Regexp) GroupIndex(name string) int { return re.search.GroupNumberFromName(name) }

// Search is re.search: the first match anywhere in s, or nil.
func (re *Regexp) Search(s string) (*Match, error) { return re.first(re.search, s) }

// Match is re.match: a match at the start of s, or nil.
func (re *Regexp) Match(s string) (*Match, error) { return re.anchored(re.prefix, s) }

// FullMatch is re.fullmatch: a match of all of s, or nil.
func (re *Regexp) FullMatch(s string) (*Match, error) { return re.anchored(re.full, s) }

func (re *Regexp) anchored(variant func() (*regexp2.Regexp, error), s string) (*Match, error) {
	engine, err := variant()
	if err != nil {
		return nil, err
	}
	return re.first(engine, s)
}

func (re *Regexp) first(engine *regexp2.Regexp, s string) (*Match, error) {
	m, err := engine.FindStringMatch(s)
	if err != nil {
		return nil, re.tooSlow()
	}
	if m == nil {
		return nil, nil
	}
	return re.wrap(m, s), nil
}

// tooSlow stands for the engine's error, which quotes the text: that may be a secret.
func (re *Regexp) tooSlow() error {
	return fmt.Errorf("regular expression %.200q %w", re.pattern, ErrTimeout)
}

func (re *Regexp) wrap(m *regexp2.Match, s string) *Match {
	spans := make([][2]int, re.groups+1)
	for i := range spans {
		spans[i] = [2]int{-1, -1}
		if g := m.GroupByNumber(i); g != nil && len(g.Captures) > 0 {
			start, length := g.ByteRange()
			spans[i] = [2]int{start, start + length}
		}
	}
	return &Match{re: re, text: s, spans: spans}
}

// each visits up to limit matches, or all of them if limit is not positive.
func (re *Regexp) each(s string, limit int, visit func(*Match) error) error {
	deadline := time.Now().Add(Timeout)
	m, err := re.search.FindStringMatch(s)
	for n := 1; m != nil && err == nil; n++ {
		if err := visit(re.wrap(m, s)); err != nil || n == limit {
			return err
		}
		if time.Now().After(deadline) {
			return re.tooSlow()
		}
		m, err = re.search.FindNextMatch(m)
	}
	if err != nil {
		return re.tooSlow()
	}
	return nil
}

// Sub is re.subn: it replaces count matches, or all if count is 0, and returns
// how many. In replacement, \1 and \g<name> are groups and $1 is text.
func (re *Regexp) Sub(replacement, s string, count int) (string, int, error) {
	parts, err := re.parseTemplate(replacement)
	if err != nil {
		return "", 0, err
	}
	return re.SubFunc(func(m *Match) (string, error) { return m.expand(parts) }, s, count)
}

// SubFunc is [Regexp.Sub] with each replacement computed.
func (re *Regexp) SubFunc(replace func(*Match) (string, error), s string, count int) (string, int, error) {
	var out strings.Builder
	done, n := 0, 0
	err := re.each(s, count, func(m *Match) error {
		text, err := replace(m)
		if out.Len()+len(text) > len(s)+maxGrowth {
			return errGrowth
		}
		out.WriteString(s[done:m.spans[0][0]])
		out.WriteString(text)
		done = m.spans[0][1]
		n++
		return err
	})
	if err != nil {
		return "", 0, err
	}
	out.WriteString(s[done:])
	return out.String(), n, nil
}

var errGrowth = errors.New("the substitution adds more than 64 MiB to its text")

// Split is re.split: the pieces of s, with the groups of each separator between
// them. A group that took no part is nil, and every other item a string.
func (re *Regexp) Split(s string, maxSplit int) ([]any, error) {
	var pieces []any
	done := 0
	err := re.each(s, maxSplit, func(m *Match) error {
		pieces = append(append(pieces, s[done:m.spans[0][0]]), m.Groups()...)
		done = m.spans[0][1]
		return nil
	})
	return append(pieces, s[done:]), err
}

// Escape is re.escape.
func Escape(s string) string {
	var out strings.Builder
	for i := range len(s) {
		if strings.IndexByte("()[]{}?*+-|^$\\.&~# \t\n\r\v\f", s[i]) >= 0 {
			out.WriteByte('\\')
		}
		out.WriteByte(s[i])
	}
	return out.String()
}
