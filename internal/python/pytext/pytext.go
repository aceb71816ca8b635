// Package pytext lays out text as Python's str, textwrap and pprint do, where
// Salt's output depends on it.
package pytext

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

func width(s string) int { return utf8.RuneCountInString(s) }

// IsSpace is str.isspace for one character.
func IsSpace(r rune) bool { return unicode.IsSpace(r) || 0x1c <= r && r <= 0x1f }

// SplitLines is str.splitlines.
func SplitLines(s string, keepEnds bool) []string {
	var lines []string
	for s != "" {
		end := indexLineBreak(s)
		if end < 0 {
			return append(lines, s)
		}
		_, size := utf8.DecodeRuneInString(s[end:])
		if strings.HasPrefix(s[end:], "\r\n") {
			size = 2
		}
		if keepEnds {
			lines = append(lines, s[:end+size])
		} else {
			lines = append(lines, s[:end])
		}
		s = s[end+size:]
	}
	return lines
}

func indexLineBreak(s string) int {
	for i, r := range s {
		if r >= '\n' && r <= '\r' || r >= '\x1c' && r <= '\x1e' || r == '\u0085' || r == '\u2028' || r == '\u2029' {
			return i
		}
	}
	return -1
}

// Fill is textwrap.fill with one indentation for all lines.
func Fill(text string, columns int, indent string) string {
	room := max(columns-width(indent), 1)
	var lines []string
	for chunks := wrapChunks(text); len(chunks) > 0; {
		if len(lines) > 0 && chunks[0][0] == ' ' {
			chunks = chunks[1:]
		}
		var line []rune
		for len(chunks) > 0 && len(line)+len(chunks[0]) <= room {
			line, chunks = append(line, chunks[0]...), chunks[1:]
		}
		if len(chunks) > 0 && len(chunks[0]) > room {
			cut := room - len(line)
			for i := cut - 1; i > 0; i-- {
				if chunks[0][i] == '-' {
					cut = i + 1
					break
				}
			}
			line, chunks[0] = append(line, chunks[0][:cut]...), chunks[0][cut:]
		}
		if kept := strings.TrimRight(string(line), " "); kept != "" {
			lines = append(lines, indent+kept)
		}
	}
	return strings.Join(lines, "\n")
}

// wrapChunks splits text into runs of spaces and words, and words after a hyphen between letters.
func wrapChunks(text string) [][]rune {
	chars := []rune(text)
	for i, r := range chars {
		if r == '\t' || r == '\n' || r == '\v' || r == '\f' || r == '\r' {
			chars[i] = ' '
		}
	}
	letter := func(i int) bool {
		return 0 <= i && i < len(chars) && (unicode.IsLetter(chars[i]) || chars[i] == '_')
	}
	var chunks [][]rune
	start := 0
	for i := 1; i <= len(chars); i++ {
		if i == len(chars) || (chars[i] == ' ') != (chars[i-1] == ' ') ||
			chars[i-1] == '-' && letter(i-2) && letter(i-3) && letter(i) && letter(i+1) {
			chunks, start = append(chunks, slices.Clip(chars[start:i])), i
		}
	}
	return chunks
}

// Count returns a number with its noun, as in "1 minion" and "2 minions".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
