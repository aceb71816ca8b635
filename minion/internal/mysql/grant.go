package mysql

import (
	"context"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// Grant is some privileges of an account on a database or a table.
type Grant struct {
	Privileges string `arg:"grant,required" doc:"Such as 'select, insert (a, b)' or 'all privileges'."`
	On         string `arg:"database,required" doc:"Such as shop.* or shop.orders."`
	User       string `arg:"user,required"`
	Host       string `arg:"host" default:"localhost"`
	WithOption bool   `arg:"grant_option"`
	Escape     bool   `arg:"escape" default:"true" doc:"False takes database as it is quoted, and _ in it as a wildcard."`
	SSL        any    `arg:"ssl_option" doc:"A list of SSL: True, X509: True, or SUBJECT, ISSUER or CIPHER with a text."`
}

// Account returns whom the grant is to.
func (g Grant) Account() Account { return Account{g.User, g.Host} }

const (
	allPrivileges = "ALL PRIVILEGES"
	grantOption   = "GRANT OPTION"
	quotedName    = "`(?:[^`]|``)*`|\"(?:[^\"]|\"\")*\""
	objectPattern = `((?:FUNCTION |PROCEDURE )?)(\*|` + quotedName + `|[\w$%\\]+)\.(\*|` + quotedName + `|[\w$]+)`
)

var (
	privilegePattern = lazyregexp.New(`^\s*([A-Za-z][\w ]*?)\s*(?:\(([^()]*)\))?\s*(?:,|$)`)
	wholeObject      = lazyregexp.New(`^` + objectPattern + `$`)
	shownGrant       = lazyregexp.New(`(?s)^GRANT ((?:` + quotedName + "|[^`\"])+?) ON (" + objectPattern + `) TO `)
)

// privilege is one privilege, on the whole object or on one column.
type privilege struct{ name, column string }

func unquote(name string) string {
	if len(name) >= 2 && (name[0] == '`' || name[0] == '"') {
		return strings.ReplaceAll(name[1:len(name)-1], name[:1]+name[:1], name[:1])
	}
	return name
}

// parsePrivileges reads a list of privileges, and gives each the name that the server shows.
func (s *Session) parsePrivileges(text string) (privileges []privilege, _ error) {
	aliases := map[string]string{"ALL": allPrivileges}
	if s.isMariaDB() {
		aliases["REPLICATION CLIENT"] = "BINLOG MONITOR"
		aliases["REPLICATION REPLICA"] = "REPLICATION SLAVE"
		aliases["REPLICA MONITOR"] = "SLAVE MONITOR"
	}
	for rest := text; rest != "" || privileges == nil; {
		parts := privilegePattern().FindStringSubmatch(rest)
		if parts == nil {
			return nil, function.Invalid("Invalid grant : '%s'", text)
		}
		rest = rest[len(parts[0]):]
		name := strings.ToUpper(strings.Join(strings.Fields(parts[1]), " "))
		if slices.ContainsFunc(strings.Fields(name), func(word string) bool {
			return word == "ON" || word == "TO" || word == "FROM"
		}) {
			return nil, function.Invalid("Invalid grant : '%s'", text)
		} else if alias := aliases[name]; alias != "" {
			name = alias
		}
		for column := range strings.SplitSeq(parts[2], ",") {
			privileges = append(privileges, privilege{name, strings.ToLower(unquote(strings.TrimSpace(column)))})
		}
	}
	return privileges, nil
}

func privilegeList(privileges []privilege) string {
	var texts []string
	for _, p := range privileges {
		text := strings.Replace(p.name, "BINLOG MONITOR", "REPLICATION CLIENT", 1) // the name that every version knows
		if p.column != "" {
			text += " (" + Ident(p.column) + ")"
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, ", ")
}

// object returns what the grant is on, quoted.
func (g Grant) object() (string, error) {
	dot := strings.LastIndexByte(g.On, '.')
	if dot < 1 || !g.Escape && !wholeObject().MatchString(g.On) {
		return "", function.Invalid("database must have the form DATABASE.TABLE or DATABASE.*, not '%s'", g.On)
	} else if !g.Escape {
		return g.On, nil
	}
	database, table := g.On[:dot], g.On[dot+1:]
	if table == "*" {
		database = strings.ReplaceAll(database, "_", `\_`) // else it would match any character
	} else {
		table = Ident(table)
	}
	if database != "*" {
		database = Ident(database)
	}
	return database + "." + table, nil
}

// objectKey returns a form in which the spellings of an object are the same.
func objectKey(object string) [3]string {
	parts := wholeObject().FindStringSubmatch(object)
	return [3]string{parts[1], strings.ReplaceAll(unquote(parts[2]), `\`, ""), unquote(parts[3])}
}

// shownGrants returns the lines of SHOW GRANTS, without the hashes of passwords. An account that is missing has none.
func (s *Session) shownGrants(ctx context.Context, a Account) ([]string, error) {
	table, err := s.Query(ctx, "SHOW GRANTS FOR "+s.quoted(a))
	if Is(err, noSuchGrant) {
		return nil, nil
	}
	lines := table.firstColumn()
	for i, line := range lines {
		if before, _, found := strings.Cut(line, " IDENTIFIED "); found {
			lines[i] = before
			if strings.Contains(line, " WITH "+grantOption) {
				lines[i] += " WITH " + grantOption
			}
		}
	}
	return lines, err
}

// Coverage says how much of a grant is in force.
type Coverage struct {
	// Whole is true if every privilege is held, Partly if any is, and More if others are held on the object too.
	Whole, Partly, More bool

	object string
	wanted []privilege
	held   map[string][]privilege // by the server's spelling of the object
}

// staticPrivileges are those that MySQL 8 lists in place of ALL PRIVILEGES on *.*.
const staticPrivileges = `SELECT,INSERT,UPDATE,DELETE,CREATE,DROP,RELOAD,SHUTDOWN,PROCESS,FILE,REFERENCES,INDEX,ALTER,` +
	`SHOW DATABASES,SUPER,CREATE TEMPORARY TABLES,LOCK TABLES,EXECUTE,REPLICATION SLAVE,REPLICATION CLIENT,CREATE VIEW,` +
	`SHOW VIEW,CREATE ROUTINE,ALTER ROUTINE,CREATE USER,EVENT,TRIGGER,CREATE TABLESPACE,CREATE ROLE,DROP ROLE`

// Check looks how much of a grant is in force.
func (s *Session) Check(ctx context.Context, g Grant) (c Coverage, err error) {
	if c.object, err = g.object(); err != nil {
		return c, err
	} else if c.wanted, err = s.parsePrivileges(g.Privileges); err != nil {
		return c, err
	} else if g.WithOption {
		c.wanted = append(c.wanted, privilege{name: grantOption})
	}
	lines, err := s.shownGrants(ctx, g.Account())
	c.held = map[string][]privilege{}
	var held []privilege
	for _, line := range lines {
		if parts := shownGrant().FindStringSubmatch(line); parts != nil && objectKey(parts[2]) == objectKey(c.object) {
			privileges, _ := s.parsePrivileges(parts[1])
			privileges = slices.DeleteFunc(privileges, func(p privilege) bool { return p.name == "USAGE" })
			if strings.Contains(line[len(parts[0]):], " WITH "+grantOption) {
				privileges = append(privileges, privilege{name: grantOption})
			}
			c.held[parts[2]], held = append(c.held[parts[2]], privileges...), append(held, privileges...)
		}
	}
	static, _ := s.parsePrivileges(staticPrivileges)
	if !s.isMariaDB() && !slices.ContainsFunc(static, func(p privilege) bool { return !slices.Contains(held, p) }) {
		held = append(held, privilege{name: allPrivileges})
	}
	c.Whole = len(lines) > 0
	for _, p := range c.wanted {
		c.Whole = c.Whole && (p.name == "USAGE" || covers(held, p))
		c.Partly = c.Partly || p.name != "USAGE" && covers(held, p)
	}
	for _, p := range held {
		c.Partly = c.Partly || covers(c.wanted, p)
		c.More = c.More || !covers(c.wanted, p)
	}
	return c, err
}

// covers reports whether some privileges include another.
func covers(privileges []privilege, p privilege) bool {
	return slices.Contains(privileges, p) || slices.Contains(privileges, privilege{name: p.name}) ||
		p.name != grantOption && slices.Contains(privileges, privilege{name: allPrivileges})
}

// requirement returns the clause for ssl_option, or "".
func (s *Session) requirement(option any) (string, error) {
	items, _ := value.Items(option)
	var terms []string
	for _, item := range items {
		settings, _ := item.(*value.Dict)
		for key, v := range settings.All() {
			switch name := strings.ToUpper(strings.TrimSpace(value.Str(key))); name {
			case "SUBJECT", "ISSUER", "CIPHER":
				terms = append(terms, name+" "+s.Literal(value.Str(v)))
			case "SSL", "X509":
				if value.Truth(v) {
					terms = append(terms, name)
				}
			default:
				return "", function.Invalid("Invalid SSL option : '%s'", value.Str(key))
			}
		}
	}
	return strings.Join(terms, " AND "), nil
}

// Give grants the privileges, given what Check found.
func (s *Session) Give(ctx context.Context, g Grant, found Coverage) error {
	requirement, err := s.requirement(g.SSL)
	if err != nil {
		return err
	}
	// MariaDB would otherwise create the account, without a password.
	if lines, err := s.shownGrants(ctx, g.Account()); err != nil {
		return err
	} else if len(lines) == 0 {
		return function.Invalid("there is no account %s; add it first", g.Account())
	}
	if requirement != "" {
		if err := s.Exec(ctx, "ALTER USER "+s.quoted(g.Account())+" REQUIRE "+requirement); err != nil {
			return err
		}
	}
	privileges, option := found.wanted, ""
	if g.WithOption {
		privileges, option = privileges[:len(privileges)-1], " WITH "+grantOption
	}
	return s.Exec(ctx, "GRANT "+privilegeList(privileges)+" ON "+found.object+" TO "+s.quoted(g.Account())+option)
}

// Revoke revokes the grant's privileges or, with others true, the other ones on its object.
func (s *Session) Revoke(ctx context.Context, g Grant, found Coverage, others bool) error {
	for object, held := range found.held {
		unwanted := slices.DeleteFunc(slices.Clone(held), func(p privilege) bool {
			return covers(found.wanted, p) == others
		})
		if !others && !slices.Contains(unwanted, privilege{name: allPrivileges}) {
			for _, p := range found.wanted { // a part of ALL PRIVILEGES
				if p.name != grantOption && p.name != "USAGE" && slices.Contains(held, privilege{name: allPrivileges}) {
					unwanted = append(unwanted, p)
				}
			}
		}
		// One at a time, since ALL PRIVILEGES cannot stand in a list.
		for _, p := range unwanted {
			if err := s.Exec(ctx, "REVOKE "+privilegeList([]privilege{p})+" ON "+object+" FROM "+
				s.quoted(g.Account())); err != nil {
				return err
			}
		}
	}
	return nil
}
