package jinja

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/big"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/shlex"
	"github.com/natron-salt/natron/internal/python/value"
)

func saltTextFilters() library {
	return library{
		"skip(data)":              func(*call) any { return "" },
		"to_bool(val)":            filterToBool,
		"to_num|str_to_num(text)": func(c *call) any { return c.toNumber(c.args[0]) },
		"to_bytes(s, encoding='utf-8', errors='strict')": func(c *call) any {
			if b, ok := c.args[0].(value.Bytes); ok {
				return b
			}
			return recode(c.string(0), c.string(1), c.string(2), true)
		},
		"is_hex(value)": func(c *call) any {
			s, _ := value.Text(c.args[0])
			_, ok := parseInt(s, 16)
			return ok
		},
		"contains_whitespace(text)": onString(func(s string) bool { return strings.ContainsFunc(s, pytext.IsSpace) }),
		"quote(txt)": func(c *call) any {
			if !c.flag(0) {
				return "''"
			}
			return shlex.Quote(c.string(0))
		},
		"to_snake_case(camel_input)": onString(snakeCase),
		"to_camelcase(snake_input, uppercamel=False)": func(c *call) any {
			words := strings.Split(c.string(0), "_")
			for i, word := range words {
				if i > 0 || c.flag(1) {
					words[i] = capitalize(word)
				}
			}
			return strings.Join(words, "")
		},
		"path_join(*parts, **kwargs)":                                      filterPathJoin,
		"human_to_bytes(size, default_unit='B', handle_metric=False)":      filterHumanToBytes,
		"check_whitelist_blacklist(value, whitelist=None, blacklist=None)": filterCheckLists,

		"regex_escape(value)": onString(pyre.Escape),
		"regex_search|regex_match(txt, rgx, ignorecase=False, multiline=False)": func(c *call) any {
			find := c.regexp(2).Search
			if c.name == "regex_match" {
				find = c.regexp(2).Match
			}
			m := must(find(c.string(0)))
			if m == nil {
				return nil
			}
			if groups := m.Groups(); len(groups) > 0 {
				return value.Tuple(groups)
			}
			return value.Tuple{m.Group(0)}
		},
		"regex_replace(txt, rgx, val, ignorecase=False, multiline=False)": func(c *call) any {
			text, _, err := c.regexp(3).Sub(c.string(2), c.string(0), 0)
			return must(text, err)
		},

		"base64_encode(instr)":                onString(func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }),
		"base64_decode(instr)":                onString(decodeBase64),
		"md5|sha1|sha256|sha512(instr)":       func(c *call) any { return digest(c.name, c.string(0)) },
		"hmac_compute(string, shared_secret)": func(c *call) any { return hex.EncodeToString(c.hmac()) },
		"hmac(string, shared_secret, challenge_hmac)": func(c *call) any {
			return hmac.Equal([]byte(base64.StdEncoding.EncodeToString(c.hmac())), []byte(c.string(2)))
		},
		"uuid(val)": onString(nameUUID),
		"random_hash|rand_str(size=9999999999, hash_type=None)": func(c *call) any {
			limit, kind := toBig(c.args[0]), "md5"
			if limit == nil || limit.Sign() < 0 {
				c.wrongType(c.args[0], "an integer that is not negative")
			}
			if c.flag(1) {
				kind = c.string(1)
			}
			return digest(kind, must(rand.Int(rand.Reader, new(big.Int).Add(limit, big.NewInt(1)))).String())
		},
		"random_str(size=32)": func(c *call) any {
			key := []byte(c.repeated("x", c.int(0)))
			must(rand.Read(key))
			return base64.StdEncoding.EncodeToString(key)[:len(key)]
		},
	}
}

// regexp compiles the second argument; flags is the position of ignorecase, which multiline follows.
func (c *call) regexp(flags int) *pyre.Regexp {
	var set pyre.Flags
	if c.flag(flags) {
		set |= pyre.IgnoreCase
	}
	if c.flag(flags + 1) {
		set |= pyre.Multiline
	}
	c.checkLimits(0) // one match may take long
	return must(pyre.Compile(c.string(1), set))
}

