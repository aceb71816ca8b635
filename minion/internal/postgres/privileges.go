package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// objectKind says how to find the objects of one type, and what may be granted on them.
type objectKind struct {
	privileges string
	// code is the type's letter for acldefault.
	code string
	// query returns quoted name, list and owner of the objects named $1 in the schema $2, or of all there if $3 is
	// true.
	query string
}

const relations = `SELECT c.oid::regclass::text, relacl, relowner FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
	WHERE nspname = $2 AND ($3 OR relname = $1) AND relkind IN `

var objectKinds = map[string]objectKind{
	"table": {
		"INSERT SELECT UPDATE DELETE TRUNCATE REFERENCES TRIGGER MAINTAIN", "r", relations + "('r','v','m','f','p')",
	},
	"sequence": {"SELECT UPDATE USAGE", "s", relations + "('S')"},
	"schema": {
		"USAGE CREATE", "n", "SELECT quote_ident(nspname), nspacl, nspowner FROM pg_namespace WHERE nspname = $1",
	},
	"database": {
		"CREATE TEMPORARY CONNECT", "d",
		"SELECT quote_ident(datname), datacl, datdba FROM pg_database WHERE datname = $1",
	},
	"language": {"USAGE", "l", "SELECT quote_ident(lanname), lanacl, lanowner FROM pg_language WHERE lanname = $1"},
	"tablespace": {
		"CREATE", "t", "SELECT quote_ident(spcname), spcacl, spcowner FROM pg_tablespace WHERE spcname = $1",
	},
	"function": {"EXECUTE", "f", `SELECT p.oid::regprocedure::text, proacl, proowner FROM pg_proc p
		JOIN pg_namespace n ON n.oid = pronamespace WHERE nspname = $2 AND prokind <> 'p' AND ($3 OR proname = $1
		OR replace($1, ', ', ',') IN (p.oid::regprocedure::text,
			proname || '(' || replace(oidvectortypes(proargtypes), ', ', ',') || ')'))`},
	"group": {},
}

// Grant is some privileges of a role on an object, or its membership of a group.
type Grant struct {
	Role       string   `arg:"name,required" doc:"The role, or public."`
	Object     string   `arg:"object_name,required" doc:"For tables, sequences and functions, ALL means all in the schema."`
	Type       string   `arg:"object_type,required" doc:"table, sequence, schema, tablespace, language, database, function or group."`
	Privileges []string `arg:"privileges,comma"`
	WithOption bool     `arg:"grant_option"`
	Schema     string   `arg:"prepend" default:"public" doc:"The object's schema."`
}

// holding is what roles hold on one object.
type holding struct {
	object   string                     // quoted
	possible []string                   // what ALL means on this server
	byRole   map[string]map[string]bool // for each privilege, whether the role may pass it on
	owner    string
}

const membership = "MEMBER"

func (g Grant) kind() string { return strings.ToLower(g.Type) }

func (g Grant) coversSchema() bool {
	return strings.EqualFold(g.Object, "ALL") && strings.Contains(objectKinds[g.kind()].query, "$3")
}

// wanted returns the privileges in the server's spelling, after checking them.
func (g Grant) wanted() (privileges []string, _ error) {
	kind, known := objectKinds[g.kind()]
	switch {
	case !known:
		return nil, function.Invalid("Invalid object_type: %s provided", g.Type)
	case g.kind() == "group" && len(g.Privileges) > 0:
		return nil, function.Invalid("The privileges option should not be set for object_type group")
	case g.kind() == "group":
		return []string{membership}, nil
	}
	for privilege := range strings.SplitSeq(strings.ToUpper(strings.Join(g.Privileges, ",")), ",") {
		privilege = strings.TrimSuffix(strings.TrimSpace(privilege), " PRIVILEGES")
		if privilege == "TEMP" {
			privilege = "TEMPORARY"
		}
		if !slices.Contains(strings.Fields(kind.privileges+" ALL"), privilege) {
			return nil, function.Invalid("Invalid privilege(s): %s provided for object %s",
				strings.Join(g.Privileges, ","), g.kind())
		}
		privileges = append(privileges, privilege)
	}
	return privileges, nil
}

