package mysql

import (
	"cmp"
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

const nativePlugin = "mysql_native_password"

// Account is a user at a host.
type Account struct{ User, Host string }

func (a Account) String() string { return a.User + "@" + a.Host }

func (s *Session) quoted(a Account) string { return s.Literal(a.User) + "@" + s.Literal(a.Host) }

// Credentials say how an account logs in.
type Credentials struct {
	Password     string `arg:"password"`
	Hash         string `arg:"password_hash"`
	Passwordless bool   `arg:"allow_passwordless,alias=passwordless"`
	UnixSocket   bool   `arg:"unix_socket" doc:"The system's user of the same name logs in without a password."`
	Column       string `arg:"password_column" doc:"Accepted; the column is found without it."`
	Plugin       string `arg:"auth_plugin" doc:"By default the account's own, and for a new one mysql_native_password if the server has it."`
}

// Empty reports whether there is neither a password nor a hash.
func (c Credentials) Empty() bool { return c.Password == "" && c.Hash == "" }

// ErrNoPassword says that an account would be open to anyone.
var ErrNoPassword = errors.New("Either password or password_hash must be specified, unless allow_passwordless is True")

// Validate fails if an account would be left without a password by mistake.
func (c Credentials) Validate() error {
	if c.Empty() && !c.Passwordless && !c.UnixSocket {
		return ErrNoPassword
	}
	return nil
}

// FindAccount returns the row of an account in mysql.user, or nil.
func (s *Session) FindAccount(ctx context.Context, a Account) (*value.Dict, error) {
	table, err := s.Query(ctx,
		"SELECT * FROM mysql.user WHERE User = "+s.Literal(a.User)+" AND Host = "+s.Literal(strings.ToLower(a.Host)))
	if len(table.Rows) == 0 {
		return nil, err
	}
	return table.Dicts()[0], nil
}

func isSocketPlugin(plugin string) bool { return plugin == "unix_socket" || plugin == "auth_socket" }

// Match reports whether the row of an account has these credentials.
// It cannot be sure of a password under a plugin that it does not know.
func (c Credentials) Match(row *value.Dict) (matches, sure bool) {
	plugin := cmp.Or(row.Text("plugin"), nativePlugin)
	stored, _ := value.Text(row.Get("authentication_string"))
	stored = cmp.Or(stored, row.Text("Password"))
	switch {
	case c.UnixSocket || isSocketPlugin(plugin):
		return isSocketPlugin(plugin) && (c.UnixSocket || c.Empty()), true
	case c.Plugin != "" && c.Plugin != plugin:
		return false, true
	case c.Password == "":
		return stored == c.Hash, true
	case plugin == nativePlugin:
		inner := sha1.Sum([]byte(c.Password))
		return stored == fmt.Sprintf("*%X", sha1.Sum(inner[:])), true
	case plugin == "caching_sha2_password":
		return matchesSHA2(stored, c.Password), true
	}
	return true, false
}

// identification returns the clause that gives an account its credentials under a plugin.
func (s *Session) identification(c Credentials, plugin string) string {
	with := " IDENTIFIED WITH " + s.Literal(plugin)
	switch {
	case c.UnixSocket && s.isMariaDB():
		return " IDENTIFIED WITH unix_socket"
	case c.UnixSocket:
		return " IDENTIFIED WITH auth_socket"
	case c.Password == "" && c.Hash != "":
		return with + " AS " + s.Literal(c.Hash)
	case plugin == "" || plugin == nativePlugin && s.isMariaDB():
		return " IDENTIFIED BY " + s.Literal(c.Password)
	case s.isMariaDB():
		return with + " AS PASSWORD(" + s.Literal(c.Password) + ")"
	}
	return with + " BY " + s.Literal(c.Password)
}

// SaveAccount creates an account, or changes its credentials if it has a row.
func (s *Session) SaveAccount(ctx context.Context, a Account, c Credentials, row *value.Dict) error {
	const pluginNotLoaded = 1524
	verb, own := "CREATE", row.Text("plugin")
	if row != nil {
		verb = "ALTER"
	}
	if isSocketPlugin(own) {
		own = ""
	}
	plugin := cmp.Or(c.Plugin, own, nativePlugin)
	statement := verb + " USER " + s.quoted(a) + s.identification(c, plugin)
	if s.isMariaDB() && own == nativePlugin && plugin == own && !c.UnixSocket {
		// Unlike ALTER USER, this keeps the other ways to log in, such as root's by the socket.
		statement = "SET PASSWORD FOR " + s.quoted(a) + " = " + s.Literal(c.Hash)
		if c.Password != "" {
			statement = "SET PASSWORD FOR " + s.quoted(a) + " = PASSWORD(" + s.Literal(c.Password) + ")"
		}
	}
	err := s.Exec(ctx, statement)
	if Is(err, pluginNotLoaded) && c.Plugin == "" && c.Hash == "" && !c.UnixSocket {
		// MySQL 8.4 has dropped Salt's default.
		err = s.Exec(ctx, verb+" USER "+s.quoted(a)+s.identification(c, ""))
	}
	const syntaxError = 1064
	if Is(err, syntaxError) { // its message quotes the statement, with the password
		return &Error{syntaxError, "the server cannot read the statement; it must be MySQL 5.7, MariaDB 10.2 or later"}
	}
	return err
}

// DropAccount drops an account.
func (s *Session) DropAccount(ctx context.Context, a Account) error {
	return s.Exec(ctx, "DROP USER "+s.quoted(a))
}
