// Package mysql manages the accounts, databases and grants of a MySQL or MariaDB server, over its
// protocol. It also declares the mysql execution functions.
//
// Names and values reach the server only through [Ident] and [Session.Literal].
package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	driver "github.com/go-sql-driver/mysql"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

const (
	connectTimeout = 30 * time.Second
	// MaxResult bounds the bytes of one query's rows.
	MaxResult = 256 << 20
)

// Login says where to connect, and as whom.
// What it leaves out comes from options such as mysql.host, then from the option file.
type Login struct {
	ServerHost    string   `arg:"connection_host,keyword"`
	Port          string   `arg:"connection_port,keyword"`
	Socket        string   `arg:"connection_unix_socket,keyword"`
	LoginUser     string   `arg:"connection_user,keyword"`
	LoginPassword string   `arg:"connection_pass,keyword"`
	DB            string   `arg:"connection_db,keyword"`
	Charset       string   `arg:"connection_charset,keyword" doc:"Accepted; a session always speaks UTF-8."`
	DefaultFile   string   `arg:"connection_default_file,keyword" doc:"An option file, such as /etc/mysql/debian.cnf."`
	DefaultGroup  string   `arg:"connection_default_group,keyword"`
	ClientFlags   []string `arg:"client_flags,keyword" doc:"multi_statements and found_rows count."`
}

// Error is a refusal of the server, or a failure to reach it, in Salt's words.
type Error struct {
	Number  int
	Message string
}

// Some of the numbers of an Error.
const (
	accessDenied           = 1045
	noSuchGrant            = 1141
	accessDeniedNoPassword = 1698
	// Unreachable says that no server answers.
	Unreachable = 2003
)

func (e *Error) Error() string { return fmt.Sprintf("MySQL Error %d: %s", e.Number, e.Message) }

// Is reports whether err is an [Error] with a number.
func Is(err error, number int) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Number == number
}

func explain(err error) error {
	if refusal, ok := errors.AsType[*driver.MySQLError](err); ok {
		return &Error{int(refusal.Number), refusal.Message}
	}
	return err
}

// readOptionFile returns the settings of some groups of a file such as my.cnf.
func readOptionFile(path string, groups ...string) (map[string]string, error) {
	text, err := fsedit.ReadText(fsedit.ExpandUser(path))
	settings, inGroup := map[string]string{}, false
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line = strings.TrimSpace(line)
		key, setting, _ := strings.Cut(line, "=")
		setting = strings.TrimSpace(setting)
		if strings.HasPrefix(line, "[") {
			inGroup = slices.Contains(groups, strings.Trim(line, "[] "))
		} else if end := strings.LastIndexAny(setting, `"'`); inGroup && end > 0 && setting[end] == setting[0] {
			settings[strings.TrimSpace(key)] = setting[1:end]
		} else if inGroup {
			setting, _, _ = strings.Cut(setting, " #")
			settings[strings.TrimSpace(key)] = strings.TrimSpace(setting)
		}
	}
	return settings, err
}

// complete fills in what the arguments leave out.
// As in Salt, an option file that they name puts the minion's options aside.
func (l Login) complete(ctx context.Context, e *env.Env) (Login, error) {
	fields := map[string]*string{
		"host": &l.ServerHost, "port": &l.Port, "unix_socket": &l.Socket, "user": &l.LoginUser,
		"pass": &l.LoginPassword, "db": &l.DB,
		"default_file": &l.DefaultFile, "default_group": &l.DefaultGroup,
	}
	if l.DefaultFile == "" {
		for name, field := range fields {
			if v, _ := e.Call(ctx, "config.option", []any{"mysql." + name}, nil); *field == "" && value.Truth(v) {
				*field = value.Str(v)
			}
		}
	}
	if l.DefaultFile != "" {
		file, err := readOptionFile(l.DefaultFile, "client", l.DefaultGroup)
		if err != nil {
			return l, &Error{Unreachable, "cannot read the option file: " + err.Error()}
		}
		for name, key := range map[string]string{
			"host": "host", "port": "port", "unix_socket": "socket", "user": "user", "pass": "password",
		} {
			*fields[name] = cmp.Or(*fields[name], file[key])
		}
	}
	l.ServerHost, l.Port, l.LoginUser = cmp.Or(l.ServerHost, "localhost"), cmp.Or(l.Port, "3306"), cmp.Or(l.LoginUser,
		account.Current().Name)
	return l, nil
}

// address takes localhost for the server's socket, as MySQL's own clients do, unless a port says otherwise.
func (l Login) address() (network, address string) {
	if l.ServerHost == "localhost" && l.Socket != "" {
		return "unix", l.Socket
	}
	for _, path := range []string{"/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock", "/run/mysql/mysql.sock"} {
		if l.ServerHost == "localhost" && l.Port == "3306" && fsedit.Exists(path) {
			return "unix", path
		}
	}
	return "tcp", net.JoinHostPort(l.ServerHost, l.Port)
}

// Session is one connection.
type Session struct {
	pool        *sql.DB
	conn        *sql.Conn
	version     string
	backslashes bool // whether they escape, in a literal
}

// Open connects.
func (l Login) Open(ctx context.Context, e *env.Env) (*Session, error) {
	l, err := l.complete(ctx, e)
	if err != nil {
		return nil, err
	}
	return l.connect(ctx)
}

