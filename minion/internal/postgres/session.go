// Package postgres manages the roles, databases and privileges of a PostgreSQL server. It speaks
// the server's protocol, and so needs no psql. It also declares the postgres execution functions.
//
// Names and values reach the server as parameters, or through [Ident] and [Literal].
// A role's password is hashed before it is sent.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/env"
)

const (
	connectTimeout = 30 * time.Second
	// MaxResult bounds the bytes of one query's rows.
	MaxResult = 256 << 20
)

// Login says where to connect, and as whom. What it leaves out comes from the options postgres.user,
// postgres.host, postgres.port, postgres.maintenance_db and postgres.pass.
type Login struct {
	User     string `arg:"user"`
	Host     string `arg:"host"`
	Port     string `arg:"port"`
	Database string `arg:"maintenance_db"`
	Password string `arg:"password"`
	RunAs    string `arg:"runas,keyword"`
}

// UnreachableError says that no session could be opened.
type UnreachableError struct{ Cause error }

func (e *UnreachableError) Error() string {
	return "cannot connect to PostgreSQL: " + strings.Join(strings.Fields(e.Cause.Error()), " ")
}

// Session is one connection.
type Session struct {
	conn  *pgconn.PgConn
	env   *env.Env
	login Login
}

func option(ctx context.Context, e *env.Env, name string) string {
	v, _ := e.Call(ctx, "config.option", []any{"postgres." + name}, nil) // without that function, nothing is set
	if !value.Truth(v) {
		return ""
	}
	return value.Str(v)
}

// localServer returns the folder and the port of the local socket. As with Debian's psql,
// the only server that runs is the default, whatever its port.
func localServer(port string) (dir, foundPort string) {
	for _, dir := range []string{"/var/run/postgresql", "/tmp"} {
		if _, err := os.Stat(dir + "/.s.PGSQL." + cmp.Or(port, "5432")); err == nil {
			return dir, port
		} else if sockets, _ := filepath.Glob(dir + "/.s.PGSQL.*[0-9]"); port == "" && len(sockets) == 1 {
			return dir, filepath.Ext(sockets[0])[1:]
		} else if info, err := os.Stat(dir); err == nil && info.IsDir() {
			return dir, port // anyone could put a socket in /tmp, so that counts only where there is no other place
		}
	}
	return "/var/run/postgresql", port
}

// Open connects. On a local socket it does so as the system's user RunAs, by default postgres, for peer authentication.
func (l Login) Open(ctx context.Context, e *env.Env) (*Session, error) {
	given := l
	l.Host, l.Port = cmp.Or(l.Host, option(ctx, e, "host")), cmp.Or(l.Port, option(ctx, e, "port"))
	if l.Host == "" {
		l.Host, l.Port = localServer(l.Port)
	}
	local := strings.HasPrefix(l.Host, "/")
	if local && os.Geteuid() == 0 {
		l.RunAs = cmp.Or(l.RunAs, "postgres")
	}
	peer := account.Current()
	if l.RunAs != "" {
		var known bool
		if peer, known = account.UserNamed(l.RunAs); !known {
			return nil, &UnreachableError{fmt.Errorf(
				"the host has no user %s; install the server, or name another user", l.RunAs)}
		}
	}
	config, err := pgconn.ParseConfig("postgres://?" + strings.ReplaceAll(url.Values{
		"host": {l.Host}, "port": {cmp.Or(l.Port, "5432")}, "user": {cmp.Or(l.User, option(ctx, e, "user"), peer.Name)},
		"dbname":   {cmp.Or(l.Database, option(ctx, e, "maintenance_db"), "postgres")},
		"passfile": {filepath.Join(peer.Home, ".pgpass")}, "application_name": {"natron"},
		"client_encoding": {"UTF8"}, "datestyle": {"ISO,MDY"},
	}.Encode(), "+", "%20"))
	if err != nil {
		return nil, function.Invalid("%v", err)
	}
	config.Password = cmp.Or(l.Password, option(ctx, e, "pass"), config.Password)
	config.ConnectTimeout = connectTimeout
	if local && peer.UID != os.Geteuid() {
		config.DialFunc = func(ctx context.Context, _, path string) (net.Conn, error) {
			return dialAs(ctx, peer.UID, path)
		}
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, &UnreachableError{err}
	}
	s := &Session{conn, e, given}
	if timeout := option(ctx, e, "timeout"); timeout != "" {
		if err := s.Exec(ctx, "SET statement_timeout = "+Literal(timeout+"s")); err != nil {
			s.Close()
			return nil, fmt.Errorf("postgres.timeout: %w", err)
		}
	}
	return s, nil
}

