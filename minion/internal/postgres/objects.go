package postgres

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// The catalogs, with Salt's names for their columns.
var (
	Databases = Catalog{"Name", `SELECT datname AS "Name", pg_get_userbyid(datdba) AS "Owner",
		pg_encoding_to_char(encoding) AS "Encoding", datcollate AS "Collate", datctype AS "Ctype",
		datacl AS "Access privileges", spcname AS "Tablespace"
		FROM pg_database JOIN pg_tablespace t ON t.oid = dattablespace`}
	Tablespaces = Catalog{"Name", `SELECT spcname AS "Name", pg_get_userbyid(spcowner) AS "Owner", spcacl AS "ACL",
		spcoptions AS "Opts", pg_tablespace_location(oid) AS "Location" FROM pg_tablespace`}
	Schemas = Catalog{
		"Name", `SELECT nspname AS "Name", pg_get_userbyid(nspowner) AS owner, nspacl AS acl FROM pg_namespace`,
	}
	Languages  = Catalog{"Name", `SELECT lanname AS "Name" FROM pg_language`}
	Roles      = roles(false)
	Extensions = Catalog{
		"extname", `SELECT e.*, nspname AS schema_name FROM pg_extension e JOIN pg_namespace n ON n.oid = extnamespace`,
	}

	availableExtensions = Catalog{"name", "SELECT * FROM pg_available_extensions()"}
)

// Drop removes an object of a kind such as ROLE.
func (s *Session) Drop(ctx context.Context, kind, name string) error {
	if kind == "DATABASE" {
		return s.dropDatabase(ctx, name)
	}
	return s.Exec(ctx, "DROP "+kind+" "+Ident(name))
}

// dropDatabase first ends the database's sessions, as Salt does.
func (s *Session) dropDatabase(ctx context.Context, name string) error {
	major, _, _ := strings.Cut(s.conn.ParameterStatus("server_version"), ".")
	if version, _ := strconv.Atoi(major); version >= 13 {
		return s.Exec(ctx, "DROP DATABASE "+Ident(name)+" WITH (FORCE)")
	}
	const terminate = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1 AND pid <> " +
		"pg_backend_pid()"
	if _, err := s.Query(ctx, terminate, name); err != nil {
		return err
	}
	return s.Exec(ctx, "DROP DATABASE "+Ident(name))
}

// DatabaseSettings holds the settings of a database.
type DatabaseSettings struct {
	Tablespace   string `arg:"tablespace,keyword"`
	Encoding     string `arg:"encoding,keyword"`
	Collate      string `arg:"lc_collate,keyword"`
	Ctype        string `arg:"lc_ctype,keyword"`
	Owner        string `arg:"owner,keyword"`
	OwnerRecurse bool   `arg:"owner_recurse,keyword" doc:"A new owner also gets the schemas, tables, sequences and functions."`
	Template     string `arg:"template,keyword"`
}

// CreateDatabase creates a database.
func (s *Session) CreateDatabase(ctx context.Context, name string, d DatabaseSettings) error {
	return s.Exec(ctx, "CREATE DATABASE "+Ident(name)+
		clause("TABLESPACE", Ident, d.Tablespace)+clause("OWNER", Ident, d.Owner)+clause("TEMPLATE", Ident, d.Template)+
		clause("ENCODING", Literal, d.Encoding)+clause("LC_COLLATE", Literal, d.Collate)+
		clause("LC_CTYPE", Literal, d.Ctype))
}

// Fits reports whether a database has the settings that cannot be changed.
func (s *Session) Fits(ctx context.Context, d DatabaseSettings, current *value.Dict) (bool, error) {
	if d.Encoding != "" && !strings.EqualFold(d.Encoding, current.Text("Encoding")) {
		// It may be an alias, such as UTF-8.
		rows, err := s.Query(ctx, "SELECT pg_encoding_to_char(pg_char_to_encoding($1)) AS name", d.Encoding)
		if err != nil || rows[0].Text("name") != current.Text("Encoding") {
			return false, err
		}
	}
	normal := strings.NewReplacer("UTF-8", "utf8", "utf-8", "utf8", "UTF8", "utf8").Replace
	return (d.Collate == "" || normal(d.Collate) == normal(current.Text("Collate"))) &&
		(d.Ctype == "" || normal(d.Ctype) == normal(current.Text("Ctype"))), nil
}

// AlterDatabase gives a database its owner and tablespace.
func (s *Session) AlterDatabase(ctx context.Context, name string, d DatabaseSettings) error {
	if d.Tablespace != "" {
		current, err := s.Find(ctx, Databases, name)
		if err == nil && current.Text("Tablespace") != d.Tablespace {
			// Even to stay put, it would need the database to itself.
			err = s.Exec(ctx, "ALTER DATABASE "+Ident(name)+" SET TABLESPACE "+Ident(d.Tablespace))
		}
		if err != nil {
			return err
		}
	}
	if d.Owner == "" {
		return nil
	}
	statements := []string{"ALTER DATABASE " + Ident(name) + " OWNER TO " + Ident(d.Owner)}
	if !d.OwnerRecurse {
		return s.Exec(ctx, statements...)
	}
	login := s.login
	login.Database = name
	inside, err := login.Open(ctx, s.env)
	if err != nil {
		return err
	}
	defer inside.Close()
	objects, err := inside.Query(ctx, ownedObjects)
	if err != nil {
		return err
	}
	for _, object := range objects {
		statements = append(statements, "ALTER "+object.Text("name")+" OWNER TO "+Ident(d.Owner))
	}
	return inside.Exec(ctx, statements...)
}

