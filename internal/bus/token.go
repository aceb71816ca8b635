package bus

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxSubject is where subjects are cut. NATS closes a connection over a
// control line of 4,096 bytes, and minions choose their own tags.
const maxSubject = 1000

// token turns any text into one token of a subject. "." becomes "~"; "%", "~",
// "*", ">", white space, control characters and invalid UTF-8 become %XX; and
// the empty text is "%".
func token(text string) string {
	if text == "" {
		return "%"
	}
	if !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r >= '~' || r == '.' || r == '%' || r == '*' || r == '>' }) {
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

// untoken undoes token.
func untoken(tok string) string {
	text, err := url.PathUnescape(strings.ReplaceAll(tok, "~", "."))
	if err != nil {
		return ""
	}
	return text
}

// TagSubject returns the subject of an event: "ev." and a token for each part of the tag.
func TagSubject(tag string) string {
	var b strings.Builder
	b.WriteString("ev")
	for part := range strings.SplitSeq(tag, "/") {
		tok := token(part)
		if b.Len()+len(tok) > maxSubject {
			fmt.Fprintf(&b, ".%%%%%x", sha256.Sum256([]byte(tag)))
			break
		}
		b.WriteString("." + tok)
	}
	return b.String()
}
