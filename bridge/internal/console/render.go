package console

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	g "maragu.dev/gomponents"

	"github.com/natron-salt/natron/internal/busapi/subject"
)

//go:embed assets
var files embed.FS

// page is what a route shows.
type page struct {
	// Name tells the script when a refresh has brought a page of another kind.
	Name, Title string
	// Status is 200 if it is zero.
	Status int
	// Refresh is how many seconds the script waits before it fetches the page again. Zero is never.
	Refresh int
	Body    g.Node
}

// tab is a link that is one of some choices.
type tab struct {
	Label, Address string
	Current        bool
}

// tabs returns a link for each value of a parameter. The choices are values and labels in turn.
func (v *visit) tabs(name string, choices ...string) (tabs []tab) {
	for i := 0; i < len(choices); i += 2 {
		tabs = append(tabs, tab{choices[i+1], v.with(name, choices[i]), v.query.Get(name) == choices[i]})
	}
	return tabs
}

// sections returns the links of the top bar.
func (v *visit) sections() []tab {
	current, _, _ := strings.Cut(v.below, "/")
	tabs := []tab{{"Overview", v.base, current == "" || current == "failures" || current == "changes"}}
	for _, label := range []string{"Minions", "Jobs", "Rollouts", "Keys", "Reactions", "Events"} {
		name := strings.ToLower(label)
		tabs = append(tabs, tab{label, v.address(name), current == name})
	}
	return tabs
}

func (v *visit) show(p page) error {
	var drawn bytes.Buffer
	if err := v.drawPage(p).Render(&drawn); err != nil {
		return &failure{http.StatusInternalServerError, "the page cannot be drawn: " + err.Error()}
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
func (c *Console) assetAddress(name string) string {
	content, _ := files.ReadFile("assets/" + name) // it is embedded
	return c.address("assets", name) + "?v=" + subject.Digest(string(content))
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