func filterToBool(c *call) any {
	switch v := c.args[0].(type) {
	case string:
		return slices.Contains([]string{"yes", "1", "true"}, strings.ToLower(v))
	case bool, int, *big.Int:
		return c.relation(">", v, 0)
	case *value.List, *value.Dict, *view:
		return value.Truth(v)
	}
	return false
}

func (c *call) toNumber(v any) any {
	if f, ok := v.(float64); ok {
		return truncate(f)
	}
	if n := toBig(v); n != nil {
		return value.Int(n)
	}
	if n, ok := parseInt(c.asString(v), 10); ok {
		return n
	}
	if f, ok := parseFloat(v); ok {
		return f
	}
	return v
}

func snakeCase(s string) string {
	var out strings.Builder
	letters := []rune(s)
	for i, r := range letters {
		if i > 0 && unicode.IsUpper(r) && (unicode.IsLower(letters[i-1]) || i+1 < len(letters) && unicode.IsLower(letters[i+1])) {
			out.WriteByte('_')
		}
		out.WriteRune(unicode.ToLower(r))
	}
	return out.String()
}

func filterPathJoin(c *call) any {
	if c.keywords.Delete("use_posixpath"); c.keywords.Len() > 0 || len(c.rest) == 0 {
		fail("path_join() takes the parts of a path, and use_posixpath")
	}
	parts := make([]any, len(c.rest))
	for i, part := range c.rest {
		parts[i] = path.Clean(c.asString(part))
	}
	return path.Clean(c.join(parts, "/", false))
}

func filterHumanToBytes(c *call) any {
	text := strings.TrimSpace(c.text(0))
	unit := strings.TrimLeft(text, decimal+".")
	amount := c.toNumber(text[:len(text)-len(unit)])
	if unit = strings.TrimSpace(unit); unit == "" {
		unit = c.string(1)
	}
	prefix, suffix := substring(strings.ToLower(unit), 0, 1), substring(strings.ToLower(unit), 1, len(unit))
	power, base := strings.Index("bkmgtpezy", prefix), 1024
	if !value.IsNumber(amount) || power < 0 || suffix != "" && (power == 0 || suffix != "b" && suffix != "ib") {
		return 0
	}
	if suffix == "b" && c.flag(2) {
		base = 1000
	}
	return c.toNumber(c.binary("*", amount, c.binary("**", base, power)))
}

func filterCheckLists(c *call) any {
	listed := func(i int) bool {
		patterns := []any{c.args[i]}
		if _, isOne := c.args[i].(string); !isOne {
			patterns = c.list(i)
		}
		return slices.ContainsFunc(patterns, func(pattern any) bool {
			c.checkLimits(0)
			re, err := pyre.Compile(`\A`+c.asString(pattern)+`\Z`, 0) // a glob need not be a valid expression
			return fnmatch.Match(c.asString(pattern), c.text(0)) || err == nil && must(re.Match(c.text(0))) != nil
		})
	}
	return (!c.flag(1) || listed(1)) && (!c.flag(2) || !listed(2))
}

// decodeBase64 skips what is not of the alphabet, as Python does.
func decodeBase64(s string) any {
	s, padding, _ := strings.Cut(s, "=")
	s = strings.Map(func(r rune) rune {
		if r < 0x80 && r != '_' && isWordRune(r) || r == '+' || r == '/' {
			return r
		}
		return -1
	}, s)
	data, err := base64.RawStdEncoding.DecodeString(s)
	if err != nil || len(s)%4 == 2 && !strings.Contains(padding, "=") {
		fail("base64_decode(): Incorrect padding")
	}
	return value.TextOrBytes(string(data))
}

func digest(kind, text string) string {
	h := must(fileserver.NewHash(kind))
	h.Write([]byte(text))
	return hex.EncodeToString(h.Sum(nil))
}

func (c *call) hmac() []byte {
	mac := hmac.New(sha256.New, []byte(c.string(1)))
	mac.Write([]byte(c.string(0)))
	return mac.Sum(nil)
}

// nameUUID is the version 5 UUID of a name, in Salt's namespace.
func nameUUID(name string) string {
	sum := sha1.Sum(append(must(hex.DecodeString("91633ebf1c865e33935a28061f4b480e")), name...))
	sum[6], sum[8] = sum[6]&0x0f|0x50, sum[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
}
