package cli

import (
	"cmp"
	"io"
	"iter"
	"strings"

	"github.com/natron-salt/natron/internal/lang/output"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pytext"
)

// pageWriter prints a map that comes in pages.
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
	entries wire.Fields
}

func (g *gatheredPages) Add(entries wire.Raw) error {
	g.entries = append(g.entries, wire.Entries(entries)...)
	return nil
}

func (g *gatheredPages) Close() error { return g.printer.Print(g.entries.Marshal(), g.hint) }

type textPages struct {
	printer *Printer
	name    string
	// space ends the text so far. It is held back, since the whole text ends in one newline.
	space   string
	written bool
}

func (t *textPages) Add(entries wire.Raw) error {
	if !entries.Truth() {
		return nil
	}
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
	if t.written {
		_, err = io.WriteString(t.printer.Out, "\n")
	}
	return err
}
