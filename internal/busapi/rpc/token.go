package rpc

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Token turns any text into one token of a subject. "." becomes "~"; "%", "~",
// "*", ">", white space, control characters and invalid UTF-8 become %XX; and
// the empty text is "%".
func Token(text string) string {
	if text == "" {
		return "%"
	}
	if !strings.ContainsFunc(text, func(r rune) bool {
		return r <= ' ' || r >= '~' || r == '.' || r == '%' || r == '*' || r == '>'
	}) {
		return text
	}
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == '.':
			b.WriteByte('~')
		case r == utf8.RuneError || unicode.IsSpace(r) || unicode.IsControl(r) || strings.ContainsRune("%~*>", r):
			for i := range size {
				fmt.Fprintf(&b, "%%%02X", text[i])
			}
		default:
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}

// Untoken undoes Token.
func Untoken(tok string) string {
	text, err := url.PathUnescape(strings.ReplaceAll(tok, "~", "."))
	if err != nil {
		return ""
	}
	return text
}

// RandomHex returns so many random bytes, in hexadecimal.
func RandomHex(bytes int) string {
	b := make([]byte, bytes)
	_, _ = rand.Read(b) // never fails
	return hex.EncodeToString(b)
}
