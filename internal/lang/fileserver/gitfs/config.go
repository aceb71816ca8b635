package gitfs

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// role is the prefix of the options that apply: "gitfs" or "git_pillar".
type role string

const (
	forFiles  role = "gitfs"
	forPillar role = "git_pillar"
)

func (r role) settings() []string {
	both := "base fallback root mountpoint name all_saltenvs ssl_verify refspecs proxy ref_types depth disable_saltenv_mapping " +
		"user password insecure_auth pubkey privkey passphrase "
	if r == forPillar {
		return strings.Fields(both + "env")
	}
	return strings.Fields(both + "saltenv saltenv_whitelist saltenv_blacklist update_interval")
}

// location is where an environment lies in a repository, and where it appears.
type location struct{ ref, root, mountpoint string }

// settings are a remote's own options over the global ones of its role.
type settings struct {
	role        role
	own, global *value.Dict
}

func (s settings) get(name string) any {
	if v, ok := s.own.Lookup(name); ok {
		return v
	}
	return s.global.Get(string(s.role) + "_" + name)
}

func text(v any) string {
	if v == nil {
		return ""
	}
	return value.Str(v)
}

func (s settings) text(name string) string { return text(s.get(name)) }

func (s settings) list(name string, fallback ...string) []string {
	var out []string
	items, ok := value.Items(s.get(name))
	if !ok {
		out = strings.FieldsFunc(s.text(name), func(r rune) bool { return r == ',' || r == ' ' })
	}
	for _, item := range items {
		out = append(out, text(item))
	}
	if len(out) == 0 {
		return fallback
	}
	return out
}

// repack reads Salt's list of one-key dicts, or a plain dict.
func repack(v any) (*value.Dict, error) {
	if d, ok := v.(*value.Dict); ok || v == nil {
		return d, nil
	}
	items, ok := value.Items(v)
	if !ok || slices.ContainsFunc(items, func(item any) bool { return value.TypeName(item) != "dict" }) {
		return nil, errors.New("settings must be a list of the form '- name: value'")
	}
	d := &value.Dict{}
	for _, item := range items {
		d.Update(item.(*value.Dict))
	}
	return d, nil
}

func cleanDir(dir string) string { return strings.Trim(strings.TrimPrefix(dir, "salt://"), "/") }

// redact hides the user part of a web address in text, since it may be a token.
func redact(text string) string {
	scheme, rest, _ := strings.Cut(text, "://")
	if at := strings.LastIndexByte(rest, '@'); at >= 0 && strings.Contains(scheme, "http") {
		return scheme + "://<redacted>" + rest[at:]
	}
	return text
}

func parseRemotes(r role, entries any, opts Options) ([]*Remote, error) {
	items, ok := value.Items(entries)
	if !ok && entries != nil {
		items = []any{entries}
	}
	var remotes []*Remote
	for _, item := range items {
		var own any
		if d, ok := item.(*value.Dict); ok && d.Len() > 0 {
			if item, own = d.At(0); own == nil || d.Len() > 1 {
				return nil, fmt.Errorf("remote %s: remove the colon after it, or indent its settings as a list below it", redact(text(item)))
			}
		}
		remote, err := parseRemote(r, text(item), own, opts)
		if err != nil {
			return nil, fmt.Errorf("remote %s: %w", redact(text(item)), err)
		}
		// Remotes with one address and one login share a clone, and one fetch.
		if i := slices.IndexFunc(remotes, func(other *Remote) bool { return other.repo.dir == remote.repo.dir }); i >= 0 {
			remote.repo = remotes[i].repo
		}
		remotes = append(remotes, remote)
	}
	return remotes, nil
}

