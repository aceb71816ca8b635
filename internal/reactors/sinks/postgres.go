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

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/value"
	"github.com/natron-salt/natron/internal/wire"
)

// tables are made where they are missing. The first three have the columns of Salt's pgjsonb returner, which
// has no unique key for returns and events; natron_written supplies one, in the same transaction.
var tables = []struct{ name, create string }{
	{"jids", `CREATE TABLE jids (jid varchar(255) PRIMARY KEY, load jsonb NOT NULL)`},
	{"salt_returns", `CREATE TABLE salt_returns (fun text NOT NULL, jid varchar(255) NOT NULL, return jsonb NOT NULL, id text NOT NULL,
		success varchar(10) NOT NULL, full_ret jsonb NOT NULL, alter_time timestamptz DEFAULT now());
		CREATE INDEX ON salt_returns (id); CREATE INDEX ON salt_returns (jid); CREATE INDEX ON salt_returns (fun)`},
	{"salt_events", `CREATE TABLE salt_events (id bigserial UNIQUE, tag text NOT NULL, data jsonb NOT NULL, alter_time timestamptz DEFAULT now(),
		master_id varchar(255) NOT NULL); CREATE INDEX ON salt_events (tag)`},
	{"natron_written", `CREATE TABLE natron_written (key text PRIMARY KEY, at timestamptz NOT NULL DEFAULT now())`},
}

type postgres struct {
	settings *pgx.ConnConfig
	cfg      *config.Master
	jobCache bool // Salt drops old rows only for master_job_cache
	conn     *pgx.Conn
}

func newPostgres(cfg *config.Master, option string) (store, error) {
	get, jobCache := settingsOf(cfg, "returner.pgjsonb"), option == jobCacheOption
	if get("sslcrl") != "" {
		return nil, errors.New("returner.pgjsonb.sslcrl is set, and Natron checks no revocation list: remove it, or stay on salt-master")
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
	// pgx sends UTF-8 and does not say so. A database in another encoding would store it garbled.
	settings, err := pgx.ParseConfig(strings.Join(append(pairs, "connect_timeout=5 application_name=natron client_encoding=UTF8"), " "))
	if err != nil {
		return nil, fmt.Errorf("the returner.pgjsonb options are at fault: %w", err)
	}
	settings.Password = cmp.Or(get("pass"), "salt")
	settings.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // named statements break behind a pooler
	return &postgres{settings: settings, cfg: cfg, jobCache: jobCache}, nil
}

func (p *postgres) connect(ctx context.Context) (err error) {
	if p.conn != nil && !p.conn.IsClosed() {
		return nil
	}
	if p.conn, err = pgx.ConnectConfig(ctx, p.settings); err != nil {
		return err
	}
	err = pgx.BeginFunc(ctx, p.conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('natron tables'))`); err != nil {
			return err
		}
		for _, table := range tables {
			var exists bool
			err := tx.QueryRow(ctx, `SELECT to_regclass($1) IS NOT NULL`, table.name).Scan(&exists)
			if err == nil && !exists {
				_, err = tx.Exec(ctx, table.create)
			}
			if err != nil {
				return fmt.Errorf("cannot create the table %s: %w; have the database's owner run this and grant all on it to %s: %s",
					table.name, err, p.settings.User, strings.Join(strings.Fields(table.create), " "))
			}
		}
		return nil
	})
	if err != nil {
		p.close()
	}
	return err
}

// PostgreSQL stores no NUL, in text or in jsonb, so the four characters \x00 stand for one.
func pgText(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", `\x00`)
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

func (p *postgres) write(ctx context.Context, rows []row) error {
	if err := p.connect(ctx); err != nil {
		return err
	}
	err := pgx.BeginFunc(ctx, p.conn, func(tx pgx.Tx) error {
		keys := make([]string, len(rows))
		for i, r := range rows {
			keys[i] = pgText(r.key)
		}
		inserted, _ := tx.Query(ctx, `INSERT INTO natron_written (key) SELECT DISTINCT unnest($1::text[]) ORDER BY 1 ON CONFLICT DO NOTHING RETURNING key`, keys)
		fresh, err := pgx.CollectRows(inserted, pgx.RowTo[string])
		if err != nil {
			return err
		}
		batch := &pgx.Batch{}
		for i, r := range rows {
			if at := slices.Index(fresh, keys[i]); at >= 0 {
				fresh[at] = ""
				p.queue(batch, r)
			}
		}
		return tx.SendBatch(ctx, batch).Close()
	})
	// These classes blame a row: its data, a constraint, a limit, or a trigger.
	if failed, ok := errors.AsType[*pgconn.PgError](err); ok && slices.Contains([]string{"22", "23", "54", "P0"}, failed.Code[:2]) {
		return refusal{err}
	} else if err != nil {
		p.close() // the next connection looks at the tables again
	}
	return err
}

func (p *postgres) queue(batch *pgx.Batch, r row) {
	if r.kind == anEvent {
		batch.Queue(`INSERT INTO salt_events (tag, data, master_id, alter_time) VALUES ($1, $2, $3, $4)`, pgText(r.tag), pgJSON(r.data), p.cfg.ID, r.at)
		return
	}
	load := r.fields()
	text := func(key string) string {
		if load.Get(key).IsNil() {
			return ""
		}
		return pgText(value.Str(load.Get(key).Value()))
	}
	if r.kind == aJob {
		batch.Queue(`INSERT INTO jids (jid, load) VALUES ($1, $2) ON CONFLICT DO NOTHING`, text("jid"), pgJSON(r.data))
		return
	}
	batch.Queue(`INSERT INTO salt_returns (fun, jid, return, id, success, full_ret, alter_time) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
		text("fun"), text("jid"), pgJSON(load.Get("return")), text("id"), strconv.FormatBool(load.Get("success").Truth()), pgJSON(r.data), r.at)
}

func (p *postgres) tidy(ctx context.Context) error {
	if err := p.connect(ctx); err != nil {
		return err
	}
	keep := p.cfg.KeepJobsSeconds
	return pgx.BeginFunc(ctx, p.conn, func(tx pgx.Tx) error {
		// A key is needed for as long as its record can still be in a master's store.
		_, err := tx.Exec(ctx, `DELETE FROM natron_written WHERE at < $1`, time.Now().Add(-cmp.Or(keep, 30*24*time.Hour)-time.Hour))
		for _, old := range [][2]string{
			{"jids", "jid IN (SELECT jid FROM salt_returns WHERE alter_time < $1)"}, {"salt_returns", "alter_time < $1"}, {"salt_events", "alter_time < $1"},
		} {
			if err != nil || !p.jobCache || keep == 0 {
				break
			}
			statement := "DELETE FROM " + old[0] + " WHERE " + old[1]
			if p.cfg.ArchiveJobs {
				statement = fmt.Sprintf("WITH moved AS (%s RETURNING *) INSERT INTO %s_archive SELECT * FROM moved", statement, old[0])
				_, err = tx.Exec(ctx, fmt.Sprintf("CREATE TABLE IF NOT EXISTS %[1]s_archive (LIKE %[1]s)", old[0]))
			}
			if err == nil {
				_, err = tx.Exec(ctx, statement, time.Now().Add(-keep))
			}
		}
		return err
	})
}

func (p *postgres) close() {
	if p.conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = p.conn.Close(ctx) // nothing is left to write
		p.conn = nil
	}
}
