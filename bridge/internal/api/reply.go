package api

import (
	"context"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// format is the media type of a reply.
type format string

const (
	asJSON format = "application/json"
	asYAML format = "application/x-yaml"
)

// accepted returns the weight that an Accept header gives each type.
func accepted(header []string) map[string]float64 {
	weights := map[string]float64{}
	for item := range strings.SplitSeq(strings.Join(header, ","), ",") {
		if name, parameters, err := mime.ParseMediaType(item); err == nil {
			if weights[name], err = strconv.ParseFloat(parameters["q"], 64); err != nil {
				weights[name] = 1
			}
		}
	}
	return weights
}

func formatFor(header []string) (format, error) {
	weights := accepted(header)
	forJSON, named := weights[string(asJSON)]
	if !named {
		forJSON = max(weights["*/*"], weights["application/*"])
	}
	switch forYAML := weights[string(asYAML)]; {
	case forYAML > forJSON, forYAML > 0 && forYAML == forJSON && !named:
		return asYAML, nil
	case forJSON > 0 || len(weights) == 0:
		return asJSON, nil
	}
	return "", fault(http.StatusNotAcceptable, "replies are %s or %s: name one of them in Accept", asJSON, asYAML)
}

// appendJSON writes as Python does.
// What Python's JSON cannot hold, such as bytes, is written as the event store writes it.
func appendJSON(b []byte, v any) []byte {
	out, err := pyjson.Append(b, v, pyjson.Options{})
	if err != nil {
		out, _ = wire.AppendJSON(b, wire.Marshal(v))
	}
	return out
}

func (x *exchange) reply(status int, v any) error {
	var body []byte
	if x.format == asYAML {
		text, err := yaml.Dump(v, yaml.DumpOptions{NoAnchors: true})
		if err != nil {
			return fmt.Errorf("the result cannot be written as YAML, so ask for JSON: %w", err)
		}
		body = []byte(text)
	} else {
		body = appendJSON(nil, v)
	}
	if x.paged != nil {
		x.sendPaged(status, body)
	} else {
		x.send(status, string(x.format), body)
	}
	return nil
}

func (x *exchange) send(status int, mediaType string, body []byte) {
	x.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	x.sendHead(status, mediaType)
	_, _ = x.w.Write(body) // a client that has gone needs no reply
}

func (x *exchange) sendHead(status int, mediaType string) {
	header := x.w.Header()
	header.Set("Content-Type", mediaType)
	header.Set("Cache-Control", "no-store")
	x.w.WriteHeader(status)
}

// noteHeader carries what a command would say on standard error, so that the body stays Salt's.
const (
	noteHeader = "Natron-Note"
	maxNotes   = 8
)

func (x *exchange) note(format string, args ...any) {
	x.notes++
	if x.notes < maxNotes {
		text := strconv.QuoteToASCII(fmt.Sprintf("%.250s", fmt.Sprintf(format, args...)))
		x.w.Header().Add(noteHeader, text[1:min(len(text)-1, 300)])
	} else if x.notes == maxNotes {
		x.w.Header().Add(noteHeader, "further notes are left out")
	}
}

// problem is an error with its status.
type problem struct {
	status     int
	reason     string
	retryAfter time.Duration
	done       []any // the results of the commands that ran before the one that failed
}

func (p *problem) Error() string { return p.reason }

// HTTPStatus is for the console, which shows a problem as a page.
func (p *problem) HTTPStatus() int { return p.status }

func (p *problem) body() []byte {
	reply := value.NewDict("status", p.status, "return", strings.ToValidUTF8(p.reason, "?"))
	if len(p.done) > 0 {
		reply.Set("done", value.NewList(p.done...))
	}
	return appendJSON(nil, reply)
}

func fault(status int, format string, args ...any) error {
	return &problem{status: status, reason: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return fault(http.StatusBadRequest, format, args...) }

// denial returns nil for the zero value.
func denial(d subject.Denial, lead string) error {
	switch {
	case d.Reason == "":
		return nil
	case d.RetryAfter > 0:
		return &problem{status: http.StatusTooManyRequests, reason: d.Reason, retryAfter: d.RetryAfter}
	}
	return fault(http.StatusUnauthorized, "%s: %s", lead, d.Reason)
}

func problemOf(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	p := &problem{status: http.StatusServiceUnavailable, reason: err.Error()}
	switch {
	case rpc.CodeOf(err) == rpc.Forbidden:
		p.status = http.StatusUnauthorized // as in Salt, whose clients know no 403
	case errors.Is(err, jobclient.ErrJIDTaken):
		p.status = http.StatusConflict
	case errors.Is(err, context.DeadlineExceeded):
		p.status = http.StatusGatewayTimeout
	case errors.Is(err, context.Canceled):
		p.reason = "salt-api is stopping: " + p.reason
	}
	return p
}

func (x *exchange) fail(err error) {
	p := problemOf(err)
	if p.retryAfter > 0 {
		x.w.Header().Set("Retry-After", strconv.Itoa(int(p.retryAfter.Seconds())))
	}
	if p.status == http.StatusUnauthorized {
		x.w.Header().Set("WWW-Authenticate", "Session")
	}
	if p.status >= http.StatusInternalServerError {
		x.warnings.Warn(x.log, strconv.Itoa(p.status), "a request failed", "status", p.status, "error", p.reason)
	}
	x.send(p.status, string(asJSON), p.body())
}

// refuse enters a refusal of the edge's own in the audit trail, and returns it.
func (x *exchange) refuse(status int, reason string) error {
	entry := subject.RefusalEntry(x.admission.Caller, x.r.Method+" "+x.shownPath(), reason)
	entry.Caller.From = x.from
	if entry.Caller.Login == "" {
		entry = entry.Claimed()
	}
	if _, err := ask(x.life, x.Server, subject.Audit, entry); err != nil {
		x.warnings.Warn(x.log, "audit", "a refusal is missing from the audit trail", "from", x.from, "reason", reason,
			"error", err, "dropped", loglimit.DroppedEvent)
	}
	return &problem{status: status, reason: reason}
}

// shownPath is the path for a log: no query, and no token, which Salt's /ws took in the path.
func (x *exchange) shownPath() string {
	parts := strings.Split(x.r.URL.EscapedPath(), "/")
	for i, part := range parts {
		if len(part) >= 40 && strings.Trim(part, "0123456789abcdef") == "" {
			parts[i] = "..."
		}
	}
	return strings.Join(parts, "/")
}
