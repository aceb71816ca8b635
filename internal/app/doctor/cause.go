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
	"github.com/natron-salt/natron/internal/lang/render"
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
		remedy = "put a program of that module's name in runner_dirs (docs/orchestration.md)"
	case area == areaPillar:
		remedy = "have a program compute that data, under the exec source (docs/pillar.md)"
	case area == areaReactor:
		remedy = "make the reaction a script, which can be in any language (docs/reactors.md)"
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

var (
	noFunction = regexp.MustCompile(`^'salt[^']*' has no attribute '([\w.]+)'`)
	noFilter   = regexp.MustCompile(`^No filter named '([\w.]+)'`)
	exitStatus = regexp.MustCompile(`\bstatus \d+`)
)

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
		c.where, _, _ = strings.Cut(err.Error(), ": the renderer ")
		if strings.Contains(c.where, "\n") || strings.Contains(c.where, ": ") { // it came through a template
			c.where = file
		}
	} else if fault, ok := errors.AsType[*missingError](err); ok {
		c.need = fault.need
	} else if fault, ok := errors.AsType[*function.UnavailableError](err); ok {
		c.need = need{kindFunction, fault.Name}
	} else if fault, ok := errors.AsType[*function.LacksError](err); ok {
		c.need = need{kindArgument, fault.Argument + " of " + fault.Function}
	} else if fault, ok := errors.AsType[*render.DataError](err); ok {
		c.where, c.words = fault.File, fmt.Sprintf("what it renders to is not valid at line %d", fault.Line)
	} else if fault, ok := errors.AsType[*exec.Error](err); ok {
		c.words = "the program " + fault.Name + " is not installed"
	} else if fault, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrPermission) {
		c.where, c.words = fault.Path, "the master's user may not read it"
	} else if strings.Contains(err.Error(), "could not decrypt a message") {
		c.words = "gpg cannot decrypt a message with the keys of gpg_keydir"
	} else if strings.Contains(err.Error(), "lies outside pillar_roots") {
		c.words = "it imports a file by a full path outside pillar_roots and file_roots"
	} else if status := exitStatus.FindString(err.Error()); status != "" && c.where == file {
		c.words = "it ends with " + status
	}
	if c.need.name != "" {
		c.words = c.need.String()
	}
	return c
}

func explainJinja(fault *jinja.Error) cause {
	c := cause{where: fmt.Sprintf("%s:%d", fault.File, fault.Line), words: map[jinja.Kind]string{
		jinja.UndefinedError: "a variable or key is undefined", jinja.SyntaxError: "the Jinja is not valid",
		jinja.RuntimeError: "the Jinja fails", jinja.FunctionError: "a function fails",
	}[fault.Kind]}
	if found := noFunction.FindStringSubmatch(fault.Message); found != nil {
		c.need = need{kindFunction, found[1]}
		// Of salt.a.b, the error knows only the module.
		if full := regexp.MustCompile(`\bsalt\.(` + regexp.QuoteMeta(found[1]) + `\.\w+)`).FindStringSubmatch(fault.Text); full != nil && !strings.Contains(found[1], ".") {
			c.need.name = full[1]
		}
	} else if found := noFilter.FindStringSubmatch(fault.Message); found != nil {
		c.need = need{kindFilter, found[1]}
	} else if name, _, ok := strings.Cut(fault.Message, ": "); ok && fault.Kind == jinja.FunctionError {
		c.words = name + " fails"
	} else if strings.HasPrefix(fault.Message, "TemplateNotFound") {
		c.words = "a file that it imports is missing"
	}
	return c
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
