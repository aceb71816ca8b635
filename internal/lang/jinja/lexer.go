package jinja

import (
	"cmp"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

type tokenKind uint8

const (
	tokEOF tokenKind = iota
	tokText
	tokVariableStart
	tokVariableEnd
	tokBlockStart
	tokBlockEnd
	tokName
	tokOperator
	tokString
	tokNumber
	tokCommentStart // this and the next two never reach the parser
	tokLineStatement
	tokLineComment
)

type token struct {
	kind   tokenKind
	text   string
	number any
	offset int
}

func (t token) String() string {
	switch t.kind {
	case tokEOF:
		return "end of template"
	case tokText:
		return "template data / text"
	case tokVariableEnd:
		return "end of print statement"
	case tokBlockEnd:
		return "end of statement block"
	case tokString:
		return "string"
	}
	return t.text
}

// normalize makes every line end in "\n", and drops the last of them.
func normalize(text string, syntax Syntax) string {
	if strings.Contains(text, "\r") {
		text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	}
	if syntax.KeepTrailingNewline {
		return text
	}
	return strings.TrimSuffix(text, "\n")
}

type lexer struct {
	Syntax
	r       *run
	src     string
	pos     int
	openers []opener // longest first
	tokens  []token
}

type opener struct {
	text string
	kind tokenKind
}

func lex(r *run, src string, s Syntax) []token {
	s.BlockStart, s.BlockEnd = cmp.Or(s.BlockStart, "{%"), cmp.Or(s.BlockEnd, "%}")
	s.VariableStart, s.VariableEnd = cmp.Or(s.VariableStart, "{{"), cmp.Or(s.VariableEnd, "}}")
	s.CommentStart, s.CommentEnd = cmp.Or(s.CommentStart, "{#"), cmp.Or(s.CommentEnd, "#}")
	l := lexer{Syntax: s, r: r, src: src, openers: []opener{
		{s.VariableStart, tokVariableStart}, {s.LineStatement, tokLineStatement}, {s.LineComment, tokLineComment},
		{s.CommentStart, tokCommentStart}, {s.BlockStart, tokBlockStart},
	}}
	l.openers = slices.DeleteFunc(l.openers, func(o opener) bool { return o.text == "" })
	slices.SortStableFunc(l.openers, func(a, b opener) int { return len(b.text) - len(a.text) })
	for l.pos < len(src) {
		l.textAndTag()
	}
	return append(l.tokens, token{kind: tokEOF, offset: len(src)})
}

func (l *lexer) fail(offset int, format string, args ...any) {
	l.r.offset = offset
	failAs(SyntaxError, format, args...)
}

func (l *lexer) emit(kind tokenKind, text string, offset int) {
	l.r.spend(stepCost)
	l.tokens = append(l.tokens, token{kind: kind, text: text, offset: offset})
}

func (l *lexer) newlines(text string) string {
	return strings.ReplaceAll(text, "\n", cmp.Or(l.Newline, "\n"))
}

func (l *lexer) take(prefix string) bool {
	found := strings.HasPrefix(l.src[l.pos:], prefix)
	if found {
		l.pos += len(prefix)
	}
	return found
}

func (l *lexer) skipSpace() {
	l.pos = len(l.src) - len(strings.TrimLeftFunc(l.src[l.pos:], pytext.IsSpace))
}

// nextOpener returns where the text ends, and where the next tag's delimiter starts.
func (l *lexer) nextOpener() (textEnd, start int, found opener) {
	for i := l.pos; i < len(l.src); i++ {
		for _, o := range l.openers {
			if l.src[i] != o.text[0] || !strings.HasPrefix(l.src[i:], o.text) {
				continue
			}
			if o.kind != tokLineStatement && o.kind != tokLineComment {
				return i, i, o
			}
			blank := len(strings.TrimRight(l.src[:i], " \t\v"))
			if o.kind == tokLineComment || blank == 0 || l.src[blank-1] == '\n' {
				return max(blank, l.pos), i, o
			}
		}
	}
	return len(l.src), len(l.src), opener{}
}

// text emits the text up to end, stripped as the tag that opens at l.pos asks.
func (l *lexer) text(start, end int, kind tokenKind) {
	text := l.src[start:end]
	switch {
	case kind == tokEOF || l.take("+"):
	case l.take("-"):
		text = strings.TrimRightFunc(text, pytext.IsSpace)
	case l.LstripBlocks && kind != tokVariableStart:
		line := strings.LastIndexByte(text, '\n') + 1
		if (line > 0 || start == 0 || l.src[start-1] == '\n') && strings.TrimFunc(text[line:], pytext.IsSpace) == "" {
			text = text[:line]
		}
	}
	if text != "" {
		l.emit(tokText, l.newlines(text), start)
	}
}

func (l *lexer) textAndTag() {
	textStart := l.pos
	textEnd, start, o := l.nextOpener()
	l.pos = start + len(o.text)
	l.text(textStart, textEnd, o.kind)
	switch o.kind {
	case tokCommentStart:
		for !l.closes(l.CommentEnd, true) {
			if l.pos++; l.pos >= len(l.src) {
				l.fail(start, "Missing end of comment tag")
			}
		}
	case tokLineComment:
		line, _, _ := strings.Cut(l.src[l.pos:], "\n")
		l.pos += len(line)
	case tokVariableStart:
		l.tag(o, start, tokVariableEnd, func() bool { return l.closes(l.VariableEnd, false) })
	case tokLineStatement:
		l.tag(opener{o.text, tokBlockStart}, start, tokBlockEnd, l.closesLine)
	case tokBlockStart:
		if l.bareTag("raw", false) {
			l.raw(start)
		} else {
			l.tag(o, start, tokBlockEnd, func() bool { return l.closes(l.BlockEnd, true) })
		}
	}
}

// closes takes a tag's end, with the white space that goes with it.
func (l *lexer) closes(end string, block bool) bool {
	rest := l.src[l.pos:]
	switch {
	case rest == "":
		return false
	case rest[0] == '-' && strings.HasPrefix(rest[1:], end):
		l.pos += 1 + len(end)
		l.skipSpace()
	case block && rest[0] == '+' && strings.HasPrefix(rest[1:], end):
		l.pos += 1 + len(end)
	case l.take(end):
		_ = block && l.TrimBlocks && l.take("\n")
	default:
		return false
	}
	return true
}

func (l *lexer) closesLine() bool {
	start := l.pos
	if l.skipSpace(); l.pos == len(l.src) {
		return true
	}
	last := strings.LastIndexByte(l.src[start:l.pos], '\n')
	l.pos = start + last + 1
	return last >= 0
}

// bareTag takes the rest of a tag that holds only a word.
func (l *lexer) bareTag(word string, trims bool) bool {
	start := l.pos
	if l.skipSpace(); l.take(word) {
		if l.skipSpace(); l.closes(l.BlockEnd, trims) {
			return true
		}
	}
	l.pos = start
	return false
}

func (l *lexer) raw(opening int) {
	for start := l.pos; ; {
		i := strings.Index(l.src[l.pos:], l.BlockStart)
		if i < 0 {
			l.fail(opening, "Missing end of raw directive")
		}
		end := l.pos + i
		l.pos = end + len(l.BlockStart)
		_ = l.take("-") || l.take("+")
		if l.bareTag("endraw", true) {
			after := l.pos
			l.pos = end + len(l.BlockStart)
			l.text(start, end, tokBlockStart)
			l.pos = after
			return
		}
		l.pos = end + 1
	}
}

func (l *lexer) tag(o opener, offset int, endKind tokenKind, closes func() bool) {
	l.emit(o.kind, o.text, offset)
	var open []byte // the brackets to close before the tag can end
	for {
		start := l.pos
		if len(open) == 0 && closes() {
			l.emit(endKind, "", start)
			return
		}
		if l.skipSpace(); l.pos > start {
			continue
		}
		if l.pos == len(l.src) {
			return // the parser says what is missing
		}
		switch c, _ := utf8.DecodeRuneInString(l.src[start:]); {
		case c == '\'' || c == '"':
			l.string()
		case '0' <= c && c <= '9':
			l.number()
		case c == '_' || unicode.IsLetter(c):
			l.pos = len(l.src) - len(strings.TrimLeftFunc(l.src[start:], isNameRune))
			l.emit(tokName, l.src[start:l.pos], start)
		default:
			open = l.operator(c, open)
		}
	}
}

func isNameRune(r rune) bool {
	return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r)
}

