package pkgs

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/python/fnmatch"
)

func isDigit(c byte) bool  { return c >= '0' && c <= '9' }
func isLetter(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' }

// span splits off the leading bytes that satisfy is.
func span(s string, is func(byte) bool) (head, rest string) {
	i := 0
	for i < len(s) && is(s[i]) {
		i++
	}
	return s[:i], s[i:]
}

func compareNumbers(a, b string) int {
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

// parts splits epoch:version-release.
func parts(full string) (epoch, version, release string) {
	if digits, rest := span(full, isDigit); strings.HasPrefix(rest, ":") {
		epoch, full = digits, rest[1:]
	}
	if i := strings.LastIndexByte(full, '-'); i >= 0 {
		return epoch, full[:i], full[i+1:]
	}
	return epoch, full, ""
}

// compareDeb orders versions as deb-version(7) says.
func compareDeb(a, b string) int {
	weight := func(s string, i int) int {
		switch {
		case i >= len(s):
			return 0
		case s[i] == '~':
			return -1
		case isLetter(s[i]):
			return int(s[i])
		}
		return int(s[i]) + 256
	}
	notDigit := func(c byte) bool { return !isDigit(c) }
	part := func(a, b string) (order int) {
		for order == 0 && a+b != "" {
			var x, y string
			x, a = span(a, notDigit)
			y, b = span(b, notDigit)
			for i := range max(len(x), len(y)) {
				order = cmp.Or(order, cmp.Compare(weight(x, i), weight(y, i)))
			}
			x, a = span(a, isDigit)
			y, b = span(b, isDigit)
			order = cmp.Or(order, compareNumbers(x, y))
		}
		return order
	}
	e1, v1, r1 := parts(a)
	e2, v2, r2 := parts(b)
	return cmp.Or(compareNumbers(e1, e2), part(v1, v2), part(r1, r2))
}

// compareRPM orders versions as rpm does. A release counts only if both have one.
func compareRPM(a, b string) int {
	separator := func(c byte) bool { return !isDigit(c) && !isLetter(c) && c != '~' && c != '^' }
	// rank orders what may come next: a tilde, the end, a caret, letters, digits.
	rank := func(s string) int {
		switch {
		case s == "":
			return 1
		case s[0] == '~':
			return 0
		case s[0] == '^':
			return 2
		case isLetter(s[0]):
			return 3
		}
		return 4
	}
	part := func(a, b string) (order int) {
		for order == 0 {
			_, a = span(a, separator)
			_, b = span(b, separator)
			if rank(a) != rank(b) || a == "" {
				return cmp.Compare(rank(a), rank(b))
			}
			var x, y string
			switch {
			case isDigit(a[0]):
				x, a = span(a, isDigit)
				y, b = span(b, isDigit)
				order = compareNumbers(x, y)
			case isLetter(a[0]):
				x, a = span(a, isLetter)
				y, b = span(b, isLetter)
				order = strings.Compare(x, y)
			default:
				a, b = a[1:], b[1:]
			}
		}
		return order
	}
	e1, v1, r1 := parts(a)
	e2, v2, r2 := parts(b)
	if r1 == "" || r2 == "" {
		r1, r2 = "", ""
	}
	return cmp.Or(compareNumbers(e1, e2), part(v1, v2), part(r1, r2))
}

// Fulfils reports whether a version meets a wish such as "1.2*" or ">=1.2, <2".
// Unless ignoreEpoch is set, epochs count only where the wish has one.
func (m *Manager) Fulfils(version, wish string, rule Rule) (bool, error) {
	conditions := strings.Split(wish, ",")
	for _, condition := range conditions {
		operator, wanted := span(strings.TrimSpace(condition), func(c byte) bool {
			return strings.IndexByte("<>=! ", c) >= 0
		})
		operator, have := strings.TrimSpace(operator), version
		if rule.IgnoreEpoch.Or(!strings.Contains(wanted, ":")) {
			have, wanted = have[strings.IndexByte(have, ':')+1:], wanted[strings.IndexByte(wanted, ':')+1:]
		}
		order := m.Compare(have, wanted)
		equal := order == 0 || fnmatch.Match(wanted, have)
		met, known := map[string]bool{
			"<": order < 0, "<=": order <= 0, ">": order > 0, ">=": order >= 0, "!=": !equal,
		}[operator]
		if strings.Trim(operator, "=") == "" {
			met, known = equal || rule.AllowUpdates && len(conditions) == 1 && order > 0, true
		}
		if !known || wanted == "" {
			return false, fmt.Errorf("Invalid version specification '%s'.", condition)
		} else if !met {
			return false, nil
		}
	}
	return true, nil
}
