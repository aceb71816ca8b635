package login

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Home expands a leading ~/.
func Home(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return path
}

// honoured are the OpenSSH options that have their effect, and idle those that have nothing to change here.
const (
	honoured = " hostname user port identityfile certificatefile identitiesonly identityagent forwardagent" +
		" proxyjump proxycommand stricthostkeychecking userknownhostsfile globalknownhostsfile hostkeyalias" +
		" hashknownhosts ciphers kexalgorithms macs hostkeyalgorithms connecttimeout serveraliveinterval" +
		" serveralivecountmax pubkeyauthentication passwordauthentication kbdinteractiveauthentication" +
		" preferredauthentications "
	idle = " controlmaster controlpath controlpersist compression loglevel batchmode checkhostip tcpkeepalive" +
		" updatehostkeys gssapiauthentication pubkeyacceptedkeytypes pubkeyacceptedalgorithms addkeystoagent" +
		" forwardx11 "
)

// settings are OpenSSH's options for one host. The first source that has an option decides it.
type settings struct {
	alias          string
	given, inFiles map[string][]string
}

func (d *Dialer) settingsOf(t Target) (settings, error) {
	s := settings{alias: t.Address, given: map[string][]string{}}
	for _, option := range t.Options {
		option = strings.TrimSpace(option)
		cut := strings.IndexAny(option, "= \t")
		if cut < 0 {
			return s, fmt.Errorf("the SSH option %q has no value: write Name=value", option)
		}
		name := strings.ToLower(option[:cut])
		if !strings.Contains(honoured+idle, " "+name+" ") {
			return s, fmt.Errorf("the SSH option %s is not supported: remove it from ssh_options", option[:cut])
		}
		text := strings.TrimLeft(option[cut:], "= \t")
		// Salt's rosters quote a value for the shell.
		if n := len(text); n > 1 && (text[0] == '"' || text[0] == '\'') && strings.IndexByte(text[1:], text[0]) == n-2 {
			text = text[1 : n-1]
		}
		s.given[name] = append(s.given[name], text)
	}
	files, err := d.configs()
	s.inFiles = optionsOf(files, t.Address, s.get("HostName"), cmp.Or(s.get("User"), t.User))
	return s, err
}

func (d *Dialer) readConfigs() (files []ConfigFile, _ error) {
	own, err := ReadConfig(Home(d.options.ConfigFile))
	if err == nil {
		files = append(files, own)
	} else if !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if system, err := readConfig("/etc/ssh/ssh_config", "/etc/ssh", 0); err == nil {
		files = append(files, system)
	} else if !errors.Is(err, os.ErrNotExist) {
		d.options.Log.Warn("the system's SSH options are left out: " + err.Error())
	}
	return files, nil
}

func (s settings) all(name string) []string {
	return slices.Concat(s.given[strings.ToLower(name)], s.inFiles[strings.ToLower(name)])
}

func (s settings) get(name string) string { return cmp.Or(s.all(name)...) }

func (s settings) is(name, want string) bool { return strings.EqualFold(s.get(name), want) }

func (s settings) number(name string) int {
	n, _ := strconv.Atoi(s.get(name))
	return n
}

// algorithms reads a list that replaces the usual one, or with +, - or ^ changes it.
func (s settings) algorithms(name string, usual []string) []string {
	text := s.get(name)
	if text == "" {
		return usual
	}
	named := strings.Split(strings.TrimLeft(text, "+-^"), ",")
	switch text[0] {
	case '+':
		return slices.Concat(usual, named)
	case '^':
		return slices.Concat(named, usual)
	case '-':
		return slices.DeleteFunc(slices.Clone(usual), func(algorithm string) bool {
			return slices.ContainsFunc(named, func(pattern string) bool {
				ok, _ := filepath.Match(pattern, algorithm)
				return ok
			})
		})
	}
	return named
}
