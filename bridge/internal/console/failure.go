package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/natron-salt/natron/internal/busapi/rpc"
)

// failure is an error of the console's own.
type failure struct {
	status int
	text   string
}

func (f *failure) Error() string   { return f.text }
func (f *failure) HTTPStatus() int { return f.status }

func notFound(format string, args ...any) error {
	return &failure{http.StatusNotFound, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return &failure{http.StatusBadRequest, fmt.Sprintf(format, args...)}
}

type statusError interface {
	error
	HTTPStatus() int
}

// statusOf returns the status of the page for an error. What a service says against a request is a 400.
func statusOf(err error) int {
	if known, ok := errors.AsType[statusError](err); ok {
		return known.HTTPStatus()
	}
	switch {
	case err == nil:
		return http.StatusOK
	case rpc.CodeOf(err) == rpc.Forbidden:
		return http.StatusForbidden
	case errors.Is(err, rpc.ErrClosed), errors.Is(err, rpc.ErrNoService), errors.Is(err, context.DeadlineExceeded),
		errors.Is(err, context.Canceled), rpc.CodeOf(err) == rpc.Unavailable:
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}

// message is the data of a page that only says something.
type message struct {
	Text, Remedy string
	// Back is the address of the page to go on to.
	Back string
}

// fail shows the page for an error.
func (v *visit) fail(err error) {
	p := page{Name: "message", Title: "That did not work", Status: statusOf(err)}
	said := message{Text: sentence(err.Error())}
	switch p.Status {
	case http.StatusUnauthorized:
		err = v.askToLogIn(p.Status, said.Text)
	case http.StatusServiceUnavailable:
		p.Name, p.Title = "down", "The master does not answer"
		if v.r.Method != http.MethodPost {
			p.Refresh = 2
		} else if v.conn != nil {
			said.Remedy = "What you asked for may or may not have been done. Look before you ask again."
		}
	case http.StatusForbidden:
		p.Title = "Not allowed"
		if rpc.CodeOf(err) == rpc.Forbidden {
			said.Remedy = "Ask whoever runs this master to add the grant to external_auth."
		}
	case http.StatusNotFound:
		p.Title = "Not found"
	}
	if p.Status != http.StatusUnauthorized {
		p.Body = either(p.Status == http.StatusServiceUnavailable, drawDown(p, said), v.drawMessage(p.Title, said))
		err = v.show(p)
	}
	if err != nil {
		http.Error(v.w, err.Error(), http.StatusInternalServerError)
	}
}