// ownedObjects lists a database's own objects.
// It leaves out those of extensions, and sequences that follow their table.
const ownedObjects = `SELECT o.name FROM (
		SELECT 'SCHEMA ' || quote_ident(nspname), oid, oid FROM pg_namespace
		UNION ALL SELECT 'TABLE ' || oid::regclass::text, oid, relnamespace FROM pg_class
			WHERE relkind IN ('r','p','v','m','f','S')
		UNION ALL SELECT 'ROUTINE ' || oid::regprocedure::text, oid, pronamespace FROM pg_proc
	) AS o(name, id, schema) JOIN pg_namespace n ON n.oid = o.schema
	WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' AND NOT EXISTS (
		SELECT FROM pg_depend WHERE objid = o.id AND (deptype = 'e'
			OR deptype IN ('a','i') AND refobjsubid > 0 AND objsubid = 0
			AND EXISTS (SELECT FROM pg_class WHERE oid = o.id AND relkind = 'S')))`

// CreateSchema creates a schema.
func (s *Session) CreateSchema(ctx context.Context, name, owner string) error {
	return s.Exec(ctx, "CREATE SCHEMA "+Ident(name)+clause("AUTHORIZATION", Ident, owner))
}

// DropLanguage drops a language, or the extension that it belongs to, as all do since PostgreSQL 13.
func (s *Session) DropLanguage(ctx context.Context, name string) error {
	extension, err := s.Find(ctx, Extensions, name)
	if err != nil {
		return err
	} else if extension != nil {
		return s.Drop(ctx, "EXTENSION", name)
	}
	return s.Drop(ctx, "LANGUAGE", name)
}

// settings writes a dict as a list of options in brackets.
func settings(options *value.Dict) string {
	var pairs []string
	for key, v := range options.All() {
		pairs = append(pairs, Ident(value.Str(key))+" = "+Literal(value.Str(v)))
	}
	return "(" + strings.Join(pairs, ", ") + ")"
}

// CreateTablespace creates a tablespace.
func (s *Session) CreateTablespace(ctx context.Context, name, location, owner string, options *value.Dict) error {
	statement := "CREATE TABLESPACE " + Ident(name) + clause("OWNER", Ident, owner) + " LOCATION " + Literal(location)
	if options.Len() > 0 {
		statement += " WITH " + settings(options)
	}
	return s.Exec(ctx, statement)
}

// TablespaceEdit is a change to a tablespace.
type TablespaceEdit struct {
	NewName  string      `arg:"new_name,keyword"`
	NewOwner string      `arg:"new_owner,keyword"`
	Set      *value.Dict `arg:"set_option,keyword"`
	Reset    string      `arg:"reset_option,keyword"`
}

// AlterTablespace changes a tablespace.
func (s *Session) AlterTablespace(ctx context.Context, name string, edit TablespaceEdit) error {
	bracketed := func(option string) string { return "(" + Ident(option) + ")" }
	actions := []string{clause("OWNER TO", Ident, edit.NewOwner), clause("RESET", bracketed, edit.Reset)}
	if edit.Set.Len() > 0 {
		actions = append(actions, " SET "+settings(edit.Set))
	}
	var statements []string
	for _, action := range append(actions, clause("RENAME TO", Ident, edit.NewName)) {
		if action != "" {
			statements = append(statements, "ALTER TABLESPACE "+Ident(name)+action)
		}
	}
	return s.Exec(ctx, statements...)
}

// Extension holds the settings of an extension.
type Extension struct {
	IfNotExists any    `arg:"if_not_exists" doc:"Accepted; an extension that is there is never an error."`
	Schema      string `arg:"schema"`
	Version     string `arg:"ext_version" doc:"An earlier version is upgraded to this one."`
	FromVersion string `arg:"from_version"`
}

// Statements returns what it takes to make an extension so, given its row or nil.
func (x Extension) Statements(name string, current *value.Dict) (statements []string) {
	if current == nil {
		return []string{"CREATE EXTENSION " + Ident(name) +
			clause("SCHEMA", Ident, x.Schema) + clause("VERSION", Literal, x.Version) +
			clause("FROM", Literal, x.FromVersion)}
	}
	if x.Schema != "" && current.Text("extrelocatable") == "t" && current.Text("schema_name") != x.Schema {
		statements = append(statements, "ALTER EXTENSION "+Ident(name)+" SET SCHEMA "+Ident(x.Schema))
	}
	if slices.Compare(numbersIn(current.Text("extversion")), numbersIn(x.Version)) < 0 {
		statements = append(statements, "ALTER EXTENSION "+Ident(name)+" UPDATE TO "+Literal(x.Version))
	}
	return statements
}

func numbersIn(version string) (numbers []int) {
	for digits := range strings.FieldsFuncSeq(version, func(r rune) bool { return r < '0' || r > '9' }) {
		n, _ := strconv.Atoi(digits)
		numbers = append(numbers, n)
	}
	return numbers
}

// ExtensionRemoval says how to drop an extension.
type ExtensionRemoval struct {
	IfExists any  `arg:"if_exists" doc:"Accepted; an extension that is missing is never an error."`
	Restrict bool `arg:"restrict" doc:"Fail if anything depends on it."`
	Cascade  bool `arg:"cascade" default:"true" doc:"Also drop what depends on it."`
}

// DropExtension drops an extension.
func (s *Session) DropExtension(ctx context.Context, name string, how ExtensionRemoval) error {
	statement := "DROP EXTENSION IF EXISTS " + Ident(name)
	if how.Cascade && !how.Restrict {
		statement += " CASCADE"
	}
	return s.Exec(ctx, statement)
}
