// Package textedit computes the edits of Salt's file functions, and their
// diffs, on text in memory. It touches no file.
package textedit

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// MaxDiff bounds each side of a diff in bytes.
const MaxDiff = 8 << 20

// Lines splits text after each newline.
func Lines(text string) []string { return slices.Collect(strings.Lines(text)) }

// IsText is Salt's guess from the first 512 bytes: no NUL, and at most 30% of odd bytes.
func IsText(text string) bool {
	head := text[:min(len(text), 512)]
	whole := head
	for range utf8.UTFMax - 1 { // the cut may have split a character
		if len(text) > len(head) && !utf8.ValidString(whole) {
			whole = whole[:len(whole)-1]
		}
	}
	isUTF8, odd := utf8.ValidString(whole), 0
	for _, c := range []byte(head) {
		switch {
		case c == 0:
			return false
		case c >= 0x80 && !isUTF8, c == 0x7f, c < 0x20 && !strings.ContainsRune("\n\r\t\f\b", rune(c)):
			odd++
		}
	}
	return odd*10 <= len(head)*3
}

// Describe is the "diff" of a state that replaces a whole file: a Diff, or a sentence for binary content.
func Describe(before, after string) string {
	switch wasText, isText := IsText(before), IsText(after); {
	case wasText && isText:
		return Diff(before, after)
	case wasText:
		return "Replace text file with binary file"
	case isText:
		return "Replace binary file with text file"
	}
	return "Replace binary file"
}

// Diff returns a unified diff without file names, or "" for equal texts.
func Diff(before, after string) string {
	if before == after {
		return ""
	}
	if max(len(before), len(after)) > MaxDiff {
		return fmt.Sprintf("Replace file larger than %d MiB", MaxDiff>>20)
	}
	return strings.Join(Unified(Lines(before), Lines(after), "", ""), "")
}

// contextLines is how many unchanged lines are shown on each side of a change.
const contextLines = 3

// changes returns what lies between the blocks of two texts with these numbers of lines.
func changes(blocks []block, aLines, bLines int) (changed []region) {
	var a, b int
	for _, next := range append(blocks, block{aLines, bLines, 0}) {
		if a < next.a || b < next.b {
			changed = append(changed, region{aLow: a, aHigh: next.a, bLow: b, bHigh: next.b})
		}
		a, b = next.a+next.size, next.b+next.size
	}
	return changed
}

// Unified returns the lines of Python's difflib.unified_diff. Where that would take too long, it may match
// other lines, which gives another valid diff.
func Unified(a, b []string, nameA, nameB string) []string {
	if slices.Equal(a, b) {
		return nil
	}
	span := func(start, end int) string {
		switch end - start {
		case 0:
			return fmt.Sprint(start, ",0")
		case 1:
			return fmt.Sprint(end)
		}
		return fmt.Sprintf("%d,%d", start+1, end-start)
	}
	out := []string{"--- " + nameA + "\n", "+++ " + nameB + "\n"}
	add := func(mark string, lines []string) {
		for _, line := range lines {
			out = append(out, mark+readable(line))
		}
	}
	blocks := matchingBlocks(a, b, exactWork+exactWorkPerLine*(len(a)+len(b)))
	for changed := changes(blocks, len(a), len(b)); len(changed) > 0; {
		n := 1
		for n < len(changed) && changed[n].aLow-changed[n-1].aHigh <= 2*contextLines {
			n++
		}
		first, last := changed[0], changed[n-1]
		before, after := min(contextLines, first.aLow), min(contextLines, len(a)-last.aHigh)
		shown := first.aLow - before
		out = append(out, fmt.Sprintf("@@ -%s +%s @@\n", span(shown, last.aHigh+after), span(first.bLow-before, last.bHigh+after)))
		for _, change := range changed[:n] {
			add(" ", a[shown:change.aLow])
			add("-", a[change.aLow:change.aHigh])
			add("+", b[change.bLow:change.bHigh])
			shown = change.aHigh
		}
		add(" ", a[shown:shown+after])
		changed = changed[n:]
	}
	return out
}

// readable takes a line that is not UTF-8 for Latin-1.
func readable(line string) string {
	if utf8.ValidString(line) {
		return line
	}
	chars := make([]rune, len(line))
	for i := range chars {
		chars[i] = rune(line[i])
	}
	return string(chars)
}
