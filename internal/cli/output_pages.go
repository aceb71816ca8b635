package cli

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"io"
	"iter"
	"strings"

	"github.com/natron-salt/natron/internal/lang/output"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pytext"
)

// pageWriter prints a map that comes in pages. It does not keep a page's bytes.
type pageWriter interface {
	Add(entries wire.Raw) error
	Close() error
}

// PrintPages is Print for a map that comes in pages, in the order of its keys.
// The usual outputters print each page as it comes.
func (p *Printer) PrintPages(pages iter.Seq2[wire.Raw, error], hint string) error {
	name := cmp.Or(p.Name, hint, "nested")
	var w pageWriter = &gatheredPages{printer: p, hint: hint}
	switch {
	case p.inPython(name):
	case p.isPlainJSON(name):
		w = &wire.JSONMap{To: p.Out, Inexact: p.formatJSON}
	case output.ShowsEntries(name, p.Options):
		w = &textPages{printer: p, name: name}
	}
	return writePages(w, pages)
}

// PrintPagesIn is PrintPages for a map with entries that lies within other maps.
// around returns those, with a value in its place. The outputters json and nested print each page as it comes.
func (p *Printer) PrintPagesIn(around func(inner any) any, pages iter.Seq2[wire.Raw, error], hint string) error {
	name := cmp.Or(p.Name, hint, "nested")
	isNested := name == "nested" && output.ShowsEntries(name, p.Options)
	if p.inPython(name) || !isNested && !p.isPlainJSON(name) {
		return writePages(&gatheredPages{printer: p, hint: hint, around: around}, pages)
	}
	mark := rand.Text()
	text, err := output.Format(name, around(mark), p.Options)
	if err != nil {
		return err
	}
	before, after, _ := strings.Cut(text+"\n", mark)
	line := before[strings.LastIndexByte(before, '\n')+1:]
	indent := len(line) - len(strings.TrimLeft(line, " "))
	var w pageWriter
	if isNested { // the map takes the mark's line
		before = strings.TrimSuffix(before, line)
		_, after, _ = strings.Cut(after, "\n")
		w = &nestedPages{printer: p, indent: indent}
	} else {
		before = strings.TrimSuffix(before, `"`)
		after = strings.TrimPrefix(after, `"`)
		w = &wire.JSONMap{To: indented{p.Out, []byte("\n" + line[:indent])}, Inexact: p.formatJSON}
	}
	if _, err := io.WriteString(p.Out, before); err != nil {
		return err
	}
	if err := writePages(w, pages); err != nil {
		return err
	}
	_, err = io.WriteString(p.Out, after)
	return err
}

// indented makes the text of a JSONMap a value within other JSON.
type indented struct {
	to      io.Writer
	newline []byte
}

func (w indented) Write(text []byte) (int, error) {
	_, err := w.to.Write(bytes.ReplaceAll(bytes.TrimSuffix(text, []byte("\n")), []byte("\n"), w.newline))
	return len(text), err
}

// nestedPages prints a map within others as the outputter nested does.
type nestedPages struct {
	printer *Printer
	indent  int
	begun   bool
}

func (n *nestedPages) Add(entries wire.Raw) error {
	options := n.printer.Options
	options.NestedIndent = n.indent
	text, err := output.FormatEntries("nested", entries.Value(), options)
	if err != nil {
		return err
	}
	if n.begun { // the line of dashes comes once
		_, text, _ = strings.Cut(text, "\n")
	}
	n.begun = true
	_, err = io.WriteString(n.printer.Out, text)
	return err
}

func (n *nestedPages) Close() error { return nil }

func writePages(w pageWriter, pages iter.Seq2[wire.Raw, error]) error {
	for page, err := range pages {
		if err != nil {
			return err
		}
		if err := w.Add(page); err != nil {
			return err
		}
	}
	return w.Close()
}

type gatheredPages struct {
	printer *Printer
	hint    string
	around  func(inner any) any // may be nil
	entries wire.Fields
}

func (g *gatheredPages) Add(entries wire.Raw) error {
	g.entries = append(g.entries, wire.Entries(bytes.Clone(entries))...)
	return nil
}

func (g *gatheredPages) Close() error {
	whole := g.entries.Marshal()
	if g.around != nil {
		whole = wire.Marshal(g.around(whole))
	}
	return g.printer.Print(whole, g.hint)
}

type textPages struct {
	printer *Printer
	name    string
	// space ends the text so far. It is held back, since the whole text ends in one newline.
	space   string
	written bool
	entries bool // some page had any
}

func (t *textPages) Add(entries wire.Raw) error {
	if !entries.Truth() {
		return nil
	}
	t.entries = true
	text, err := output.FormatEntries(t.name, entries.Value(), t.printer.Options)
	if err != nil {
		return err
	}
	text = t.space + text
	shown := strings.TrimRightFunc(text, pytext.IsSpace)
	t.space = text[len(shown):]
	t.written = t.written || shown != ""
	_, err = io.WriteString(t.printer.Out, shown)
	return err
}

func (t *textPages) Close() (err error) {
	if !t.entries {
		return t.printer.Print(wire.Fields{}.Marshal(), t.name)
	}
	if t.written {
		_, err = io.WriteString(t.printer.Out, "\n")
	}
	return err
}
