package sinks

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// tables are made where they are missing. The first three have the columns of Salt's pgjsonb returner, which
// has no unique key for returns and events; natron_written supplies one, in the same statement.
var tables = []struct{ name, create string }{
	{"jids", `CREATE TABLE jids (jid varchar(255) PRIMARY KEY, load jsonb NOT NULL)`},
	{"salt_returns", `CREATE TABLE salt_returns (fun text NOT NULL, jid varchar(255) NOT NULL, return jsonb NOT NULL,
		id text NOT NULL, success varchar(10) NOT NULL, full_ret jsonb NOT NULL, alter_time timestamptz DEFAULT now());
		CREATE INDEX ON salt_returns (id); CREATE INDEX ON salt_returns (jid); CREATE INDEX ON salt_returns (fun)`},
	{"salt_events", `CREATE TABLE salt_events (id bigserial UNIQUE, tag text NOT NULL, data jsonb NOT NULL,
		alter_time timestamptz DEFAULT now(), master_id varchar(255) NOT NULL); CREATE INDEX ON salt_events (tag)`},
	{"natron_written", `CREATE TABLE natron_written (key text PRIMARY KEY, at timestamptz NOT NULL DEFAULT now())`},
}

// postgres sends each transaction whole, as one message or statement. One that waited for this master would keep its
// locks if the master's host died, until the server noticed hours later, and the master that takes over needs those.
//
// It uses pgconn and text parameters: the types of the package pgx would add 3 MB to the binary.
type postgres struct {
	settings *pgconn.Config
	cfg      *config.Master
	jobCache bool // Salt drops old rows only for master_job_cache
	conn     *pgconn.PgConn
}

func newPostgres(cfg *config.Master, option string) (destination, error) {
	get := settingsOf(cfg, "returner.pgjsonb")
	jobCache := option == jobCacheOption
	if get("sslcrl") != "" {
		return nil, errors.New("returner.pgjsonb.sslcrl is set, and Natron checks no revocation list: remove it, " +
			"or stay on salt-master")
	}
	var pairs []string
	for _, option := range [][3]string{
		{"host", "host", "localhost"}, {"port", "port", "5432"}, {"db", "dbname", "salt"}, {"user", "user", "salt"},
		{"sslmode", "sslmode"}, {"sslcert", "sslcert"}, {"sslkey", "sslkey"}, {"sslrootcert", "sslrootcert"},
	} {
		if text := cmp.Or(get(option[0]), option[2]); text != "" {
			pairs = append(pairs, option[1]+"='"+strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(text)+"'")
		}
	}
	// Without client_encoding, a database in another encoding would store the UTF-8 garbled.
	settings, err := pgconn.ParseConfig(strings.Join(append(pairs,
		"connect_timeout=5 application_name=natron client_encoding=UTF8"), " "))
	if err != nil {
		return nil, fmt.Errorf("the returner.pgjsonb options are not valid: %w", err)
	}
	settings.Password = cmp.Or(get("pass"), "salt")
	return &postgres{settings: settings, cfg: cfg, jobCache: jobCache}, nil
}

func (p *postgres) connect(ctx context.Context) (err error) {
	if p.conn != nil && !p.conn.IsClosed() {
		return nil
	}
	if p.conn, err = pgconn.ConnectConfig(ctx, p.settings); err != nil {
		return err
	}
	for _, table := range tables {
		if err := p.ensure(ctx, table.name, table.create); err != nil {
			p.close()
			return err
		}
	}
	return nil
}

// query runs a statement, and returns the first cell of its result, if it has any.
// The statement has no name, since those break behind a pooler.
func (p *postgres) query(ctx context.Context, statement string, parameters ...[]byte) (string, error) {
	result := p.conn.ExecParams(ctx, statement, parameters, nil, nil, nil).Read()
	if len(result.Rows) == 0 {
		return "", result.Err
	}
	return string(result.Rows[0][0]), result.Err
}

// ensure makes a table that is missing, unless another sink is faster.
func (p *postgres) ensure(ctx context.Context, table, create string) error {
	var exists bool
	look := func() error {
		found, err := p.query(ctx, `SELECT to_regclass($1) IS NOT NULL`, []byte(table))
		exists = found == "t"
		return err
	}
	if err := look(); err != nil || exists {
		return err
	}
	if _, err := p.conn.Exec(ctx, create).ReadAll(); err != nil && (look() != nil || !exists) {
		return fmt.Errorf(
			"cannot create the table %s: %w; have the database's owner run this and grant all on it to %s: %s",
			table, err, p.settings.User, strings.Join(strings.Fields(create), " "))
	}
	return nil
}

