package pillar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

// httpSource is http_json or http_yaml.
type httpSource struct {
	args *value.Dict
	load func(string) (any, error)
}

func newHTTP(load func(string) (any, error)) SourceFactory {
	return func(config any, _ Options) (Source, error) {
		args, err := Arguments(config, "url", "with_grains", "header_dict", "auth", "username", "password", "namespace")
		if err == nil && !strings.HasPrefix(args.Text("url"), "http") {
			err = errors.New("url must be an http or https address")
		}
		return httpSource{args, load}, err
	}
}

// inURL escapes text as Python's quote does, and refuses what would climb out of a path.
func inURL(text string) (string, error) {
	if strings.Contains("/"+text+"/", "/../") {
		return "", fmt.Errorf("%q may not be part of an address", text)
	}
	return strings.NewReplacer("+", "%20", "%2F", "/").Replace(url.QueryEscape(text)), nil
}

// address fills in %s and, under with_grains, each <grain>.
func (s httpSource) address(job *Job) (string, error) {
	id, err := inURL(job.ID)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	rest := strings.ReplaceAll(s.args.Text("url"), "%s", id)
	for value.Truth(s.args.Get("with_grains")) {
		before, after, _ := strings.Cut(rest, "<")
		name, after, found := strings.Cut(after, ">")
		if !found {
			break
		}
		grain, _ := value.Traverse(job.Grains, name, "")
		if !value.Truth(grain) {
			return "", fmt.Errorf("the address needs the grain %s, which the minion lacks", name)
		}
		text, err := inURL(value.Str(grain))
		if err != nil {
			return "", err
		}
		out.WriteString(before + text)
		rest = after
	}
	return out.String() + rest, nil
}

func (s httpSource) Pillar(ctx context.Context, job *Job) (*value.Dict, error) {
	address, err := s.address(job)
	if err != nil {
		return nil, err
	}
	ctx, cancel := Asking(ctx)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, errors.New("url is malformed")
	}
	for name, v := range s.args.Dict("header_dict").All() {
		request.Header.Set(value.Str(name), value.Str(v))
	}
	if auth := texts(s.args.Get("auth")); len(auth) == 2 {
		request.SetBasicAuth(auth[0], auth[1])
	} else if s.args.Get("username") != nil {
		request.SetBasicAuth(value.Str(s.args.Get("username")), value.Str(s.args.Get("password")))
	}
	body, err := get(request)
	if err != nil { // the query and the login may be secrets
		return nil, fmt.Errorf("%s://%s%s: %w", request.URL.Scheme, request.URL.Host, request.URL.EscapedPath(), cmp.Or(context.Cause(ctx), err))
	}
	if namespace := s.args.Get("namespace"); value.Truth(namespace) {
		data, err := s.load(body)
		return value.NewDict(namespace, data), err
	}
	return loadDict(s.load, body)
}

func get(request *http.Request) (string, error) {
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", errors.Unwrap(err) // without the address
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return "", errors.New(response.Status)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, subprocess.MaxOutput+1))
	if len(body) > subprocess.MaxOutput {
		return "", fmt.Errorf("the answer passes the limit of %d MiB", subprocess.MaxOutput>>20)
	}
	return string(body), err
}
