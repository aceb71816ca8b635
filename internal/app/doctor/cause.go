package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"regexp"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/jinja"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// kind is a kind of thing that Natron may lack.
type kind string

const (
	kindFunction kind = "function"
	kindArgument kind = "argument"
	kindFilter   kind = "Jinja filter"
	kindRenderer kind = "renderer"
	kindRunner   kind = "runner"
	kindWheel    kind = "wheel function"
	kindState    kind = "state"
)

// need is something that a file asks for by name.
type need struct {
	kind kind
	name string
}

func (n need) String() string { return fmt.Sprintf("Natron has no %s %s", n.kind, n.name) }

func lacks(level Level, area Area, where string, n need) Finding {
	remedy := "do without it, or stay on salt-master"
	switch {
	case n.kind == kindRunner:
		remedy = "put a program of that module's name in runner_dirs (docs/reference/orchestration.md)"
	case area == areaPillar:
		remedy = "have a program compute that data, under the exec source (docs/reference/pillar.md)"
	case area == areaReactor:
		remedy = "make the reaction a script, which can be in any language (docs/reference/reactors.md)"
	case area == areaOrchestration:
		remedy = "run that step on the master's own minion with salt.state or salt.function, or make it a program in runner_dirs"
	}
	return Finding{Level: level, Area: area, Where: where, Problem: n.String(), Remedy: remedy}
}

// cause is an error in words that quote no data, since any value may be a secret.
type cause struct {
	where    string
	words    string
	need     need // if that is what it comes to
	withheld string
}

// explain places an error at its innermost template, or else at file.
func explain(err error, file string) cause {
	c := cause{where: file, words: "it fails"}
	for rest := err; ; {
		fault, ok := errors.AsType[*jinja.Error](rest)
		if !ok {
			break
		}
		c, rest = explainJinja(fault), fault.Cause
	}
	if fault, ok := errors.AsType[*withheldError](err); ok {
		c.withheld = fault.call
	} else if fault, ok := errors.AsType[*render.NoRendererError](err); ok {
		c.need = need{kindRenderer, fault.Name}
		c.where = fault.File
		if errors.As(err, new(*jinja.Error)) { // a template made the text
			c.where = file
		}
	} else if fault, ok := errors.AsType[*missingError](err); ok {
		c.need = fault.need
	} else if fault, ok := errors.AsType[*function.UnavailableError](err); ok {
		c.need = need{kindFunction, fault.Name}
	} else if fault, ok := errors.AsType[*function.LacksError](err); ok {
		c.need = need{kindArgument, fault.Argument + " of " + fault.Function}
	} else if fault, ok := errors.AsType[*pyhost.Error](err); ok {
		c.words = fault.Name + " raises " + fault.Exception
		if fault.Exception == "" { // Natron's own words
			c.words = fault.Error()
		}
	} else if fault, ok := errors.AsType[*render.DataError](err); ok {
		c.where, c.words = fault.File, fmt.Sprintf("what it renders to is not valid at line %d", fault.Line)
	} else if fault, ok := errors.AsType[*exec.Error](err); ok {
		c.words = "the program " + fault.Name + " is not installed"
	} else if fault, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrPermission) {
		c.where, c.words = fault.Path, "the master's user may not read it"
	} else if errors.Is(err, render.ErrUndecryptable) {
		c.words = "gpg cannot decrypt a message with the keys of gpg_keydir"
	} else if errors.Is(err, render.ErrOutsideRoots) {
		c.words = "it imports a file by a full path outside pillar_roots and file_roots"
	} else if fault, ok := errors.AsType[*exec.ExitError](err); ok && fault.Exited() && c.where == file {
		c.words = fmt.Sprintf("it ends with status %d", fault.ExitCode())
	}
	if c.need.name != "" {
		c.words = c.need.String()
	}
	return c
}

var jinjaFaults = map[jinja.Kind]string{
	jinja.UndefinedError: "a variable or key is undefined",
	jinja.SyntaxError:    "the Jinja is not valid",
	jinja.RuntimeError:   "the Jinja fails",
}

func explainJinja(fault *jinja.Error) cause {
	c := cause{where: fmt.Sprintf("%s:%d", fault.File, fault.Line), words: jinjaFaults[fault.Kind]}
	switch missing := fault.Missing; {
	case isName().MatchString(missing.Function):
		c.need = need{kindFunction, fullName(missing.Function, fault.Text)}
	case isName().MatchString(missing.Filter):
		c.need = need{kindFilter, missing.Filter}
	case missing.Template != "":
		c.words = "a file that it imports is missing"
	case fault.Kind == jinja.FunctionError:
		c.words = fault.Function + " fails"
	}
	return c
}

// isName keeps out of a report what a template has computed from its data.
var isName = lazyregexp.New(`^[\w.]+$`)

// fullName completes a module's name from the line of source that has salt.module.function.
func fullName(name, line string) string {
	found := regexp.MustCompile(`\bsalt\.(` + regexp.QuoteMeta(name) + `\.\w+)`).FindStringSubmatch(line)
	if found == nil || strings.Contains(name, ".") {
		return name
	}
	return found[1]
}

type missingError struct{ need }

func (e *missingError) Error() string { return e.String() }

// worded returns the cause, or under Details the error itself.
func (e *exam) worded(c cause, err error) string {
	if e.Details && c.need.name == "" {
		return err.Error()
	}
	return c.words
}

const seeDetails = "--details shows the error in full, which may quote a secret"
