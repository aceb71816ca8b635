package output

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/python/value"
)

const cellWidth = 50

func (p *printer) table(data any) string {
	n := nester{printer: p}
	n.tables(data, 0)
	return n.String()
}

// tables shows each list within v as a table, under the keys that lead to it.
func (n *nester) tables(v any, indent int) {
	if rows, ok := value.Items(v); ok {
		n.grid(rows, indent+4)
		return
	}
	d, ok := v.(*value.Dict)
	if !ok || indent > 4*value.MaxDepth {
		n.line(indent, Gray.Light(), n.strip(value.Str(v)), "")
		return
	}
	for _, key := range sortedKeys(d) {
		n.line(indent, Black.Light(), n.strip(value.Str(key)), ":")
		n.line(indent, Black.Light(), "----------", "")
		if rows, ok := value.Items(d.Get(key)); ok {
			n.grid(rows, indent+4)
		} else {
			n.tables(d.Get(key), indent+4)
		}
	}
}

func (n *nester) grid(rows []any, indent int) {
	var cells [][][]string // by row, column and line
	var widths []int
	for _, row := range tableRows(rows) {
		wrapped := make([][]string, len(row))
		for column, cell := range row {
			if column == len(widths) {
				widths = append(widths, 0)
			}
			wrapped[column] = wrapCell(n.strip(value.Str(cell)))
			for _, line := range wrapped[column] {
				widths[column] = max(widths[column], utf8.RuneCountInString(line))
			}
		}
		cells = append(cells, wrapped)
	}
	if len(widths) == 0 {
		return
	}
	var rule strings.Builder
	rule.WriteString("-")
	for _, width := range widths {
		rule.WriteString(strings.Repeat("-", width+3))
	}
	n.line(indent, Gray, rule.String(), "")
	for _, row := range cells {
		for line, more := 0, true; more; line++ {
			more = false
			parts := make([]string, len(widths))
			for column, width := range widths {
				if column < len(row) && line < len(row[column]) {
					parts[column] = row[column][line]
					more = more || line+1 < len(row[column])
				}
				parts[column] = center(parts[column], width)
			}
			n.line(indent, Gray.Light(), "| "+strings.Join(parts, " | ")+" |", "")
		}
		n.line(indent, Gray, rule.String(), "")
	}
}

// tableRows returns the cells of each row. Rows that are dicts get a heading from their keys.
func tableRows(rows []any) [][]any {
	columns := &value.Dict{}
	for _, row := range rows {
		d, _ := row.(*value.Dict)
		columns.Update(d)
	}
	keys := sortedKeys(columns)
	var table [][]any
	if len(keys) > 0 {
		heading := make([]any, len(keys))
		for i, key := range keys {
			heading[i] = title(strings.ReplaceAll(value.Str(key), "_", " "))
		}
		table = append(table, heading)
	}
	for _, row := range rows {
		cells, isList := value.Items(row)
		if d, ok := row.(*value.Dict); ok {
			for _, key := range keys {
				cell, ok := d.Lookup(key)
				if !ok {
					cell = ""
				}
				cells = append(cells, cell)
			}
		} else if !isList {
			cells = []any{row}
		}
		table = append(table, cells)
	}
	return table
}

func wrapCell(text string) []string {
	words := strings.Split(text, " ")
	wrapped := words[0]
	for _, word := range words[1:] {
		head, _, _ := strings.Cut(word, "\n")
		separator := " "
		if utf8.RuneCountInString(wrapped[strings.LastIndexByte(wrapped, '\n')+1:]+head) >= cellWidth {
			separator = "\n"
		}
		wrapped = strings.Join([]string{wrapped, word}, separator)
	}
	return strings.Split(wrapped, "\n")
}

// center is str.center.
func center(text string, width int) string {
	room := width - utf8.RuneCountInString(text)
	left := room/2 + room&width&1
	return spaces(left) + text + spaces(room-left)
}

// title is str.title.
func title(text string) string {
	inWord := false
	return strings.Map(func(r rune) rune {
		convert := unicode.ToUpper
		if inWord {
			convert = unicode.ToLower
		}
		inWord = unicode.IsLetter(r)
		return convert(r)
	}, text)
}