func (l *lexer) operator(c rune, open []byte) []byte {
	start := l.pos
	if !slices.ContainsFunc([]string{"//", "**", "==", "!=", ">=", "<="}, l.take) {
		if !strings.ContainsRune("+-/*%~[](){}><=.:|,;", c) {
			l.fail(start, "unexpected char %s", value.Repr(string(c)))
		}
		l.pos++
	}
	l.emit(tokOperator, l.src[start:l.pos], start)
	if i := strings.IndexRune("([{", c); i >= 0 {
		return append(open, ")]}"[i])
	}
	if !strings.ContainsRune(")]}", c) {
		return open
	}
	if len(open) == 0 {
		l.fail(start, "unexpected '%c'", c)
	}
	if want := rune(open[len(open)-1]); want != c {
		l.fail(start, "unexpected '%c', expected '%c'", c, want)
	}
	return open[:len(open)-1]
}

// digits takes digits of the given set, with single underscores between them.
func (l *lexer) digits(set string) bool {
	start := l.pos
	for l.pos < len(l.src) {
		next := l.pos
		if l.src[next] == '_' && next > start && next+1 < len(l.src) {
			next++
		}
		if strings.IndexByte(set, l.src[next]) < 0 {
			break
		}
		l.pos = next + 1
	}
	return l.pos > start
}

