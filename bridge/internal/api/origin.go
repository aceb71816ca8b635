package api

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// addressOf returns the address of the connection. No header is believed, since any client can send one.
func addressOf(r *http.Request) string {
	address, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil {
		return r.RemoteAddr
	}
	return address.Addr().Unmap().WithZone("").String()
}

// networks is a list of addresses and networks.
type networks []netip.Prefix

func parseNetworks(texts []string) (all networks, err error) {
	for _, text := range texts {
		if text == "*" {
			all = append(all, netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0"))
		} else if address, err := netip.ParseAddr(text); err == nil {
			all = append(all, netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen()))
		} else if prefix, err := netip.ParsePrefix(text); err == nil {
			all = append(all, prefix)
		} else {
			return nil, fmt.Errorf("has %q, which is no address, no network and not '*'", text)
		}
	}
	return all, nil
}

func (n networks) hold(from string) bool {
	address, err := netip.ParseAddr(from)
	return err == nil && slices.ContainsFunc(n, func(p netip.Prefix) bool { return p.Contains(address) })
}

// addressRules holds authorized_ips and api_acl.
type addressRules struct {
	all    networks
	byUser map[string]networks // nil without api_acl
}

func newAddressRules(cfg *config.Master) (rules addressRules, err error) {
	if rules.all, err = parseNetworks(cfg.REST.AuthorizedIPs); err != nil {
		return rules, cfg.Errorf("rest_cherrypy:authorized_ips", "%v", err)
	}
	acl := cfg.REST.APIACL
	if acl.Len() == 0 {
		return rules, nil
	}
	if acl.Len() > 1 || acl.Dict("users").Len() == 0 {
		return rules, cfg.Errorf("rest_cherrypy:api_acl",
			"takes only users, as in {users: {ann: [192.0.2.7], '*': [127.0.0.1]}}")
	}
	rules.byUser = map[string]networks{}
	for user, list := range acl.Dict("users").All() {
		var texts []string
		if err = function.Convert(list, &texts); err == nil {
			rules.byUser[value.Str(user)], err = parseNetworks(texts)
		}
		if err != nil {
			return rules, cfg.Errorf("rest_cherrypy:api_acl", "for %s %v", value.Repr(user), err)
		}
	}
	return rules, nil
}

func (a addressRules) admits(from string) bool { return len(a.all) == 0 || a.all.hold(from) }

// admitsUser also goes by the lower case of a name, since a directory takes it in any.
func (a addressRules) admitsUser(user, from string) bool {
	for _, name := range []string{user, strings.ToLower(user), "*"} {
		if allowed, named := a.byUser[name]; named {
			return allowed.hold(from)
		}
	}
	return a.byUser == nil
}

func isOrigin(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && !strings.Contains(u.Host, "*") && text == u.Scheme+"://"+u.Host
}

// mayUseCookie reports whether a request comes from one of the API's own pages, from
// one that cors_origin names, or from no page at all. A GET can start a job too, so none is exempt.
func (x *exchange) mayUseCookie() bool {
	header := x.r.Header
	if slices.Contains(x.rest.CORSOrigin, header.Get("Origin")) {
		return true
	}
	if site := header.Get("Sec-Fetch-Site"); site != "" {
		return site == "same-origin" || site == "none"
	}
	// Browsers send that header over TLS only.
	for _, name := range []string{"Origin", "Referer"} {
		if page := header.Get(name); page != "" {
			u, err := url.Parse(page)
			return err == nil && strings.EqualFold(u.Host, x.r.Host)
		}
	}
	// A page can have a browser leave out both, so only other clients are believed then.
	// PowerShell also says Mozilla, but names no language.
	return !strings.HasPrefix(header.Get("User-Agent"), "Mozilla/") || header["Accept-Language"] == nil
}

// answerCORS lets any page call the API with a token of its own, and only those of cors_origin with the cookie.
func (x *exchange) answerCORS() {
	header := x.w.Header()
	origin := x.r.Header.Get("Origin")
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Access-Control-Expose-Headers", tokenHeader+", "+noteHeader+", Retry-After")
	header.Set("Vary", "Origin, Accept")
	if slices.Contains(x.rest.CORSOrigin, origin) {
		header.Set("Access-Control-Allow-Origin", origin)
		header.Set("Access-Control-Allow-Credentials", "true")
	}
	if x.r.Method == http.MethodOptions {
		header.Set("Access-Control-Allow-Methods", "GET, POST")
		header.Set("Access-Control-Allow-Headers",
			"Content-Type, X-Auth-Token, X-Requested-With, Cache-Control, Last-Event-ID")
		header.Set("Access-Control-Max-Age", "1400")
	}
}