// PostgreSQL stores no NUL, in text or in jsonb, so the four characters \x00 stand for one.
func pgText(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", `\x00`)
}

func pgTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000000Z") }

// pgArray writes an array parameter, in which only quotes and backslashes are special.
func pgArray(elements []string) []byte {
	escapes := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	array := []byte("{")
	for i, element := range elements {
		if i > 0 {
			array = append(array, ',')
		}
		array = append(append(append(array, '"'), escapes.Replace(element)...), '"')
	}
	return append(array, '}')
}

func pgJSON(raw wire.Raw) string {
	if len(raw) == 0 {
		return "null"
	}
	text, _ := wire.AppendJSON(nil, raw)
	if !bytes.Contains(text, []byte(`\u0000`)) {
		return string(text)
	}
	return strings.NewReplacer(`\\`, `\\`, `\u0000`, `\\x00`).Replace(string(text))
}

// inserts take the rows of one kind as an array for each column, and store those whose key is fresh.
var inserts = [...]string{
	anEvent: `INSERT INTO salt_events (tag, data, alter_time, master_id) SELECT tag, data::jsonb, at, master
		FROM unnest($1, $2::text[], $3::text[], $4::timestamptz[], $5::text[])
		WITH ORDINALITY AS r (key, tag, data, at, master, n) JOIN fresh USING (key) ORDER BY n`,
	aJob: `INSERT INTO jids (jid, load) SELECT jid, load::jsonb
		FROM unnest($1, $2::text[], $3::text[]) AS r (key, jid, load) JOIN fresh USING (key) ON CONFLICT DO NOTHING`,
	aReturn: `INSERT INTO salt_returns (fun, jid, return, id, success, full_ret, alter_time)
		SELECT fun, jid, ret::jsonb, id, success, full_ret::jsonb, at
		FROM unnest($1, $2::text[], $3::text[], $4::text[], $5::text[], $6::boolean[], $7::text[], $8::timestamptz[])
		WITH ORDINALITY AS r (key, fun, jid, ret, id, success, full_ret, at, n) JOIN fresh USING (key) ORDER BY n`,
}

// freshKeys takes its locks in order, so that two masters cannot wait for each other.
const freshKeys = `WITH fresh AS (INSERT INTO natron_written (key)
	SELECT unnest($1::text[]) ORDER BY 1 ON CONFLICT DO NOTHING RETURNING key) `

// cells returns a row's part of each array of its insert.
func (p *postgres) cells(r row) []string {
	if r.kind == anEvent {
		return []string{pgText(r.key), pgText(r.tag), pgJSON(r.data), pgTime(r.at), p.cfg.ID}
	}
	load := r.fields()
	text := func(key string) string {
		if load.Get(key).IsNil() {
			return ""
		}
		return pgText(value.Str(load.Get(key).Value()))
	}
	if r.kind == aJob {
		return []string{pgText(r.key), text("jid"), pgJSON(r.data)}
	}
	return []string{
		pgText(r.key), text("fun"), text("jid"), pgJSON(load.Get("return")), text("id"),
		strconv.FormatBool(load.Get("success").Truth()), pgJSON(r.data), pgTime(r.at),
	}
}

// arrays returns the arguments of the insert for the rows of one kind, or nil if there are none.
func (p *postgres) arrays(k kind, rows []row) (arrays [][]byte) {
	var columns [][]string
	seen := map[string]bool{}
	for _, r := range rows {
		if r.kind != k || seen[r.key] {
			continue
		}
		seen[r.key] = true
		for i, cell := range p.cells(r) {
			if i == len(columns) {
				columns = append(columns, make([]string, 0, len(rows)))
			}
			columns[i] = append(columns[i], cell)
		}
	}
	for _, column := range columns {
		arrays = append(arrays, pgArray(column))
	}
	return arrays
}

