package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/term"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/output"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

type outputFlags struct {
	name, indent, file, stateVerbose string
	appending, noColor, forceColor   bool
}

// AddOutputFlags adds --out and the flags that go with it.
func (c *Command) AddOutputFlags() {
	o := &c.output
	c.Flags.StringVar(&o.name, "out", "", "`outputter`: "+strings.Join(output.Names(), ", "))
	c.Flags.StringVar(&o.indent, "out-indent", "", "`spaces` of indentation; negative for one line")
	c.Flags.StringVar(&o.file, "out-file", "", "write the output to this `file`")
	c.Flags.BoolVar(&o.appending, "out-file-append", false, "add to that file instead of replacing it")
	c.Flags.BoolVar(&o.noColor, "no-color", false, "never colour the output")
	c.Flags.BoolVar(&o.forceColor, "force-color", false, "colour the output even off a terminal")
	c.OptionFlag("state-output", "", "state_output", "`mode` in which states are shown: full, terse, mixed, changes or filter")
	c.Flags.StringVar(&o.stateVerbose, "state-verbose", "", "whether to show unchanged states: `True` or False")
	c.OptionSwitch("output-diff", "", "state_output_diff", true, "show only states that changed or failed")
	c.Alias("out", "output")
	c.Alias("out-indent", "output-indent")
	c.Alias("out-file", "output-file")
	c.Alias("out-file-append", "output-file-append")
	c.Alias("no-color", "no-colour")
	c.Alias("force-color", "force-colour")
	c.Alias("state-output", "state_output")
	c.Alias("state-verbose", "state_verbose")
}

// Printer writes results as the flags and the configuration ask.
type Printer struct {
	// Name is the outputter that the user chose; "" leaves it to each result.
	Name    string
	Options output.Options
	// Out is standard output, or the file of --out-file.
	Out io.Writer

	errs   io.Writer
	file   *os.File
	warned bool

	python        *pyhost.Host
	lastName      string // the outputter that lastInPython is about
	lastInPython  bool
	pythonUnit    context.Context
	endPythonUnit func()
}

// Printer returns the command's printer, which the caller closes.
func (c *Command) Printer(cfg *config.Common) (*Printer, error) {
	o := c.output
	p := &Printer{Name: cmp.Or(o.name, cfg.Output), Options: output.OptionsFrom(cfg.Opts), Out: c.Out, errs: c.Err}
	p.python = pyhost.New(cfg.Opts, nil)
	if o.indent != "" {
		n, err := strconv.Atoi(o.indent)
		if err != nil {
			return nil, usageError{fmt.Errorf("option --out-indent: invalid integer value: '%s'", o.indent)}
		}
		p.Options.Indent = &n
	}
	switch strings.ToLower(o.stateVerbose) {
	case "":
	case "true":
		p.Options.HideUnchanged = cfg.StateOutputDiff
	case "false":
		p.Options.HideUnchanged = true
	default:
		return nil, usageError{fmt.Errorf("option --state-verbose: '%s' is neither True nor False", o.stateVerbose)}
	}
	if o.file != "" {
		mode := os.O_TRUNC
		if o.appending {
			mode = os.O_APPEND
		}
		var err error
		if p.file, err = os.OpenFile(o.file, os.O_WRONLY|os.O_CREATE|mode, 0o666); err != nil {
			return nil, fmt.Errorf("option --out-file: %w", err)
		}
		p.Out = p.file
	}
	p.Options.Color = o.forceColor || !o.noColor && cfg.Color && os.Getenv("NO_COLOR") == "" && IsTerminal(p.Out)
	return p, nil
}

type usageError struct{ error }

func (usageError) ExitStatus() int { return ExitUsage }

// IsTerminal reports whether a stream is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Print shows data with the user's outputter, or else the hinted one, or else nested.
// A large result is best given as a wire.Raw, which may then never have to be decoded.
func (p *Printer) Print(data any, hint string) error {
	name := cmp.Or(p.Name, hint, "nested")
	inPython := p.inPython(name)
	if raw, ok := data.(wire.Raw); ok {
		if p.isPlainJSON(name) && !inPython {
			return wire.IndentedJSON(p.Out, raw, p.formatJSON)
		}
		data = raw.Value()
	}
	var text string
	var err error
	if inPython {
		if text, err = p.formatInPython(name, data); err != nil { // a job's result must not be lost to that
			fmt.Fprintf(p.errs, "[ERROR   ] %v; fall back to nested\n", err)
			name, inPython = "nested", false
		}
	}
	if !inPython {
		text, err = output.Format(name, data, p.Options)
	}
	if _, unknown := errors.AsType[*output.UnknownError](err); unknown {
		if !p.warned {
			fmt.Fprintf(p.errs, "[ERROR   ] %v\n", err)
		}
		p.warned, err = true, nil
	}
	if err == nil && text != "" {
		_, err = io.WriteString(p.Out, text+"\n")
	}
	return err
}

func (p *Printer) isPlainJSON(name string) bool {
	return name == "json" && p.Options.Indent == nil && !p.Options.SortKeys
}

func (p *Printer) formatJSON(data wire.Raw) (string, error) {
	return output.Format("json", data.Value(), p.Options)
}

// Close closes the file of --out-file, and ends the process of an outputter in Python.
func (p *Printer) Close() error {
	if p.endPythonUnit != nil {
		p.endPythonUnit()
	}
	p.python.Close()
	if p.file == nil {
		return nil
	}
	return p.file.Close()
}
