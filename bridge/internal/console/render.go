package console

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

//go:embed templates assets
var files embed.FS

// page is what a template gets.
type page struct {
	Template, Title string
	// Status is 200 if it is zero.
	Status int
	// Refresh is how many seconds the script waits before it fetches the page again. Zero is never.
	Refresh int
	Data    any

	visit *visit
}

// User is "" before the login.
func (p page) User() string { return p.visit.admission.Caller.User }

// FormToken goes into each form that acts.
func (p page) FormToken() string { return p.visit.formToken }

// Notes say what the page leaves out.
func (p page) Notes() []string { return p.visit.notes }

// Query returns a parameter of the page's address.
func (p page) Query(name string) string { return p.visit.query.Get(name) }

// With returns the address of this view's first page, with parameters changed. They are names and values in turn.
func (p page) With(pairs ...string) string { return p.visit.with(pairs...) }

// tab is a link that is one of some choices.
type tab struct {
	Label, Address string
	Current        bool
}

// Tabs returns a link for each value of a parameter. The choices are values and labels in turn.
func (p page) Tabs(name string, choices ...string) (tabs []tab) {
	for i := 0; i < len(choices); i += 2 {
		tabs = append(tabs, tab{choices[i+1], p.With(name, choices[i]), p.Query(name) == choices[i]})
	}
	return tabs
}

// Sections returns the links of the top bar.
func (p page) Sections() []tab {
	current, _, _ := strings.Cut(p.visit.below, "/")
	tabs := []tab{{"Overview", p.visit.base, current == "" || current == "failures" || current == "changes"}}
	for _, label := range []string{"Minions", "Jobs", "Rollouts", "Keys", "Reactions", "Events"} {
		name := strings.ToLower(label)
		tabs = append(tabs, tab{label, p.visit.address(name), current == name})
	}
	return tabs
}

func (c *Console) parseTemplates() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"url": c.address, "query": addQuery, "asset": c.assetAddress,
		"number": number, "count": count, "ago": ago, "stamp": stamp, "started": started, "sentence": sentence,
		"clip": clip, "oneLine": oneLine, "nested": nested, "words": words, "target": describeTarget,
		"some": some[subject.MinionID], "someStates": some[subject.StateName],
		"fleetBar": fleetBar, "resultsBar": resultsBar, "batchBar": batchBar, "progress": progressOf,
		"summary": summarizeReturn, "causes": subject.ParseChain,
	}).ParseFS(files, "templates/*.html"))
}

func (v *visit) show(p page) error {
	p.visit = v
	var drawn bytes.Buffer
	for _, name := range []string{"top", p.Template, "bottom"} {
		if err := v.templates().ExecuteTemplate(&drawn, name, p); err != nil {
			return &failure{http.StatusInternalServerError, "the page cannot be drawn: " + err.Error()}
		}
	}
	body := reveal(drawn.Bytes())
	header := v.w.Header()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Length", strconv.Itoa(len(body)))
	header.Set("Cache-Control", "no-store")
	v.w.WriteHeader(cmp.Or(p.Status, http.StatusOK))
	_, _ = v.w.Write(body) // a browser that has gone needs no page
	return nil
}

// reveal writes out the characters by which a minion could hide text or turn it around, and bytes that are no text.
func reveal(text []byte) []byte {
	shown := make([]byte, 0, len(text))
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		switch {
		case r >= ' ' && r <= '~', r == '\n', r == '\t':
			shown = append(shown, byte(r))
		case r == utf8.RuneError && size == 1, r < utf8.RuneSelf:
			shown = fmt.Appendf(shown, `\x%02x`, text[0])
		case unicode.In(r, unicode.Cc, unicode.Cf):
			shown = fmt.Appendf(shown, `\u%04x`, r)
		default:
			shown = append(shown, text[:size]...)
		}
		text = text[size:]
	}
	return shown
}

// assetAddress changes with the file, so that a browser can keep it.
func (c *Console) assetAddress(name string) (string, error) {
	content, err := files.ReadFile("assets/" + name)
	return c.address("assets", name) + "?v=" + subject.Digest(string(content)), err
}

func serveAsset(v *visit) error {
	content, err := files.ReadFile("assets/" + v.part(1))
	if err != nil {
		return notFound("The console has no such file.")
	}
	// The host's own table of types may be wrong, and a browser then refuses the file.
	types := map[string]string{".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
	v.w.Header().Set("Content-Type", types[path.Ext(v.part(1))]+"; charset=utf-8")
	v.w.Header().Set("Cache-Control", "max-age=86400")
	http.ServeContent(v.w, v.r, "", time.Time{}, bytes.NewReader(content))
	return nil
}

func withQuery(address string, query url.Values) string {
	if len(query) == 0 {
		return address
	}
	return address + "?" + query.Encode()
}

// addQuery adds parameters, as names and values in turn, to a path.
func addQuery(address string, pairs ...string) string {
	return withQuery(address, changed(url.Values{}, pairs))
}

// changed sets parameters, and removes those whose value is "".
func changed(query url.Values, pairs []string) url.Values {
	for i := 0; i < len(pairs); i += 2 {
		query.Del(pairs[i])
		if pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return query
}