func (p *postgres) write(ctx context.Context, rows []row) error {
	if err := p.connect(ctx); err != nil {
		return err
	}
	for k := range inserts {
		arrays := p.arrays(kind(k), rows)
		if arrays == nil {
			continue
		}
		_, err := p.query(ctx, freshKeys+inserts[k], arrays...)
		if failed, ok := errors.AsType[*pgconn.PgError](err); ok && mayBlameRow(failed) {
			return rejection{err, signatureOf(failed), p.probe}
		}
		if err != nil {
			p.close() // the next connection looks at the tables again
			return err
		}
	}
	return nil
}

// PostgreSQL's error codes.
const (
	uniqueViolation = "23505"
	checkViolation  = "23514"
)

// mayBlameRow goes by the class of an error: data, a constraint, a limit, or a trigger.
func mayBlameRow(failed *pgconn.PgError) bool {
	if failed.Code == checkViolation && failed.ConstraintName == "" && failed.TableName != "" {
		return false // a partition is missing
	}
	return slices.ContainsFunc([]string{"22", "23", "54", "P0"}, func(class string) bool {
		return strings.HasPrefix(failed.Code, class)
	})
}

// signatureOf tells a row that is there already from a sequence that is behind, which collides on a new key each time.
func signatureOf(failed *pgconn.PgError) string {
	signature := failed.Code + " " + failed.ConstraintName
	if failed.Code == uniqueViolation {
		signature += " " + failed.Detail
	}
	return signature
}

// probe inserts a row and rolls back, in one message.
func (p *postgres) probe(ctx context.Context, r row) error {
	if err := p.connect(ctx); err != nil {
		return err
	}
	var batch pgconn.Batch
	queue := func(statement string, parameters ...[]byte) { batch.ExecParams(statement, parameters, nil, nil, nil) }
	queue("BEGIN")
	queue(freshKeys+inserts[r.kind], p.arrays(r.kind, []row{r})...)
	queue("SET CONSTRAINTS ALL IMMEDIATE")
	queue("ROLLBACK")
	err := p.conn.ExecBatch(ctx, &batch).Close()
	if err != nil {
		p.close() // which ends the failed transaction
	}
	return err
}

// tidyRows bounds what one statement drops.
// Records wait meanwhile, and a statement that runs out of time drops nothing.
const tidyRows = 50_000

func (p *postgres) tidy(ctx context.Context) (more bool, err error) {
	if err := p.connect(ctx); err != nil {
		return false, err
	}
	keep := p.cfg.KeepJobsSeconds
	drop := func(table, column string, age time.Duration, also string) {
		if err != nil {
			return
		}
		// The age is asked twice, since the partitions of a table share their ctids.
		statement := fmt.Sprintf(`WITH old AS (DELETE FROM %[1]s WHERE %[2]s < $1
			AND ctid = ANY(ARRAY(SELECT ctid FROM %[1]s WHERE %[2]s < $1 LIMIT %d)) RETURNING *)%s
			SELECT count(*) FROM old`, table, column, tidyRows, also)
		var dropped string
		dropped, err = p.query(ctx, statement, []byte(pgTime(time.Now().Add(-age))))
		count, _ := strconv.Atoi(dropped) // it is empty after an error
		more = more || count >= tidyRows
	}
	archive := func(table, rows string) string {
		if !p.cfg.ArchiveJobs || err != nil {
			return ""
		}
		err = p.ensure(ctx, table+"_archive", fmt.Sprintf("CREATE TABLE %[1]s_archive (LIKE %[1]s)", table))
		return fmt.Sprintf(", kept_%[1]s AS (INSERT INTO %[1]s_archive SELECT * FROM %s)", table, rows)
	}
	// A key is needed for as long as its record can still be in a master's store.
	drop("natron_written", "at", cmp.Or(keep, 30*24*time.Hour)+time.Hour, "")
	if p.jobCache && keep > 0 {
		// A job is found by its returns.
		const jobs = ", jobs AS (DELETE FROM jids WHERE jid IN (SELECT jid FROM old) RETURNING *)"
		drop("salt_returns", "alter_time", keep, jobs+archive("jids", "jobs")+archive("salt_returns", "old"))
		drop("salt_events", "alter_time", keep, archive("salt_events", "old"))
	}
	return more, err
}

func (p *postgres) close() {
	if p.conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = p.conn.Close(ctx) // nothing is left to write
		p.conn = nil
	}
}
