package jinja

import (
	"encoding/binary"
	"encoding/hex"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/python/value"
)

func bytesMethods() library {
	return library{
		"upper|lower|strip|lstrip|rstrip|split|rsplit|splitlines|partition|rpartition|replace|startswith|endswith(b, *args)": bytesAsText,
		"decode(b, encoding='utf-8', errors='strict')": func(c *call) any { return recode(c.string(0), c.string(1), c.string(2), false) },
		"hex(b)": onString(func(s string) string { return hex.EncodeToString([]byte(s)) }),
	}
}

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf })
}

// recode is str.encode or bytes.decode.
func recode(s, encoding, errors string, encode bool) any {
	limit := rune(unicode.MaxRune)
	switch strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(encoding)) {
	case "utf8":
	case "ascii", "usascii":
		limit = unicode.MaxASCII
	case "latin1", "iso88591":
		limit = unicode.MaxLatin1
	case "unicodeescape":
		if !encode {
			return unescape(s)
		}
		return value.Bytes(escapeText(s))
	case "utf16le":
		return recodeUTF16(s, encode)
	default:
		fail("unknown encoding: %s; there are utf-8, ascii, latin-1, utf-16-le and unicode_escape", encoding)
	}
	var out []byte
	for s != "" {
		r, n := utf8.DecodeRuneInString(s)
		if !encode && limit < unicode.MaxRune {
			r, n = rune(s[0]), 1
		}
		s = s[n:]
		if r > limit || r == utf8.RuneError && n == 1 {
			if errors == "ignore" {
				continue
			}
			if errors != "replace" {
				fail("the '%s' codec cannot convert this text", encoding)
			}
			if r = utf8.RuneError; encode {
				r = '?'
			}
		}
		if encode && limit < unicode.MaxRune {
			out = append(out, byte(r))
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	if encode {
		return value.Bytes(out)
	}
	return string(out)
}

// bytesAsText calls the string method of the same name.
func bytesAsText(c *call) any {
	result := tables().str[c.name].call(c.run, append([]any{c.string(0)}, c.rest...), nil)
	if parts, ok := result.(value.Tuple); ok {
		return value.Tuple(encodeStrings(parts).(*value.List).Items)
	}
	return encodeStrings(result)
}

func escapeText(s string) string {
	var out strings.Builder
	for _, r := range s {
		if i := strings.IndexRune("\\\n\r\t", r); i >= 0 {
			out.WriteString(`\` + `\nrt`[i:i+1])
		} else if r < ' ' || r > '~' {
			out.WriteString(hexEscape(r, "x"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func recodeUTF16(s string, encode bool) any {
	if encode {
		return value.Bytes(must(binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(s)))))
	}
	units := make([]uint16, (len(s)+1)/2)
	must(binary.Decode([]byte(s), binary.LittleEndian, units))
	return string(utf16.Decode(units))
}
