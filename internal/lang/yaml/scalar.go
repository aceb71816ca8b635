package yaml

import (
	"encoding/base64"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	syntax "go.yaml.in/yaml/v3"

	"github.com/natron-salt/natron/internal/python/value"
)

// maxDigits bounds an integer's text, as Python does, since reading it takes quadratic time.
const maxDigits = 4300

func scalar(n *syntax.Node, tag string) (any, error) {
	s := n.Value
	switch tag {
	case "":
		if n.Style != 0 {
			return s, nil
		}
		if s == "=" || s == "<<" {
			return nil, fault(n, "could not determine a constructor for a bare %s; put it in quotes", s)
		}
		if v, ok := resolve(s); ok {
			return v, nil
		}
		return s, nil
	case "!!str", "!!python/unicode", "!!timestamp":
		return s, nil
	case "!!null":
		return nil, nil
	case "!!bool":
		if v, ok := boolean(strings.ToLower(s)); ok {
			return v, nil
		}
	case "!!int":
		if v, ok := integer(s); ok {
			return v, nil
		}
		if v, ok := integer(strings.TrimLeft(s, "0")); ok {
			return v, nil
		}
	case "!!float":
		if v, ok := float(s); ok {
			return v, nil
		}
		if v, err := strconv.ParseFloat(strings.ReplaceAll(s, "_", ""), 64); err == nil {
			return v, nil
		}
	case "!!binary":
		digits := strings.TrimRight(strings.Join(strings.Fields(s), ""), "=")
		data, err := base64.RawStdEncoding.DecodeString(digits)
		if err != nil {
			return nil, fault(n, "failed to decode base64 data: %v", err)
		}
		return value.Bytes(data), nil
	default:
		return nil, unknownTag(n)
	}
	return nil, fault(n, "%q is not a valid %s", s, tag)
}

// resolve returns what a plain scalar stands for, unless that is text.
func resolve(s string) (any, bool) {
	if s == "" {
		return nil, true
	}
	if c := s[0]; isDigit(c) || c == '-' || c == '+' || c == '.' {
		if v, ok := integer(s); ok {
			return v, true
		}
		return float(s)
	}
	switch s {
	case "~", "null", "Null", "NULL":
		return nil, true
	}
	return boolean(s)
}

func boolean(s string) (v, ok bool) {
	switch s {
	case "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON":
		return true, true
	case "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF":
		return false, true
	}
	return false, false
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func only(s, chars string) bool { return strings.Trim(s, chars) == "" }

const decimal = "0123456789_"

func cutSign(s string) (sign, rest string) {
	if s != "" && (s[0] == '-' || s[0] == '+') {
		return s[:1], s[1:]
	}
	return "", s
}

func integer(s string) (any, bool) {
	sign, digits := cutSign(s)
	if digits == "" || !isDigit(digits[0]) || len(digits) > maxDigits {
		return nil, false
	}
	base, sixties := 10, ""
	switch {
	case strings.HasPrefix(digits, "0b") && only(digits[2:], "01_"):
		base, digits = 2, digits[2:]
	case strings.HasPrefix(digits, "0x") && only(digits[2:], decimal+"abcdefABCDEF"):
		base, digits = 16, digits[2:]
	case digits[0] == '0':
		if !only(digits, "01234567_") {
			return nil, false
		}
		// Salt drops leading zeros, so that a file mode keeps its digits. A sign hides them from it.
		if sign != "" {
			base = 8
		}
	default:
		var ok bool
		if digits, sixties, ok = cutSixties(digits); !ok {
			return nil, false
		}
	}
	digits = strings.ReplaceAll(digits, "_", "")
	if sixties == "" {
		if n, err := strconv.ParseInt(sign+digits, base, 0); err == nil {
			return int(n), true
		}
	}
	n, ok := new(big.Int).SetString(digits, base)
	if !ok {
		return nil, false
	}
	for part := range strings.FieldsFuncSeq(sixties, func(r rune) bool { return r == ':' }) {
		place, _ := strconv.Atoi(part)
		n.Mul(n, big.NewInt(60)).Add(n, big.NewInt(int64(place)))
	}
	if sign == "-" {
		n.Neg(n)
	}
	return value.Int(n), true
}

// cutSixties splits 1:20:30 into its decimal head and its base-60 places.
func cutSixties(s string) (head, sixties string, ok bool) {
	head, sixties, found := strings.Cut(s, ":")
	if !only(head, decimal) {
		return "", "", false
	}
	if found {
		for part := range strings.SplitSeq(sixties, ":") {
			if part == "" || len(part) > 2 || !only(part, "0123456789") || len(part) == 2 && part[0] > '5' {
				return "", "", false
			}
		}
	}
	return head, sixties, true
}

func float(s string) (float64, bool) {
	sign, rest := cutSign(s)
	factor := 1.0
	if sign == "-" {
		factor = -1
	}
	switch rest {
	case ".inf", ".Inf", ".INF":
		return math.Inf(int(factor)), true
	case ".nan", ".NaN", ".NAN":
		return math.NaN(), sign == ""
	}
	whole, fraction, found := strings.Cut(rest, ".")
	if !found {
		return 0, false
	}
	exponent := ""
	if i := strings.IndexAny(fraction, "eE"); i >= 0 {
		fraction, exponent = fraction[:i], fraction[i:]
		if mark, digits := cutSign(exponent[1:]); mark == "" || digits == "" || !only(digits, "0123456789") {
			return 0, false
		}
	}
	head, sixties, ok := cutSixties(whole)
	switch {
	case !ok, !only(fraction, decimal), sixties != "" && exponent != "":
		return 0, false
	case whole == "" && (sign != "" || fraction == "" || !isDigit(fraction[0])):
		return 0, false
	case whole != "" && !isDigit(whole[0]):
		return 0, false
	}
	places := []string{head}
	if sixties != "" {
		places = append(places, strings.Split(sixties, ":")...)
	}
	places[len(places)-1] += "." + fraction + exponent
	sum, weight := 0.0, 1.0
	for _, place := range slices.Backward(places) {
		// The only possible fault is an overflow, and its result is the infinity Python gives.
		place, _ := strconv.ParseFloat(strings.ReplaceAll(place, "_", ""), 64)
		sum += place * weight
		weight *= 60
	}
	return factor * sum, true
}