func (l Login) connect(ctx context.Context) (*Session, error) {
	config := driver.NewConfig()
	config.Net, config.Addr = l.address()
	config.User, config.Passwd, config.DBName = l.LoginUser, l.LoginPassword, l.DB
	config.MultiStatements = slices.Contains(l.ClientFlags, "multi_statements")
	config.ClientFoundRows = slices.Contains(l.ClientFlags, "found_rows")
	config.Logger = &driver.NopLogger{}
	if config.Net == "tcp" {
		config.TLSConfig = "preferred"
	}
	connector, err := driver.NewConnector(config)
	if err != nil {
		return nil, function.Invalid("%v", err)
	}
	s := &Session{pool: sql.OpenDB(connector)}
	limited, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var mode string
	if s.conn, err = s.pool.Conn(limited); err == nil {
		err = s.conn.QueryRowContext(limited, "SELECT VERSION(), @@sql_mode").Scan(&s.version, &mode)
	}
	if err != nil {
		s.Close()
		if _, refused := errors.AsType[*driver.MySQLError](err); !refused {
			return nil, &Error{Unreachable, fmt.Sprintf("Can't connect to MySQL server on '%s' (%v)", config.Addr, err)}
		}
		return nil, explain(err)
	}
	s.backslashes = !strings.Contains(mode, "NO_BACKSLASH_ESCAPES")
	return s, nil
}

// OpenFor is Open for work on an account. If that is the account to connect as, and it is
// turned away, an earlier run may have given it the password, so that is tried too.
func (l Login) OpenFor(ctx context.Context, e *env.Env, user, password string) (*Session, error) {
	s, err := l.Open(ctx, e)
	if complete, _ := l.complete(ctx, e); (Is(err, accessDenied) || Is(err, accessDeniedNoPassword)) &&
		complete.LoginUser == user && password != "" {
		l.LoginPassword = password
		return l.Open(ctx, e)
	}
	return s, err
}

// Close ends the session.
func (s *Session) Close() {
	if s.conn != nil {
		s.conn.Close()
	}
	s.pool.Close()
}

func (s *Session) isMariaDB() bool { return strings.Contains(s.version, "MariaDB") }

// Ident quotes a name.
func Ident(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// Literal quotes a text.
func (s *Session) Literal(text string) string {
	if s.backslashes {
		text = strings.ReplaceAll(text, `\`, `\\`)
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

// Exec runs a statement.
func (s *Session) Exec(ctx context.Context, statement string) error {
	_, err := s.conn.ExecContext(ctx, statement)
	return explain(err)
}

// Table is the result of a query. A cell is a text, or nil for NULL.
type Table struct {
	Columns []string
	Rows    [][]any
}

// Dicts returns each row as a dict.
func (t Table) Dicts() (dicts []*value.Dict) {
	for _, row := range t.Rows {
		dict := value.NewDict()
		for i, cell := range row {
			dict.Set(t.Columns[i], cell)
		}
		dicts = append(dicts, dict)
	}
	return dicts
}

// firstColumn returns the first cell of each row.
func (t Table) firstColumn() (texts []string) {
	for _, row := range t.Rows {
		texts = append(texts, value.Str(row[0]))
	}
	return texts
}

// Query runs statements, and returns the last result that has columns.
func (s *Session) Query(ctx context.Context, query string) (table Table, _ error) {
	rows, err := s.conn.QueryContext(ctx, query)
	if err != nil {
		return table, explain(err)
	}
	defer rows.Close()
	for size, more := 0, true; more; more = rows.NextResultSet() {
		columns, _ := rows.Columns() // an error comes again from Err
		if len(columns) > 0 {
			table = Table{Columns: columns}
		}
		cells, targets := make([]sql.NullString, len(columns)), make([]any, len(columns))
		for i := range cells {
			targets[i] = &cells[i]
		}
		for rows.Next() {
			if err := rows.Scan(targets...); err != nil {
				return table, err
			}
			row := make([]any, len(cells))
			for i, cell := range cells {
				if size += len(cell.String) + 32; cell.Valid {
					row[i] = value.TextOrBytes(cell.String)
				}
			}
			if size > MaxResult {
				return Table{}, fmt.Errorf("the query's rows take more than %d bytes; add a LIMIT", MaxResult)
			}
			table.Rows = append(table.Rows, row)
		}
	}
	return table, explain(rows.Err())
}

// Report runs the user's own statements, and describes the outcome as mysql.query does.
func (s *Session) Report(ctx context.Context, statements string, rowsAsDicts bool) (*value.Dict, error) {
	began := time.Now()
	table, err := s.Query(ctx, statements)
	if err != nil {
		return nil, err
	}
	took := time.Since(began).Seconds()
	human := fmt.Sprintf("%.2fs", took)
	if took < 0.2 {
		human = fmt.Sprintf("%.1fms", took*1000)
	}
	report := value.NewDict("query time", value.NewDict("human", human, "raw", strconv.FormatFloat(took, 'f', 5, 64)))
	if table.Columns == nil {
		var affected int
		err := s.conn.QueryRowContext(ctx, "SELECT ROW_COUNT()").Scan(&affected)
		report.Set("rows affected", max(affected, 0))
		return report, explain(err)
	}
	columns, _ := value.Items(value.StringList(table.Columns))
	report.Update(value.NewDict("rows returned", len(table.Rows), "columns", value.Tuple(columns),
		"results", value.Of(table.Rows)))
	if rowsAsDicts {
		report.Set("results", value.Of(table.Dicts()))
	}
	return report, nil
}
