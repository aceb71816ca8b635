package console

import (
	"crypto/subtle"
	"net/http"
	"net/url"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	// cookieName is not the API's, whose GET routes start jobs: this cookie also goes with a link from another site.
	cookieName = "natron_console"
	// maxForm has room for a page of keys with the longest ids.
	maxForm = 256 << 10
)

// readForm reads the body of a POST, unless a page of another origin has sent it.
func (v *visit) readForm() error {
	if http.NewCrossOriginProtection().Check(v.r) != nil {
		return v.edge.Refuse(http.StatusForbidden,
			"the form was sent by a page of another origin; a proxy in front of the console must pass on Host")
	}
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxForm)
	if v.r.ParseForm() != nil {
		return invalid("The form is too large or damaged. Load its page again.")
	}
	return nil
}

// resumeSession admits the token in the cookie. A form must also hold what only that token's pages know.
func (v *visit) resumeSession() (err error) {
	cookie, _ := v.r.Cookie(cookieName)
	if cookie == nil || cookie.Value == "" {
		return &failure{status: http.StatusUnauthorized}
	}
	admission, err := v.edge.Admit(subject.Credentials{Token: cookie.Value})
	if err != nil {
		return err
	}
	v.admission = admission
	v.formToken = subject.Digest("console form", cookie.Value)
	sent := v.r.PostForm.Get("form_token")
	if v.r.Method == http.MethodPost && subtle.ConstantTimeCompare([]byte(sent), []byte(v.formToken)) != 1 {
		return v.edge.Refuse(http.StatusForbidden, "the form is not from this login: load its page again")
	}
	v.conn, err = v.edge.Master()
	return err
}

// setCookie keeps a token until the browser closes. "" removes it.
func (v *visit) setCookie(token string) {
	cookie := &http.Cookie{
		Name: cookieName, Value: token, Path: v.base, HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: v.edge.Secure(),
	}
	if token == "" {
		cookie.MaxAge = -1
	}
	http.SetCookie(v.w, cookie)
}

// loginForm is the data of the login page.
type loginForm struct {
	Kinds      []string
	Kind, User string
	Problem    string
	// Next is the address to go on to, below the base.
	Next string
}

func showLogin(v *visit) error { return v.askToLogIn(http.StatusOK, "") }

func (v *visit) askToLogIn(status int, problem string) error {
	posted := v.r.PostForm
	form := loginForm{Kind: posted.Get("eauth"), User: posted.Get("username"), Problem: problem, Next: posted.Get("next")}
	for kind := range v.cfg.ExternalAuth.All() {
		form.Kinds = append(form.Kinds, value.Str(kind))
	}
	if v.r.Method != http.MethodPost && v.below != "login" {
		form.Next = v.below + "?" + v.query.Encode()
	}
	return v.show(page{Name: "login", Title: "Log in", Status: status, Body: v.drawLogin(form)})
}

func logIn(v *visit) error {
	form := v.r.PostForm
	admission, err := v.edge.Admit(subject.Credentials{
		Login: form.Get("eauth"), User: form.Get("username"), Password: form.Get("password"), Keep: true,
	})
	if status := statusOf(err); status == http.StatusUnauthorized || status == http.StatusTooManyRequests {
		return v.askToLogIn(status, sentence(err.Error()))
	} else if err != nil {
		return err
	}
	v.setCookie(admission.Secret)
	return v.redirect(v.afterLogin(form.Get("next")))
}

// afterLogin returns the page that a login goes on to, which is always one of the console's.
func (c *Console) afterLogin(next string) string {
	below, rawQuery, _ := strings.Cut(next, "?")
	if r, found := findRoute(http.MethodGet, below); !found || r.public {
		return c.base
	}
	parts := strings.Split(below, "/")
	for i := range parts {
		parts[i], _ = url.PathUnescape(parts[i])
	}
	query, _ := url.ParseQuery(rawQuery)
	return withQuery(strings.TrimSuffix(c.address(parts...), "/"), query)
}

func logOut(v *visit) error {
	revocation := subject.Revocation{Caller: v.admission.Caller, ID: v.admission.Token.ID}
	if _, err := subject.Revoke.Call(v.ctx, v.conn, revocation); err != nil {
		return err
	}
	v.setCookie("")
	return v.redirect(v.address("login"))
}