// dialAs connects to a socket as another user.
// The kernel notes the user of the calling thread, so only that one changes.
func dialAs(ctx context.Context, uid int, path string) (net.Conn, error) {
	become := func(uid int) bool {
		const keep = ^uintptr(0)
		_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, keep, uintptr(uid), keep)
		return os.Geteuid() == uid
	}
	runtime.LockOSThread()
	own := os.Geteuid()
	defer func() {
		if !become(own) {
			panic("a thread cannot return to the minion's user")
		}
		runtime.UnlockOSThread()
	}()
	if !become(uid) {
		return nil, fmt.Errorf("the minion may not act as the user with id %d; run it as root", uid)
	}
	return (&net.Dialer{}).DialContext(ctx, "unix", path)
}

// Close ends the session.
func (s *Session) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.conn.Close(ctx) // all work has been confirmed or has failed by now
}

// explain gives the server's own words.
func explain(err error) error {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return errors.New(strings.Join(strings.Fields(refusal.Message+" "+refusal.Detail+" "+refusal.Hint), " "))
	}
	return err
}

// Exec runs statements, several of them as one transaction.
func (s *Session) Exec(ctx context.Context, statements ...string) error {
	text := strings.Join(statements, "; ")
	if strings.Contains(text, "\x00") {
		return function.Invalid("a name or a value holds a NUL character")
	}
	return explain(s.conn.Exec(ctx, text).Close())
}

// Query returns rows as dicts of texts, in which NULL is "". The parameters are $1, $2 and so on.
func (s *Session) Query(ctx context.Context, query string, parameters ...string) (rows []*value.Dict, _ error) {
	raw := make([][]byte, len(parameters))
	for i := range parameters {
		raw[i] = append([]byte{}, parameters[i]...)
	}
	reader := s.conn.ExecParams(ctx, query, raw, nil, nil, nil)
	for size := 0; reader.NextRow(); {
		row := value.NewDict()
		for i, cell := range reader.Values() {
			row.Set(reader.FieldDescriptions()[i].Name, string(cell))
			size += len(cell) + 64
		}
		if size > MaxResult {
			s.conn.Conn().Close()
			return nil, fmt.Errorf("the query's rows take more than %d bytes; add a LIMIT", MaxResult)
		}
		rows = append(rows, row)
	}
	_, err := reader.Close()
	return rows, explain(err)
}

// Catalog is a query whose column Key names each row.
type Catalog struct{ Key, Query string }

// All returns the rows by their name.
func (s *Session) All(ctx context.Context, c Catalog) (*value.Dict, error) {
	rows, err := s.Query(ctx, c.Query)
	byName := value.NewDict()
	for _, row := range rows {
		byName.Set(row.Text(c.Key), row)
	}
	return byName, err
}

// Find returns the row with a name, or nil.
func (s *Session) Find(ctx context.Context, c Catalog, name string) (*value.Dict, error) {
	rows, err := s.Query(ctx, "SELECT * FROM ("+c.Query+") AS catalog WHERE "+Ident(c.Key)+" = $1::name", name)
	if len(rows) == 0 {
		return nil, err
	}
	return rows[0], err
}

// Ident quotes a name.
func Ident(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// Literal quotes a text, in a way that holds whatever standard_conforming_strings says.
func Literal(text string) string {
	return "E'" + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(text) + "'"
}

// clause returns a keyword and a quoted value after a space, or nothing for an empty value.
func clause(keyword string, quote func(string) string, text string) string {
	if text == "" {
		return ""
	}
	return " " + keyword + " " + quote(text)
}
