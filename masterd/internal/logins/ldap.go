package logins

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-ldap/ldap/v3"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/jinja"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// ldapTimeout bounds each step with one server, so that a dead one leaves time for the next.
const ldapTimeout = 8 * time.Second

// ldapPage is below what servers give at once: 500 entries in OpenLDAP, 1,000 in Active Directory.
const ldapPage = 250

// directory checks passwords against LDAP servers, with one connection for each login.
type directory struct {
	config.LDAP
	servers []*url.URL
	roots   *x509.CertPool // nil for the system's
}

func (s *Service) newLDAP(*value.Dict) (checker, error) {
	d := &directory{LDAP: s.cfg.LDAP}
	wrong := func(option, format string, args ...any) (checker, error) {
		return nil, s.cfg.Errorf("auth.ldap."+option, format, args...)
	}
	switch {
	case d.Anonymous && d.ByGroupOnly:
		return wrong("auth_by_group_membership_only",
			"and auth.ldap.anonymous together would check no password: remove one")
	case d.TLS && d.StartTLS:
		return wrong("starttls", "cannot go with auth.ldap.tls: keep one")
	case d.BindDN == "":
		return wrong("binddn",
			"must name the account that searches, or be a template such as uid={{ username }},dc=example,dc=com")
	case d.Scope < 0 || d.Scope > 2:
		return wrong("scope", "must be 0, 1 or 2")
	case d.FreeIPA && !d.ActiveDirectory && (d.GroupBaseDN == "" || d.GroupFilter == ""):
		return wrong("freeipa", "needs auth.ldap.group_basedn and auth.ldap.group_filter")
	}
	option, template := "binddn", d.BindDN
	if d.BindPW != "" {
		option, template = "filter", d.Filter
	}
	one, err := fill(context.Background(), template, "one")
	if err != nil {
		return wrong(option, "cannot be read: %v", err)
	}
	if other, _ := fill(context.Background(), template, "other"); one == other {
		return wrong(option, "must hold {{ username }}, or one entry's password would admit every name")
	}
	if _, err := ldap.CompileFilter(strictFilter(one)); err != nil && option == "filter" {
		return wrong(option, "is no LDAP filter: %v", err)
	}
	uris := strings.Fields(strings.ReplaceAll(d.URI, ",", " "))
	if len(uris) == 0 {
		scheme := "ldap://"
		if d.TLS {
			scheme = "ldaps://"
		}
		uris = []string{scheme + net.JoinHostPort(d.Server, d.Port)}
	}
	for _, uri := range uris {
		server, err := parseServer(uri)
		if err != nil || !slices.Contains([]string{"ldap", "ldaps", "ldapi"}, server.Scheme) {
			return wrong("uri", "has %q: write ldap://HOST, ldaps://HOST or ldapi:///PATH", uri)
		}
		d.servers = append(d.servers, server)
	}
	if d.CAFile != "" {
		text, err := os.ReadFile(d.CAFile)
		d.roots = x509.NewCertPool()
		if !d.roots.AppendCertsFromPEM(text) {
			return wrong("ca_file", "gives no certificate: %v", errors.Join(err, errors.New("it must be in PEM")))
		}
	}
	return d.check, nil
}

// parseServer also reads OpenLDAP's form for a socket, whose escaped path stands in the place of the host.
func parseServer(uri string) (*url.URL, error) {
	if rest, ok := strings.CutPrefix(uri, "ldapi://"); ok {
		if escaped, _, _ := strings.Cut(rest, "/"); escaped != "" {
			path, err := url.PathUnescape(escaped)
			return &url.URL{Scheme: "ldapi", Path: path}, err
		}
	}
	return url.Parse(uri)
}

func fill(ctx context.Context, template, username string) (string, error) {
	return (&jinja.Env{Globals: map[string]any{"username": username}}).Render(ctx, "auth.ldap", template)
}

func (d *directory) connect(ctx context.Context, server *url.URL) (*ldap.Conn, error) {
	secure := &tls.Config{ServerName: server.Hostname(), RootCAs: d.roots, InsecureSkipVerify: d.NoVerify}
	conn, err := ldap.DialURL(server.String(), ldap.DialWithDialer(&net.Dialer{Timeout: ldapTimeout}),
		ldap.DialWithTLSConfig(secure))
	if err != nil {
		return nil, err
	}
	conn.SetTimeout(ldapTimeout)
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // the caller ends ctx after each login
	if d.StartTLS && server.Scheme == "ldap" {
		defer time.AfterFunc(ldapTimeout, func() { _ = conn.Close() }).Stop() // SetTimeout does not cover the handshake
		err = conn.StartTLS(secure)
	}
	return conn, err
}

