// Package fnmatch matches text against shell patterns as Python's fnmatch does:
// "*" and "?" also match "/" and a leading ".", "[!a-z]" negates, a "[" that is
// never closed is text, and a backslash is not special. A match takes time in
// proportion to the product of the two lengths at most.
package fnmatch

import (
	"strings"
	"unicode/utf8"
)

// HasWildcard reports whether pattern may match anything but itself.
func HasWildcard(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

// Match reports whether all of name matches pattern, with regard to case.
func Match(pattern, name string) bool {
	p, n := 0, 0
	starP, starN := -1, 0
	for n < len(name) {
		if p < len(pattern) && pattern[p] == '*' {
			if p++; p == len(pattern) {
				return true
			}
			starP, starN = p, n
			continue
		}
		if p < len(pattern) {
			if dp, dn, ok := matchOne(pattern[p:], name[n:]); ok {
				p, n = p+dp, n+dn
				continue
			}
		}
		if starP < 0 {
			return false
		}
		_, size := utf8.DecodeRuneInString(name[starN:])
		starN += size
		p, n = starP, starN
	}
	return strings.Trim(pattern[p:], "*") == ""
}

// Filter returns the names that match pattern, in their order.
func Filter(pattern string, names []string) []string {
	var out []string
	for _, name := range names {
		if Match(pattern, name) {
			out = append(out, name)
		}
	}
	return out
}

// matchOne matches the first element of pattern, and returns the bytes it took of each.
func matchOne(pattern, name string) (dp, dn int, ok bool) {
	switch pattern[0] {
	case '?':
		_, size := utf8.DecodeRuneInString(name)
		return 1, size, true
	case '[':
		start := 1
		negate := strings.HasPrefix(pattern, "[!")
		if negate {
			start++
		}
		if start < len(pattern) {
			if end := strings.IndexByte(pattern[start+1:], ']'); end >= 0 {
				end += start + 1
				r, size := utf8.DecodeRuneInString(name)
				return end + 1, size, inSet(pattern[start:end], r) != negate
			}
		}
	}
	return 1, 1, pattern[0] == name[0]
}

func inSet(set string, r rune) bool {
	for set != "" {
		low, size := utf8.DecodeRuneInString(set)
		high := low
		if set = set[size:]; len(set) > 1 && set[0] == '-' {
			high, size = utf8.DecodeRuneInString(set[1:])
			set = set[1+size:]
		}
		if low <= r && r <= high {
			return true
		}
	}
	return false
}
