package postgres

import (
	"context"
	"crypto/hmac"
	"crypto/md5"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/xdg-go/stringprep"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// roles returns the catalog of roles. Only a superuser may read their passwords.
func roles(withPassword bool) Catalog {
	password := ""
	if withPassword {
		password = ", (SELECT rolpassword FROM pg_authid a WHERE a.oid = r.oid) AS password"
	}
	return Catalog{"name", `SELECT rolname AS name, rolsuper AS superuser, rolinherit AS "inherits privileges",
		rolcreaterole AS "can create roles", rolcreatedb AS "can create databases", NULL AS "can update system catalogs",
		rolcanlogin AS "can login", rolreplication AS replication, rolconnlimit AS connections,
		rolvaliduntil::timestamp(0) AS "expiry time", rolconfig AS "defaults variables",
		(SELECT coalesce(json_agg(pg_get_userbyid(roleid)), '[]') FROM pg_auth_members WHERE member = r.oid) AS groups` +
		password + " FROM pg_roles r"}
}

// describeRole turns the texts of a row into Salt's form.
func describeRole(row *value.Dict) *value.Dict {
	if row == nil {
		return nil
	}
	row.Delete("name")
	for _, flag := range (Role{}).flags() {
		row.Set(flag.column, row.Text(flag.column) == "t")
	}
	groups, _ := pyjson.Loads(row.Text("groups"))
	row.Set("groups", groups)
	row.Set("can update system catalogs", nil)
	limit, _ := strconv.Atoi(row.Text("connections"))
	row.Set("connections", nil)
	if limit >= 0 {
		row.Set("connections", limit)
	}
	if expiry := row.Text("expiry time"); expiry == "" || expiry == "infinity" {
		row.Set("expiry time", nil)
	}
	return row
}

// FindRole returns a role as postgres.role_get does, or nil.
func (s *Session) FindRole(ctx context.Context, name string, withPassword bool) (*value.Dict, error) {
	row, err := s.Find(ctx, roles(withPassword), name)
	return describeRole(row), err
}

// Role holds the attributes of a role. One that is not given is left as it is.
type Role struct {
	CreateDB    function.Opt[bool] `arg:"createdb,keyword"`
	CreateRoles function.Opt[bool] `arg:"createroles,keyword"`
	Superuser   function.Opt[bool] `arg:"superuser,keyword"`
	Replication function.Opt[bool] `arg:"replication,keyword"`
	Inherit     function.Opt[bool] `arg:"inherit,keyword"`
	CanLogin    function.Opt[bool] `arg:"login,keyword"`
	ConnLimit   function.Opt[int]  `arg:"connlimit,keyword"`
	ValidUntil  string             `arg:"valid_until,keyword"`
	Groups      []string           `arg:"groups,keyword,comma" doc:"Roles to be a member of. Other memberships stay."`
	Encrypted   any                `arg:"encrypted,keyword" doc:"How to hash the password: scram-sha-256, or by default md5 as in Salt. False leaves it to the server's setting."`
}

type roleFlag struct {
	argument, column, keyword string
	wanted                    function.Opt[bool]
}

func (r Role) flags() []roleFlag {
	return []roleFlag{
		{"createdb", "can create databases", "CREATEDB", r.CreateDB},
		{"inherit", "inherits privileges", "INHERIT", r.Inherit},
		{"login", "can login", "LOGIN", r.CanLogin},
		{"createroles", "can create roles", "CREATEROLE", r.CreateRoles},
		{"replication", "replication", "REPLICATION", r.Replication},
		{"superuser", "superuser", "SUPERUSER", r.Superuser},
	}
}

// RoleChanges returns how an existing role differs, as Salt's changes show it, but for its password.
func (s *Session) RoleChanges(ctx context.Context, r Role, current *value.Dict) (*value.Dict, error) {
	changes := value.NewDict()
	for _, flag := range r.flags() {
		if flag.wanted.Set && current.Get(flag.column) != flag.wanted.Value {
			changes.Set(flag.argument, flag.wanted.Value)
		}
	}
	if limit, limited := current.Get("connections").(int); r.ConnLimit.Set &&
		(limited && limit != r.ConnLimit.Value || !limited && r.ConnLimit.Value >= 0) {
		changes.Set("connlimit", r.ConnLimit.Value)
	}
	if r.ValidUntil != "" {
		rows, err := s.Query(ctx, "SELECT $1::timestamptz::timestamp(0) AS time", r.ValidUntil)
		if err != nil {
			return nil, fmt.Errorf("valid_until: %w", err)
		} else if strings.TrimPrefix(rows[0].Text("time"), "infinity") != current.Text("expiry time") {
			changes.Set("valid_until", r.ValidUntil)
		}
	}
	held, _ := value.Items(current.Get("groups"))
	missing := slices.DeleteFunc(slices.Clone(r.Groups), func(group string) bool {
		return slices.Contains(held, any(group))
	})
	if len(missing) > 0 {
		changes.Set("groups", value.StringList(missing))
	}
	return changes, nil
}

// SaveRole creates a role, or alters it if current is not nil.
// The password is a text, False for none, or nil to leave it.
func (s *Session) SaveRole(ctx context.Context, name string, r Role, password any, current *value.Dict) error {
	statement := "CREATE ROLE " + Ident(name)
	if current != nil {
		statement = "ALTER ROLE " + Ident(name)
	}
	for _, flag := range r.flags() {
		// Only a superuser may even name some attributes, so those that stay as they are go unnamed.
		if flag.wanted.Set && current.Get(flag.column) != flag.wanted.Value {
			statement += " " + negated(flag.keyword, flag.wanted.Value)
		}
	}
	if r.ConnLimit.Set {
		statement += " CONNECTION LIMIT " + strconv.Itoa(r.ConnLimit.Value)
	}
	statement += clause("VALID UNTIL", Literal, r.ValidUntil)
	if password == false || password == "" {
		statement += " PASSWORD NULL"
	} else if password != nil {
		hash, err := s.hashPassword(ctx, name, value.Str(password), r.Encrypted)
		if err != nil {
			return err
		}
		statement += " PASSWORD " + Literal(hash)
	}
	statements := []string{statement}
	held, _ := value.Items(current.Get("groups"))
	for _, group := range r.Groups {
		if !slices.Contains(held, any(group)) {
			statements = append(statements, "GRANT "+Ident(group)+" TO "+Ident(name))
		}
	}
	return s.Exec(ctx, statements...)
}

func negated(keyword string, on bool) string {
	if on {
		return keyword
	}
	return "NO" + keyword
}

const scram = "scram-sha-256"

var (
	md5Hash   = lazyregexp.New(`^md5[0-9a-f]{32}$`)
	scramHash = lazyregexp.New(`^SCRAM-SHA-256\$(\d{1,7}):([^$]+)\$.+:.+$`)
)

func md5Of(role, password string) string { return fmt.Sprintf("md5%x", md5.Sum([]byte(password+role))) }

// scramOf returns the verifier of RFC 5803, in PostgreSQL's form.
func scramOf(password string, salt []byte, iterations int) string {
	if prepared, err := stringprep.SASLprep.Prepare(password); err == nil {
		// The server also takes what SASLprep refuses.
		password = prepared
	}
	salted, _ := pbkdf2.Key(sha256.New, password, salt, iterations, sha256.Size)
	key := func(label string) []byte {
		mac := hmac.New(sha256.New, salted)
		mac.Write([]byte(label))
		return mac.Sum(nil)
	}
	stored, text := sha256.Sum256(key("Client Key")), base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$%d:%s$%s:%s", iterations, text(salt), text(stored[:]), text(key("Server Key")))
}

func (s *Session) hashPassword(ctx context.Context, role, password string, method any) (string, error) {
	if method == false {
		rows, err := s.Query(ctx, "SHOW password_encryption")
		if err != nil {
			return "", err
		}
		method = strings.Replace(rows[0].Text("password_encryption"), "on", "md5", 1)
	}
	switch {
	case md5Hash().MatchString(password) || scramHash().MatchString(password):
		return password, nil
	case method == scram:
		return scramOf(password, []byte(rand.Text()[:16]), 4096), nil
	case method == nil || method == true || method == "md5":
		return md5Of(role, password), nil
	}
	return "", function.Invalid("Unknown password algorithm: %s; use md5 or %s", value.Str(method), scram)
}

// HasPassword reports whether a stored hash is that of a password. Its method counts only if the role names one.
func (r Role) HasPassword(name, stored string, wanted any) bool {
	password := value.Str(wanted)
	if wanted == false {
		password = ""
	}
	if parts := scramHash().FindStringSubmatch(stored); parts != nil && stored != password {
		iterations, _ := strconv.Atoi(parts[1])
		salt, _ := base64.StdEncoding.DecodeString(parts[2])
		return r.Encrypted != "md5" && stored == scramOf(password, salt, iterations)
	}
	return stored == password || r.Encrypted != scram && stored == md5Of(name, password)
}
