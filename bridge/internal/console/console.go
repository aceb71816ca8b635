// Package console is the web console: pages that salt-api serves under /console, on its logins.
//
// It decides nothing and stores nothing. Each page asks the master's services in its user's name, and they cut the
// answer to that user's grants. A GET changes nothing. A POST must come from one of these pages.
//
// Pages are drawn here, whole, by the draw*.go files. The one script only fetches a live page again and swaps parts of
// it, so no text from a minion is ever made into markup in the browser.
//
// The pages are no html/template, which calls methods by name: the linker would keep all of them, in every command.
package console

import (
	"context"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
)

// Edge is what the API does for one request. Its errors have a method HTTPStatus.
type Edge interface {
	// Master returns the connection to the master.
	Master() (*rpc.Conn, error)
	// Admit checks a password or a token, and the address that it comes from.
	Admit(subject.Credentials) (subject.Admission, error)
	// Refuse enters a refusal in the audit trail, and returns it.
	Refuse(status int, reason string) error
	// Secure reports whether the browser speaks TLS.
	Secure() bool
}

// Console serves the pages.
type Console struct {
	cfg  *config.Master
	base string
}

// New returns a console whose addresses begin with base, such as /console.
func New(cfg *config.Master, base string) *Console {
	return &Console{cfg: cfg, base: base}
}

// policy lets a page load only the console's own script, styles and icon, and be framed by nobody.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// route is one method on one pattern of paths below the base. Each * takes one part.
type route struct {
	method, pattern string
	// public needs no login.
	public bool
	serve  func(*visit) error
}

func routes() []route {
	const get, post = http.MethodGet, http.MethodPost
	return []route{
		{get, "assets/*", true, serveAsset},
		{get, "login", true, showLogin},
		{post, "login", true, logIn},
		{post, "logout", false, logOut},
		{get, "", false, showOverview},
		{get, "failures", false, showFailures},
		{get, "failures/minions", false, showCause},
		{get, "changes", false, showChanges},
		{get, "minions", false, showMinions},
		{get, "minions/*", false, showMinion},
		{get, "jobs", false, showJobs},
		{get, "rollouts", false, showJobs},
		{get, "jobs/*", false, showJob},
		{get, "jobs/*/minions/*", false, showReturn},
		{get, "jobs/*/stop", false, askToStop},
		{post, "jobs/*/stop", false, stop},
		{get, "jobs/*/retry", false, askToRetry},
		{post, "jobs/*/retry", false, retry},
		{get, "keys", false, showKeys},
		{post, "keys", false, changeKeys},
		{get, "reactions", false, showReactions},
		{get, "events", false, showEvents},
	}
}

func findRoute(method, below string) (route, bool) {
	if method == http.MethodHead {
		method = http.MethodGet
	}
	for _, r := range routes() {
		if matches, _ := path.Match(r.pattern, below); matches && r.method == method {
			return r, true
		}
	}
	return route{}, false
}

// visit is one request for a page.
type visit struct {
	*Console
	edge Edge
	w    http.ResponseWriter
	r    *http.Request
	ctx  context.Context
	// below is the path below the base, still escaped.
	below string
	query url.Values

	conn      *rpc.Conn
	admission subject.Admission
	formToken string
	notes     []string
}

// Serve answers a request whose escaped path is below the base by so much.
func (c *Console) Serve(w http.ResponseWriter, r *http.Request, below string, edge Edge) {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	v := &visit{Console: c, edge: edge, w: w, r: r, ctx: r.Context(), below: below, query: r.URL.Query()}
	if err := v.serve(); err != nil {
		v.fail(err)
	}
}

func (v *visit) serve() error {
	r, found := findRoute(v.r.Method, v.below)
	if !found {
		return notFound("The console has no page at this address.")
	}
	if r.method == http.MethodPost {
		// An action goes on if the browser leaves.
		v.ctx = context.WithoutCancel(v.ctx)
		if err := v.readForm(); err != nil {
			return err
		}
	}
	if !r.public {
		if err := v.resumeSession(); err != nil {
			return err
		}
	}
	return r.serve(v)
}

// part returns one part of the path below the base, counted from 0.
func (v *visit) part(i int) string {
	text, _ := url.PathUnescape(strings.Split(v.below, "/")[i]) // net/http has parsed the path
	return text
}

// address returns the path of a page, each of whose parts may hold any text.
func (c *Console) address(parts ...string) string {
	escaped := []string{c.base}
	for _, part := range parts {
		escaped = append(escaped, url.PathEscape(part))
	}
	return strings.Join(escaped, "/")
}

func (v *visit) redirect(address string) error {
	v.w.Header().Set("Location", address)
	v.w.WriteHeader(http.StatusSeeOther)
	return nil
}