// holdings returns what is held on each object that the grant names.
// With everyone false, it reads only the grant's role.
func (s *Session) holdings(ctx context.Context, g Grant, everyone bool) (all []*holding, _ error) {
	kind := objectKinds[g.kind()]
	query := fmt.Sprintf(`SELECT o.name, pg_get_userbyid(o.owner) AS owner, held.*,
			(SELECT string_agg(privilege_type, ' ') FROM aclexplode(acldefault('%[1]s', o.owner))
				WHERE grantee = o.owner) AS possible
		FROM (SELECT $1::text, $2::text, $3::bool) AS typed, (%[2]s) AS o(name, list, owner) LEFT JOIN LATERAL (
			SELECT * FROM (SELECT CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END AS role,
				privilege_type, is_grantable
			FROM aclexplode(coalesce(o.list, acldefault('%[1]s', o.owner)))) AS entries WHERE $4 OR role = $5::name
		) AS held ON true ORDER BY o.name`, kind.code, kind.query)
	if g.kind() == "group" {
		query = `SELECT quote_ident(rolname) AS name, pg_get_userbyid(member) AS role, 'MEMBER' AS privilege_type,
			admin_option AS is_grantable FROM (SELECT $2::text, $3::bool, $4::bool, $5::text) AS typed,
			pg_roles r LEFT JOIN pg_auth_members ON roleid = r.oid WHERE rolname = $1::name`
	}
	rows, err := s.Query(ctx, query, g.Object, g.Schema, fmt.Sprint(g.coversSchema()), fmt.Sprint(everyone), g.role())
	for _, row := range rows {
		if len(all) == 0 || all[len(all)-1].object != row.Text("name") {
			all = append(all, &holding{
				row.Text("name"), strings.Fields(row.Text("possible")), map[string]map[string]bool{}, row.Text("owner"),
			})
		}
		byRole, role, privilege := all[len(all)-1].byRole, row.Text("role"), row.Text("privilege_type")
		if role != "" && byRole[role] == nil {
			byRole[role] = map[string]bool{}
		}
		if role != "" {
			byRole[role][privilege] = byRole[role][privilege] || row.Text("is_grantable") == "t"
		}
	}
	return all, err
}

func (g Grant) role() string {
	if strings.EqualFold(g.Role, "public") {
		return "public"
	}
	return g.Role
}

// Coverage says how much of a grant is in force.
type Coverage struct {
	// Whole is true if every privilege is held on every object, and Partly if any is held.
	Whole, Partly bool
	objects       []string
}

// Check looks how much of a grant is in force.
func (s *Session) Check(ctx context.Context, g Grant) (c Coverage, _ error) {
	wanted, err := g.wanted()
	if err != nil {
		return c, err
	}
	holdings, err := s.holdings(ctx, g, false)
	c.Whole = len(holdings) > 0 || g.coversSchema()
	for _, h := range holdings {
		c.objects = append(c.objects, h.object)
		privileges := wanted
		if slices.Contains(wanted, "ALL") {
			privileges = h.possible
		}
		for _, privilege := range privileges {
			grantable, held := h.byRole[g.role()][privilege]
			c.Partly = c.Partly || held
			c.Whole = c.Whole && held && (grantable || !g.WithOption || h.owner == g.Role)
		}
	}
	return c, err
}

// Apply grants or revokes, given what Check found.
// It checks again, since the server only warns of a grant without effect.
func (s *Session) Apply(ctx context.Context, g Grant, found Coverage, grant bool) error {
	if len(found.objects) == 0 {
		return fmt.Errorf("there is no %s %s", g.kind(), g.Object)
	}
	what, option := strings.Join(found.objects, ", "), " WITH ADMIN OPTION"
	if g.kind() != "group" {
		privileges, _ := g.wanted()
		if slices.Contains(privileges, "ALL") {
			privileges = []string{"ALL"}
		}
		what, option = strings.Join(privileges, ", ")+" ON "+g.kind()+" "+what, " WITH GRANT OPTION"
	}
	statement := "REVOKE " + what + " FROM " + Ident(g.role())
	if grant {
		statement = "GRANT " + what + " TO " + Ident(g.role())
	}
	if grant && g.WithOption {
		statement += option
	}
	if err := s.Exec(ctx, statement); err != nil {
		return err
	}
	after, err := s.Check(ctx, g)
	if err == nil && (grant && !after.Whole || !grant && after.Partly) {
		return fmt.Errorf(
			"the server did not carry it all out; connect as the owner of %s, or as the role that granted it", g.Object)
	}
	return err
}

// listPrivileges returns, for each role, its privileges and whether it may pass them on.
func (s *Session) listPrivileges(ctx context.Context, g Grant) (*value.Dict, error) {
	if _, known := objectKinds[g.kind()]; !known {
		return nil, function.Invalid("Invalid object_type: %s provided", g.Type)
	}
	holdings, err := s.holdings(ctx, g, true)
	listed := value.NewDict()
	for _, h := range holdings {
		for _, role := range slices.Sorted(maps.Keys(h.byRole)) {
			listed.Set(role, value.Of(h.byRole[role]))
			if g.kind() == "group" {
				listed.Set(role, h.byRole[role][membership])
			}
		}
	}
	return listed, err
}
