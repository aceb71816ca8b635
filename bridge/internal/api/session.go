package api

import (
	"net/http"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	tokenHeader = "X-Auth-Token"
	cookieName  = "session_id"
)

// admit has the master check credentials.
func (x *exchange) admit(given subject.Credentials) (subject.Admission, error) {
	given.From = x.from
	barred := func(user string) error {
		if x.addresses.admitsUser(user, x.from) {
			return nil
		}
		return x.refuse(http.StatusUnauthorized,
			"api_acl does not admit "+strings.ToValidUTF8(user[:min(len(user), 256)], "?")+" from "+x.from)
	}
	if given.Token == "" { // before the password is tried
		if err := barred(given.User); err != nil {
			return subject.Admission{}, err
		}
	}
	admission, err := ask(x.life, x.Server, subject.LogIn, given)
	if err == nil {
		err = denial(admission.Denial, "Could not authenticate using provided credentials")
	}
	if err == nil {
		err = barred(admission.Caller.User)
	}
	return admission, err
}

// resumeSession admits the token in the header, or else the one in the cookie.
func (x *exchange) resumeSession() (err error) {
	token := x.r.Header.Get(tokenHeader)
	if cookie, _ := x.r.Cookie(cookieName); token == "" && cookie != nil {
		token = cookie.Value
		if !x.mayUseCookie() {
			return x.refuse(http.StatusForbidden,
				"a page of another origin may not use the session cookie: send "+tokenHeader+
					", or name the origin in cors_origin")
		}
	}
	if token == "" {
		return x.refuse(http.StatusUnauthorized,
			"No authentication credentials given: log in at /login, and send the token in "+tokenHeader)
	}
	x.admission, err = x.admit(subject.Credentials{Token: token})
	return err
}

// takeCredentials removes the credentials from a command, so that they reach no function.
func takeCredentials(command *value.Dict) (given subject.Credentials, err error) {
	fields := fields{command: command}
	given = subject.Credentials{
		Token: fields.text("token"), Login: fields.text("eauth"), User: fields.text("username"),
		Password: fields.text("password"),
	}
	return given, fields.err
}

// callerOf returns who a command runs as: the session's user, or the one whose credentials it holds.
func (x *exchange) callerOf(given subject.Credentials) (subject.Caller, error) {
	if x.admission.Token.ID != "" {
		return x.admission.Caller, nil
	}
	if given.Token == "" && given.Login == "" {
		return subject.Caller{}, x.refuse(http.StatusUnauthorized,
			"No authentication credentials given: put token, or eauth, username and password, in each command")
	}
	if caller, known := x.logins[given]; known { // a one-time password works once
		return caller, nil
	}
	admission, err := x.admit(given)
	if err == nil {
		x.admission.Caller = admission.Caller
		x.logins = map[subject.Credentials]subject.Caller{given: admission.Caller}
	}
	return admission.Caller, err
}

// takePassword reads the credentials of a request for a token.
func takePassword(command *value.Dict) (subject.Credentials, error) {
	given, err := takeCredentials(command)
	fields := fields{command: command, err: err}
	given.LoginToken, given.Token = given.Token, ""
	given.Keep = true
	given.Lifetime = fields.seconds("token_expire", 0)
	return given, fields.err
}

// secure reports whether the client speaks TLS, to the API or to a proxy before it.
func (x *exchange) secure() bool {
	return !x.rest.DisableSSL || x.r.Header.Get("X-Forwarded-Proto") == "https"
}

func (x *exchange) setCookie(token string, expires time.Time) {
	cookie := &http.Cookie{
		Name: cookieName, Value: token, Path: "/", MaxAge: max(int(time.Until(expires).Seconds()), -1), HttpOnly: true,
		SameSite: http.SameSiteStrictMode,
		Secure:   x.secure(),
	}
	if cookie.Secure && len(x.rest.CORSOrigin) > 0 {
		cookie.SameSite = http.SameSiteNoneMode
	}
	http.SetCookie(x.w, cookie)
}

func askToLogIn(x *exchange) error {
	x.w.Header().Set("WWW-Authenticate", "Session")
	return x.reply(http.StatusOK, value.NewDict("status", nil, "return", "Please log in"))
}

func logIn(x *exchange) error {
	commands, err := x.commands()
	if err != nil || len(commands) == 0 {
		return invalid(
			"send username, password and eauth, as JSON, YAML or a form, with the Content-Type that says which")
	}
	given, err := takePassword(commands[0])
	if err == nil {
		x.admission, err = x.admit(given)
	}
	if err != nil {
		return err
	}
	token := x.admission.Salt()
	x.w.Header().Set(tokenHeader, x.admission.Secret)
	if x.mayUseCookie() { // or any page could log a browser in as someone else
		x.setCookie(x.admission.Secret, x.admission.Token.Expire)
	}
	var perms any = value.NewDict()
	if x.admission.Perms.Truth() {
		perms = x.admission.Perms.Value()
	}
	return x.reply(http.StatusOK, returning(value.NewDict(
		"token", x.admission.Secret, "expire", token.Get("expire"), "start", token.Get("start"),
		"user", token.Get("name"), "eauth", token.Get("eauth"), "perms", perms,
	)))
}

func logOut(x *exchange) error {
	if _, err := ask(x.life, x.Server, subject.Revoke, subject.Revocation{Caller: x.admission.Caller,
		ID: x.admission.Token.ID}); err != nil {
		return err
	}
	x.setCookie("", time.Time{})
	return x.reply(http.StatusOK, value.NewDict("return", "Your token has been cleared"))
}

// makeTokens is Salt's runner auth.mk_token, so it needs the runner client and a grant for that function.
func makeTokens(x *exchange) error {
	commands, err := x.commands()
	if err == nil {
		err = x.checkClient("runner")
	}
	if err != nil {
		return err
	}
	tokens := value.NewList()
	for _, command := range commands {
		if !command.Has("username") || !command.Has("password") || !command.Has("eauth") {
			return invalid(`Require "username", "password", and "eauth" params`)
		}
		given, err := takePassword(command)
		if err != nil {
			return err
		}
		admission, err := x.admit(given)
		if err != nil {
			return err
		}
		x.admission.Caller = admission.Caller
		permission, err := ask(x.life, x.Server, subject.Authorize, subject.AccessRequest{
			Caller: admission.Caller, Runner: true, Functions: []string{"auth.mk_token"},
			Args: []wire.Raw{wire.Marshal(value.NewList())},
		})
		if err == nil && permission.Refusal != "" {
			err = fault(http.StatusUnauthorized, "%s: %s; /login needs no grant", subject.RefusedText,
				permission.Refusal)
		}
		if err != nil {
			_, _ = ask(x.life, x.Server, subject.Revoke, subject.Revocation{
				Caller: admission.Caller, ID: admission.Token.ID,
			}) // nobody has seen it
			return err
		}
		tokens.Append(admission.Salt())
	}
	return x.reply(http.StatusOK, tokens)
}