// check goes on to the next server unless one has judged the password, since a server may take connections and still be
// out of order.
func (d *directory) check(ctx context.Context, a attempt) (_ identity, failures error) {
	for _, server := range d.servers {
		who, err := d.checkOn(ctx, server, a)
		if err == nil || errors.Is(err, errWrong) {
			return who, err
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", server.Redacted(), err))
	}
	return identity{}, failures
}

func (d *directory) checkOn(ctx context.Context, server *url.URL, a attempt) (who identity, err error) {
	conn, err := d.connect(ctx, server)
	if err != nil {
		return who, err
	}
	dn, err := fill(ctx, d.BindDN, ldap.EscapeDN(a.user))
	if err != nil {
		return who, err
	}
	asSearcher := func() error {
		if err := conn.Bind(dn, d.BindPW); err != nil {
			return fmt.Errorf("the directory refuses auth.ldap.binddn and auth.ldap.bindpw: %w", err)
		}
		return nil
	}
	userDN := dn
	if d.BindPW != "" {
		if err = asSearcher(); err == nil {
			userDN, err = d.find(ctx, conn, a.user)
		}
		if err != nil {
			return who, err
		}
	}
	err = conn.Bind(userDN, a.password)
	if ldap.IsErrorAnyOf(err, ldap.LDAPResultInvalidCredentials, ldap.LDAPResultInvalidDNSyntax,
		ldap.LDAPResultNoSuchObject,
		ldap.LDAPResultInappropriateAuthentication, ldap.LDAPResultUnwillingToPerform,
		ldap.LDAPResultConstraintViolation) {
		return who, errWrong
	}
	if err == nil && d.BindPW != "" {
		err = asSearcher()
	}
	if err == nil {
		who.groups, err = d.groups(ctx, conn, a.user)
	}
	return who, err
}

// filterSpace is white space between the parts of a filter. A parenthesis within a value is always escaped.
var filterSpace = lazyregexp.New(`(?:(\()\s*([&|!]?)|(\)))\s*`)

// strictFilter takes what OpenLDAP's library does, which Salt uses: such white space, and no outer parentheses.
func strictFilter(filter string) string {
	filter = strings.TrimLeft(filter, " \t\n")
	if !strings.HasPrefix(filter, "(") {
		filter = "(" + filter + ")"
	}
	return filterSpace().ReplaceAllString(filter, "$1$2$3")
}

// search takes a base that is not there for one with no entries. Referrals are not followed, as in Salt.
// It asks for pages only if it must, since a server may forbid them, or refuse their size.
func search(conn *ldap.Conn, base string, scope int, filter string, attributes ...string) ([]*ldap.Entry, error) {
	request := &ldap.SearchRequest{BaseDN: base, Scope: scope, Filter: strictFilter(filter), Attributes: attributes}
	result, err := conn.Search(request)
	if ldap.IsErrorWithCode(err, ldap.LDAPResultSizeLimitExceeded) {
		result, err = conn.SearchWithPaging(request, ldapPage)
	}
	switch {
	case ldap.IsErrorWithCode(err, ldap.LDAPResultNoSuchObject):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("searching %s: %w", base, err)
	}
	return result.Entries, nil
}

func (d *directory) find(ctx context.Context, conn *ldap.Conn, user string) (string, error) {
	filter, err := fill(ctx, d.Filter, ldap.EscapeFilter(user))
	if err != nil {
		return "", err
	}
	switch entries, err := search(conn, d.BaseDN, d.Scope, filter, "1.1"); {
	case err != nil:
		return "", err
	case len(entries) == 0:
		base, err := search(conn, d.BaseDN, ldap.ScopeBaseObject, "objectClass=*", "1.1")
		if d.BaseDN != "" && len(base) == 0 {
			return "", errors.Join(fmt.Errorf("auth.ldap.binddn cannot see an entry %s: correct auth.ldap.basedn",
				d.BaseDN), err)
		}
		return "", errWrong
	case len(entries) > 1:
		return "", fmt.Errorf("auth.ldap.filter finds %d entries for %s", len(entries), user)
	default:
		return entries[0].DN, nil
	}
}

// leaf returns the value of a name's first part, or the text itself if it is no distinguished name.
func leaf(dn string) string {
	if parsed, err := ldap.ParseDN(dn); err == nil && len(parsed.RDNs) > 0 {
		return parsed.RDNs[0].Attributes[0].Value
	}
	return dn
}

// groups follows the three searches of salt/auth/ldap.py.
func (d *directory) groups(ctx context.Context, conn *ldap.Conn, user string) (groups []string, err error) {
	both := func(attribute, text, class string) string {
		return fmt.Sprintf("(&(%s=%s)(objectClass=%s))", attribute, ldap.EscapeFilter(text), class)
	}
	isUser := func(dn string) bool { return leaf(dn) == user }
	var entries []*ldap.Entry
	switch {
	case d.ActiveDirectory:
		entries, err = search(conn, d.BaseDN, ldap.ScopeWholeSubtree, both(d.AccountAttribute, user, d.PersonType),
			"1.1")
		if len(entries) == 0 {
			return nil, err
		}
		entries, err = search(conn, d.BaseDN, ldap.ScopeWholeSubtree, both("member", entries[0].DN, d.GroupClass), "cn")
		for _, e := range entries {
			groups = append(groups, e.GetEqualFoldAttributeValue("cn"))
		}
	case d.FreeIPA:
		var filter string
		if filter, err = fill(ctx, d.GroupFilter, ldap.EscapeFilter(user)); err == nil {
			entries, err = search(conn, d.GroupBaseDN, ldap.ScopeWholeSubtree, filter, d.AccountAttribute,
				d.GroupAttribute)
		}
		for _, e := range entries {
			if slices.ContainsFunc(slices.Concat(e.GetEqualFoldAttributeValues(d.AccountAttribute),
				e.GetEqualFoldAttributeValues(d.GroupAttribute)), isUser) {
				groups = append(groups, leaf(e.DN))
			}
		}
	default:
		base := d.BaseDN
		if d.GroupOU != "" {
			base = "ou=" + d.GroupOU + "," + base
		}
		entries, err = search(conn, base, ldap.ScopeWholeSubtree, both(d.AccountAttribute, user, d.GroupClass),
			d.AccountAttribute, d.GroupAttribute, "cn")
		for _, e := range entries {
			if slices.Contains(e.GetEqualFoldAttributeValues(d.AccountAttribute), user) {
				groups = append(groups, e.GetEqualFoldAttributeValue("cn"))
			}
			if isUser(e.DN) {
				for _, group := range e.GetEqualFoldAttributeValues(d.GroupAttribute) {
					groups = append(groups, leaf(group))
				}
			}
		}
	}
	return groups, err
}
