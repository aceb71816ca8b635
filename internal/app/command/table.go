package command

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// table prints rows in columns, with lines between them. Every text is made printable.
type table struct {
	out   *bufio.Writer
	color bool
	rows  [][]string // a line has one cell
}

func newTable(out io.Writer, color bool) *table {
	return &table{out: bufio.NewWriter(out), color: color}
}

// row adds a row. An empty cell is shown as a dash.
func (t *table) row(cells ...string) {
	for i, cell := range cells {
		if cells[i] = printable(cell); cell == "" {
			cells[i] = "-"
		}
	}
	t.rows = append(t.rows, cells)
}

// line adds a text that is in no column.
func (t *table) line(format string, args ...any) {
	for i, arg := range args {
		if text, isText := arg.(string); isText {
			args[i] = printable(text)
		}
	}
	t.rows = append(t.rows, []string{fmt.Sprintf(format, args...)})
}

// maxColumn is the widest that one long cell makes its column.
const maxColumn = 60

// verdictColors has the colour of each word that gets one.
var verdictColors = map[string]string{"ok": "32", "failed": "31", "drift": "33"}

// nextTable gives the later rows columns of their own.
func (t *table) nextTable() {
	t.line("")
	_ = t.flush() // the last flush has the error too
}

// flush prints what has been added.
func (t *table) flush() error {
	var widths []int
	for _, row := range t.rows {
		for i, cell := range row[:len(row)-1] {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], min(utf8.RuneCountInString(cell), maxColumn))
		}
	}
	for _, row := range t.rows {
		for i, cell := range row {
			if color := verdictColors[cell]; t.color && color != "" {
				fmt.Fprintf(t.out, "\x1b[%sm%s\x1b[0m", color, cell)
			} else {
				fmt.Fprint(t.out, cell)
			}
			if i < len(row)-1 {
				fmt.Fprint(t.out, strings.Repeat(" ", max(widths[i]-utf8.RuneCountInString(cell), 0)+2))
			}
		}
		fmt.Fprintln(t.out)
	}
	t.rows = nil
	return t.out.Flush() // which has the first error
}
