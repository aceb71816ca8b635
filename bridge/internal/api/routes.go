package api

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

// route is one method on one path.
// A path may end in {name}, which takes one part, or in {name...}, which takes the rest.
type route struct {
	method, path string
	session      bool // it needs a token in the header or the cookie
	reply        replyKind
	serve        func(*exchange) error
}

type replyKind int

const (
	data   replyKind = iota // JSON or YAML, by the Accept header
	file                    // whatever the route has
	stream                  // it has limits of its own
)

func (s *Server) routeTable() []route {
	rest := s.rest
	hook := "/" + strings.Trim(rest.WebhookURL, "/")
	app := "/" + strings.Trim(rest.AppPath, "/")
	static := "/" + strings.Trim(rest.StaticPath, "/")
	const get, post = http.MethodGet, http.MethodPost
	routes := []route{
		{get, "/", false, data, welcome},
		{post, "/", true, data, runCommands},
		{post, "/run", false, data, runCommands},
		{post, "/token", false, data, makeTokens},
		{get, "/keys", true, data, listKeys},
		{get, "/keys/{mid}", true, data, listKeys},
		{post, "/keys", false, file, generateKey},
		{get, "/events", true, stream, streamEvents},
		{post, hook, !rest.WebhookDisableAuth, data, fireHook},
		{post, hook + "/{tag...}", !rest.WebhookDisableAuth, data, fireHook},
		{get, "/stats", !rest.StatsDisableAuth, data, showStats},
		{get, app, false, file, serveApp},
		{get, app + "/{path...}", false, file, serveApp},
		{get, static + "/{path...}", false, file, serveStatic},
		{get, "/favicon.ico", false, file, serveFavicon},
	}
	if rest.EnableSessions {
		routes = append(routes, []route{
			{get, "/login", false, data, askToLogIn},
			{post, "/login", false, data, logIn},
			{post, "/logout", true, data, logOut},
			{get, "/minions", true, data, listMinions},
			{get, "/minions/{mid}", true, data, listMinions},
			{post, "/minions", true, data, startJobs},
			{get, "/jobs", true, data, listJobs},
			{get, "/jobs/{jid}", true, data, listJobs},
		}...)
	}
	return routes
}

// match reports whether the route serves a path, and returns what its last part takes.
func (r route) match(path string) (rest string, ok bool) {
	fixed, name, open := strings.Cut(r.path, "{")
	if !open {
		return "", path == r.path
	}
	rest, ok = strings.CutPrefix(path, fixed)
	takesSlashes := strings.HasSuffix(name, "...}")
	if !ok || !takesSlashes && strings.Contains(rest, "/") {
		return "", false
	}
	rest, err := url.PathUnescape(rest)
	return rest, err == nil
}

// exchange is one request and its reply.
type exchange struct {
	*Server
	w http.ResponseWriter
	r *http.Request

	from      string // the client's address
	suffix    string // what the route's path took
	format    format
	raw       string
	body      any // nil if there is none
	admission subject.Admission
	logins    map[subject.Credentials]subject.Caller // those of this request's commands
	pages     bool                                   // the reply can take a result in pages
	paged     *pagedMap                              // nil unless it has one
	notes     int
	status    int
	written   int64
}

// ServeHTTP answers one request.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	noteHandling(r)
	x := &exchange{Server: s, r: r, from: addressOf(r)}
	x.w = &recorder{w, x}
	defer s.stats.count(x)()
	defer s.accessLog.add(x, time.Now())
	if r.ContentLength != 0 { // it also bounds the wait for a body that no handler reads
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(s.rest.TransferTimeout))
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err := x.serve(); err != nil {
		x.fail(err)
	}
}

func (x *exchange) serve() error {
	if !x.addresses.admits(x.from) {
		return x.refuse(http.StatusForbidden, "Bad IP: authorized_ips does not name "+x.from)
	}
	if err := checkFields(x.r.Header); err != nil {
		return err
	}
	if below, ok := x.belowConsole(); ok {
		return x.work(func(x *exchange) error {
			x.console.Serve(x.w, x.r, below, consoleEdge{x})
			return nil
		})
	}
	x.answerCORS()
	if x.r.Method == http.MethodOptions {
		x.w.WriteHeader(http.StatusOK)
		return nil
	}
	r, err := x.route()
	if err != nil {
		return err
	}
	if r.session {
		if err := x.resumeSession(); err != nil {
			return err
		}
	}
	if r.reply == data {
		if x.format, err = formatFor(x.r.Header.Values("Accept")); err != nil {
			return err
		}
	}
	if err := x.readBody(); err != nil {
		return err
	}
	if r.reply == stream {
		return r.serve(x)
	}
	return x.work(r.serve)
}

// work serves a request within max_requests.
func (x *exchange) work(serve func(*exchange) error) error {
	select {
	case x.working <- struct{}{}:
		defer func() { <-x.working }()
		return serve(x)
	default:
		return &problem{
			status: http.StatusServiceUnavailable,
			reason: "max_requests requests are at work: try again, or raise it", retryAfter: time.Second,
		}
	}
}

// prefix returns root_prefix as "" or as /path.
func (s *Server) prefix() string {
	return strings.TrimRight("/"+strings.Trim(s.rest.RootPrefix, "/"), "/")
}

func (x *exchange) route() (route, error) {
	method := x.r.Method
	path, below := strings.CutPrefix(x.r.URL.EscapedPath()+"/", x.prefix()+"/")
	path = "/" + strings.TrimRight(path, "/")
	if method == http.MethodHead {
		method = http.MethodGet
	}
	var allowed []string
	var found *route
	for _, r := range x.routes {
		if rest, ok := r.match(path); ok && below {
			allowed = append(allowed, r.method)
			if r.method == method && found == nil {
				found, x.suffix = &r, rest
			}
		}
	}
	switch {
	case below && method == http.MethodGet && (found == nil || found.reply == data) && x.wantsApp():
		return route{reply: file, serve: serveApp}, nil
	case found != nil:
		return *found, nil
	case allowed != nil:
		x.w.Header().Set("Allow", strings.Join(slices.Compact(allowed), ", "))
		return route{}, fault(http.StatusMethodNotAllowed, "this path takes %s",
			strings.Join(slices.Compact(allowed), " and "))
	case path == "/ws":
		return route{}, fault(http.StatusNotFound, "Natron has no WebSocket: read /events instead")
	}
	return route{}, fault(http.StatusNotFound, "there is no such path; docs/reference/openapi.yaml lists them")
}

// recorder notes what a reply came to, for the statistics and the access log.
type recorder struct {
	http.ResponseWriter
	x *exchange
}

func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *recorder) WriteHeader(status int) {
	r.x.status = status
	r.extend()
	r.ResponseWriter.WriteHeader(status)
}

func (r *recorder) extend() {
	// On a closed connection the write fails too.
	_ = http.NewResponseController(r.ResponseWriter).SetWriteDeadline(time.Now().Add(r.x.rest.TransferTimeout))
}

// writePiece bytes must be taken within transfer_timeout.
const writePiece = 64 << 10

func (r *recorder) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, writePiece) {
		r.extend()
		n, err := r.ResponseWriter.Write(piece)
		written += n
		r.x.written += int64(n)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
