package api

import (
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	maxNesting    = 64
	maxFormFields = 10_000
	// maxGrowth bounds what YAML's aliases may make of a body, as a multiple of max_request_body_size.
	maxGrowth = 4
	// maxParsing bodies of over smallBody bytes are parsed at once, and further ones wait.
	// YAML takes up to a hundred times its size meanwhile, and a login's body comes from anybody.
	maxParsing = 2
	smallBody  = 16 << 10
)

// readBody reads and parses the body. No error quotes it, since it may hold a password.
func (x *exchange) readBody() error {
	if x.r.ContentLength == 0 {
		return nil
	}
	limit := int64(x.rest.MaxRequestBodySize)
	tooLarge := fault(http.StatusRequestEntityTooLarge,
		"the body is over the limit of %d bytes: send less, or raise max_request_body_size", limit)
	if x.r.ContentLength > limit {
		return tooLarge
	}
	if coding := x.r.Header.Get("Content-Encoding"); coding != "" && coding != "identity" {
		return fault(http.StatusUnsupportedMediaType, "a body cannot be compressed: leave out Content-Encoding")
	}
	raw, err := io.ReadAll(io.LimitReader(x.r.Body, limit+1))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fault(http.StatusRequestTimeout, "the body did not arrive within transfer_timeout")
	case err != nil:
		return invalid("the body broke off: %v", err)
	case int64(len(raw)) > limit:
		return tooLarge
	case !utf8.Valid(raw):
		return invalid("the body is not UTF-8")
	}
	_ = http.NewResponseController(x.w).SetReadDeadline(time.Time{}) // on a closed connection nothing more is read
	x.raw = string(raw)
	if x.raw == "" {
		return nil
	}
	if len(raw) > smallBody {
		select {
		case x.parsing <- struct{}{}:
			defer func() { <-x.parsing }()
		case <-x.r.Context().Done():
			return invalid("the client left while its body waited to be parsed")
		}
	}
	if x.body, err = parseBody(x.r.Header.Get("Content-Type"), strings.TrimPrefix(x.raw, "\ufeff")); err != nil {
		return err
	}
	capacity := maxGrowth * x.rest.MaxRequestBodySize
	return measure(x.body, 0, &capacity)
}

func measure(v any, depth int, capacity *int) (err error) {
	text, _ := value.Text(v)
	*capacity -= 1 + len(text)
	if *capacity < 0 {
		return fault(http.StatusRequestEntityTooLarge,
			"the body's aliases stand for over %d times max_request_body_size", maxGrowth)
	}
	items, isList := value.Items(v)
	d, isDict := v.(*value.Dict)
	if (isList || isDict) && depth >= maxNesting {
		return invalid("the body is nested deeper than %d levels", maxNesting)
	}
	for key, item := range d.All() {
		if err = measure(key, depth+1, capacity); err == nil {
			err = measure(item, depth+1, capacity)
		}
		if err != nil {
			return err
		}
	}
	for _, item := range items {
		if err := measure(item, depth+1, capacity); err != nil {
			return err
		}
	}
	return nil
}

func parseBody(contentType, text string) (any, error) {
	mediaType, _, _ := mime.ParseMediaType(contentType)
	switch {
	case mediaType == "application/x-www-form-urlencoded":
		return parseForm(text)
	case mediaType == "application/json", strings.HasSuffix(mediaType, "+json"):
		v, err := pyjson.Loads(text)
		if err != nil {
			return nil, invalid("Invalid JSON document: %v", err)
		}
		return v, nil
	case mediaType == "application/x-yaml", mediaType == "application/yaml", mediaType == "text/yaml":
		v, err := yaml.Load(text)
		if failed, ok := errors.AsType[*yaml.Error](err); ok {
			return nil, invalid("Invalid YAML document: it cannot be read at line %d, or is nested too deep, "+
				"or has too many aliases", failed.Line)
		} else if err != nil {
			return nil, invalid("Invalid YAML document")
		}
		return v, nil
	case mediaType == "text/plain", contentType == "": // a browser sends JSON as text
		if v, err := pyjson.Loads(text); err == nil {
			return v, nil
		}
		return text, nil
	}
	return nil, fault(http.StatusUnsupportedMediaType, "a body cannot be %.100q: send JSON, YAML, a form or plain text",
		mediaType)
}

// parseForm reads a form as Salt does: in order, without empty fields, a repeated field as a list, and arg and kwarg as
// YAML.
func parseForm(text string) (*value.Dict, error) {
	if strings.Count(text, "&") >= maxFormFields {
		return nil, invalid("the form has over %d fields", maxFormFields)
	}
	unescape := func(part string) string {
		plain, err := url.QueryUnescape(part)
		if err != nil { // Python leaves a stray % as it is
			plain = strings.ReplaceAll(part, "+", " ")
		}
		return strings.ToValidUTF8(plain, "\ufffd")
	}
	lists := value.NewDict()
	for field := range strings.SplitSeq(text, "&") {
		name, word, _ := strings.Cut(field, "=")
		name = unescape(name)
		if word == "" {
			continue
		}
		var v any = unescape(word)
		if name == "arg" || name == "kwarg" {
			v = function.ParseWord(unescape(word))
		}
		if list, ok := lists.Get(name).(*value.List); ok {
			list.Append(v)
		} else {
			lists.Set(name, value.NewList(v))
		}
	}
	form := value.NewDict()
	for name, list := range lists.All() {
		if items, _ := value.Items(list); len(items) == 1 && name != "arg" {
			list = items[0]
		}
		form.Set(name, list)
	}
	return form, nil
}

// commands returns the body as a list of mappings, which Salt calls the lowstate.
func (x *exchange) commands() (commands []*value.Dict, err error) {
	items, isList := value.Items(x.body)
	if d, ok := x.body.(*value.Dict); ok && d.Len() > 0 {
		items = []any{d}
	} else if !isList {
		return nil, invalid("Lowstates must be a list: send one mapping or a list of them, as JSON, YAML or a form, " +
			"with the Content-Type that says which")
	}
	if len(items) > maxCommands {
		return nil, invalid("a request may hold %d commands", maxCommands)
	}
	for i, item := range items {
		d, ok := item.(*value.Dict)
		if !ok {
			return nil, invalid("item %d of the list is a %s, not a mapping", i+1, value.TypeName(item))
		}
		commands = append(commands, d.Clone())
	}
	return commands, nil
}

const maxCommands = 1000