func parseRemote(r role, id string, config any, opts Options) (*Remote, error) {
	own, err := repack(config)
	if err != nil {
		return nil, err
	}
	for key := range own.All() {
		if !slices.Contains(r.settings(), text(key)) {
			return nil, fmt.Errorf("there is no setting %s; there are %s", value.Repr(key), strings.Join(r.settings(), ", "))
		}
	}
	s := settings{r, own, opts.Opts}
	remote := &Remote{
		ID: redact(id), Name: text(own.Get("name")), URL: id, Branch: cmp.Or(s.text("branch"), "master"),
		base: cmp.Or(s.text("base"), "master"), env: s.text("env"), fallback: s.text("fallback"),
		usual:     location{text(own.Get("all_saltenvs")), cleanDir(s.text("root")), cleanDir(s.text("mountpoint"))},
		refTypes:  s.list("ref_types", "branch", "tag", "sha"),
		whitelist: s.list("saltenv_whitelist", s.list("env_whitelist")...), blacklist: s.list("saltenv_blacklist", s.list("env_blacklist")...),
		onlyMapped: value.Truth(s.get("disable_saltenv_mapping")), interval: time.Minute,
	}
	if branch, address, ok := strings.Cut(id, " "); ok && r == forPillar {
		remote.Branch, remote.URL = branch, strings.TrimSpace(address)
	}
	for i, kind := range remote.refTypes {
		if remote.refTypes[i] = strings.ToLower(kind); !slices.Contains([]string{"branch", "tag", "sha"}, remote.refTypes[i]) {
			return nil, fmt.Errorf("ref_types: %s is not branch, tag or sha", kind)
		}
	}
	if given := s.text("update_interval"); given != "" {
		if remote.interval, err = time.ParseDuration(given + "s"); err != nil || remote.interval <= 0 {
			return nil, fmt.Errorf("update_interval: %s is not a positive number of seconds", given)
		}
	}
	if remote.mapped, err = parseSaltenvs(opts.Opts.Get(string(r)+"_saltenv"), own.Get("saltenv")); err != nil {
		return nil, fmt.Errorf("saltenv: %w", err)
	}
	access, err := parseAccess(remote.URL, s)
	if err != nil {
		return nil, err
	}
	remote.repo = newRepo(r, access, opts)
	return remote, nil
}

// parseSaltenvs merges the per-environment settings, the later over the earlier.
func parseSaltenvs(layers ...any) (map[string]*value.Dict, error) {
	mapped := map[string]*value.Dict{}
	for _, layer := range layers {
		envs, err := repack(layer)
		if err != nil {
			return nil, err
		}
		for name, config := range envs.All() {
			own, err := repack(config)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", text(name), err)
			}
			for key := range own.All() {
				if key != "ref" && key != "root" && key != "mountpoint" {
					return nil, fmt.Errorf("%s: there is no setting %s; there are ref, root and mountpoint", text(name), value.Repr(key))
				}
			}
			mapped[text(name)] = value.Merge(mapped[text(name)], own, value.Recurse, false)
		}
	}
	return mapped, nil
}

// access is all that a fetch depends on.
type access struct {
	url                 string // with no login in it
	site                string // of a web address: its scheme and host
	user, password      string
	privkey, passphrase string
	proxy               string
	skipVerify          bool
	refspecs            []string
}

func parseAccess(address string, s settings) (access, error) {
	a := access{
		url: address, proxy: s.text("proxy"), skipVerify: s.get("ssl_verify") == false,
		refspecs: s.list("refspecs", "+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"),
	}
	scheme, _, _ := strings.Cut(strings.ToLower(address), "://")
	switch {
	case address == "":
		return a, errors.New("the address is empty")
	case scheme == "http" || scheme == "https":
		u, err := url.Parse(address)
		if err != nil {
			return a, errors.New("the address is malformed; special characters in a password need %-escapes")
		}
		a.user, a.password = s.text("user"), s.text("password")
		if u.User != nil {
			inline, _ := u.User.Password()
			a.user, a.password, u.User = u.User.Username(), cmp.Or(inline, a.password), nil
		} else if (a.user == "") != (a.password == "") {
			return a, errors.New("user and password must be given together")
		}
		if scheme == "http" && s.text("password") != "" && !value.Truth(s.get("insecure_auth")) {
			return a, errors.New("a password would travel in the clear; use https, or set insecure_auth: True")
		}
		a.url, a.site = u.String(), u.Scheme+"://"+u.Host
	case s.text("privkey") != "" && !strings.HasPrefix(address, "/") && scheme != "file" && scheme != "git":
		a.privkey, a.passphrase = s.text("privkey"), s.text("passphrase")
		if _, err := os.Stat(a.privkey); err != nil {
			return a, fmt.Errorf("privkey: %w", err)
		}
	}
	return a, nil
}