const decimal = "0123456789"

func (l *lexer) number() {
	start := l.pos
	l.digits(decimal)
	whole := l.pos
	if start == 0 || l.src[start-1] != '.' { // a.0.1 is two subscripts
		if l.take(".") && !l.digits(decimal) {
			l.pos = whole
		}
		if mantissa := l.pos; l.take("e") || l.take("E") {
			if _ = l.take("+") || l.take("-"); !l.digits(decimal) {
				l.pos = mantissa
			}
		}
	}
	var number any
	if l.pos > whole {
		number, _ = strconv.ParseFloat(strings.ReplaceAll(l.src[start:l.pos], "_", ""), 64) // too large is inf
	} else {
		if l.src[start:whole] == "0" && whole < len(l.src) && strings.IndexByte("xXoObB", l.src[whole]) >= 0 {
			if l.pos++; !l.digits(decimal + "abcdefABCDEF_") {
				l.pos = whole
			}
		} else if l.src[start] == '0' && strings.Trim(l.src[start:whole], "0_") != "" {
			l.fail(start, "a number may not begin with 0; write '%s' in quotes", l.src[start:whole])
		}
		n, ok := new(big.Int), l.pos-start <= maxIntDigits
		if ok {
			_, ok = n.SetString(l.src[start:l.pos], 0)
		}
		if !ok {
			l.fail(start, "invalid number %.40s", l.src[start:l.pos])
		}
		number = value.Int(n)
	}
	l.emit(tokNumber, l.src[start:l.pos], start)
	l.tokens[len(l.tokens)-1].number = number
}

func (l *lexer) string() {
	start, quote := l.pos, l.src[l.pos]
	for l.pos++; l.pos < len(l.src) && l.src[l.pos] != quote; l.pos++ {
		if l.src[l.pos] == '\\' {
			l.pos++
		}
	}
	if l.pos >= len(l.src) {
		l.fail(start, "unexpected char %s: the string is never closed", value.Repr(string(quote)))
	}
	l.pos++
	l.r.offset = start
	l.emit(tokString, unescape(l.newlines(l.src[start+1:l.pos-1])), start)
}

// unescape reads Python's escapes. An unknown one keeps its backslash.
func unescape(s string) string {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(s, `\`)
		if !found || rest == "" {
			return out.String() + s
		}
		out.WriteString(before)
		size := 1
		switch c := rest[0]; {
		case c == '\n':
		case strings.IndexByte(`abfnrtv\'"`, c) >= 0:
			out.WriteByte("\a\b\f\n\r\t\v\\'\""[strings.IndexByte(`abfnrtv\'"`, c)])
		case '0' <= c && c <= '7':
			size = min(3, len(rest)-len(strings.TrimLeft(rest, "01234567")))
			code, _ := strconv.ParseUint(rest[:size], 8, 16)
			out.WriteRune(rune(code))
		case c == 'x' || c == 'u' || c == 'U':
			size += 2 << strings.IndexByte("xuU", c)
			code, err := strconv.ParseUint(rest[1:min(size, len(rest))], 16, 21)
			if err != nil || size > len(rest) {
				failAs(SyntaxError, `truncated \%c%s escape`, c, strings.Repeat("X", size-1))
			}
			out.WriteRune(rune(code))
		default:
			out.WriteByte('\\')
			size = 0
		}
		s = rest[size:]
	}
}
