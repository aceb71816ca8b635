package login

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/sys/textfile"
)

// maxIncludes bounds the depth of Include, as in OpenSSH.
const maxIncludes = 16

// ConfigFile is a configuration file of OpenSSH's client. The libraries for it read some Host and Match lines
// otherwise than ssh does, and say nothing, so that a login could pass its jump host by.
type ConfigFile []directive

type directive struct {
	keyword  string // in lower case
	words    []string
	criteria []criterion  // of Match
	included []ConfigFile // of Include
}

type criterion struct {
	name     string
	negated  bool
	patterns string
}

// lineError is a line of a configuration file that cannot be honoured.
type lineError struct {
	path  string
	line  int
	cause error
}

func (e *lineError) Error() string {
	return fmt.Sprintf("cannot use %s:%d: %v", e.path, e.line, e.cause)
}

// ReadConfig reads a user's file, and those that it includes.
func ReadConfig(path string) (ConfigFile, error) {
	file, err := readConfig(path, Home("~/.ssh"), 0)
	if errors.As(err, new(*lineError)) {
		return nil, fmt.Errorf("%w; set ssh_config_file to a file without that line", err)
	}
	return file, err
}

func readConfig(path, includeDir string, depth int) (file ConfigFile, _ error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		d, err := parseDirective(line)
		if d.keyword == "include" && depth == maxIncludes {
			err = fmt.Errorf("it is included through %d files", maxIncludes)
		}
		if err != nil {
			return nil, &lineError{path, i + 1, err}
		}
		if d.keyword == "include" {
			if d.included, err = readIncluded(d.words, includeDir, depth+1); err != nil {
				return nil, err
			}
		}
		file = append(file, d)
	}
	return file, nil
}

func readIncluded(patterns []string, dir string, depth int) (files []ConfigFile, _ error) {
	for _, pattern := range patterns {
		pattern = Home(pattern)
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(dir, pattern)
		}
		paths, _ := filepath.Glob(pattern) // a malformed pattern matches nothing
		for _, path := range paths {
			info, err := os.Stat(path)
			hidden := filepath.Base(path)[0] == '.' && filepath.Base(pattern)[0] != '.'
			if hidden || errors.Is(err, os.ErrNotExist) || err == nil && info.IsDir() {
				continue
			}
			file, err := readConfig(path, dir, depth)
			if err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	return files, nil
}

func parseDirective(line string) (d directive, err error) {
	cut := strings.IndexAny(line, "= \t")
	if cut < 0 {
		return d, fmt.Errorf("%.40s has no value", line)
	}
	rest := strings.TrimLeft(line[cut:], "= \t")
	d.keyword = strings.ToLower(line[:cut])
	if d.keyword == "proxycommand" { // the shell splits it
		d.words = []string{rest}
	} else if d.words, err = splitWords(rest); err == nil && d.keyword == "match" {
		d.criteria, err = parseCriteria(d.words)
	}
	return d, err
}

// splitWords differs from a shell in that a backslash stays unless it escapes something, as in DOMAIN\user.
func splitWords(text string) (words []string, _ error) {
	for text != "" && text[0] != '#' {
		var word []byte
		var quote byte
		for ; text != "" && (quote != 0 || text[0] != ' ' && text[0] != '\t'); text = text[1:] {
			switch c := text[0]; {
			case c == '\\' && len(text) > 1 && (strings.Contains(`'"\`, text[1:2]) || quote == 0 && text[1] == ' '):
				word = append(word, text[1])
				text = text[1:]
			case quote == 0 && (c == '"' || c == '\''):
				quote = c
			case quote != 0 && c == quote:
				quote = 0
			default:
				word = append(word, c)
			}
		}
		if quote != 0 {
			return nil, errors.New("a quote is not closed")
		}
		words = append(words, string(word))
		text = strings.TrimLeft(text, " \t")
	}
	return words, nil
}

func parseCriteria(words []string) (criteria []criterion, _ error) {
	if len(words) == 0 {
		return nil, errors.New("a Match has no condition")
	}
	for ; len(words) > 0; words = words[1:] {
		var c criterion
		c.name, c.negated = strings.CutPrefix(strings.ToLower(words[0]), "!")
		switch {
		case slices.Contains([]string{"all", "canonical", "final"}, c.name):
		case !slices.Contains([]string{"host", "originalhost", "user", "localuser"}, c.name):
			return nil, fmt.Errorf("there is no Match %.40s here", c.name)
		case len(words) == 1:
			return nil, fmt.Errorf("a Match %s has no pattern", c.name)
		default:
			c.patterns, words = words[1], words[1:]
		}
		criteria = append(criteria, c)
	}
	return criteria, nil
}

// Aliases returns the names that the file's own Host lines give without a wildcard.
func (f ConfigFile) Aliases() (aliases []string) {
	for _, d := range f {
		for _, word := range d.words {
			if d.keyword == "host" && !strings.ContainsAny(word, "*?!") && matches(d.words, word) {
				aliases = append(aliases, word)
			}
		}
	}
	return aliases
}

// Get returns the value of an option for a host, or "".
func (f ConfigFile) Get(alias, option string) string {
	return cmp.Or(optionsOf([]ConfigFile{f}, alias, "", "")[strings.ToLower(option)]...)
}

// matches reports whether some pattern matches, and no negated one.
func matches(patterns []string, name string) (matched bool) {
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if fnmatch.Match(strings.ReplaceAll(pattern, "[", "[[]"), name) {
			matched = !negated
			if negated {
				break
			}
		}
	}
	return matched
}

var localUser = sync.OnceValue(func() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return ""
})

// lookup gathers the options of one host.
type lookup struct {
	alias, hostName, user string // the last two if they are given beforehand
	final, wantsFinal     bool
	found                 map[string][]string
}

// optionsOf returns each option's values in order, by its name in lower case.
func optionsOf(files []ConfigFile, alias, hostName, user string) map[string][]string {
	l := &lookup{alias: alias, hostName: hostName, user: user, found: map[string][]string{}}
	l.read(files)
	if l.wantsFinal { // the files are read again, for the host's real name
		l.hostName = l.host()
		l.final = true
		l.found["hostname"] = []string{l.hostName}
		l.read(files)
	}
	return l.found
}

func (l *lookup) host() string {
	return strings.ReplaceAll(cmp.Or(l.hostName, cmp.Or(l.found["hostname"]...), "%h"), "%h", l.alias)
}

func (l *lookup) read(files []ConfigFile) {
	for _, file := range files {
		active := true
		for _, d := range file {
			switch text := strings.Join(d.words, " "); {
			case d.keyword == "host" && l.final:
				active = matches(d.words, strings.ToLower(l.hostName))
			case d.keyword == "host":
				active = matches(d.words, l.alias)
			case d.keyword == "match":
				active = true
				for _, c := range d.criteria {
					active = l.meets(c) != c.negated && active
				}
			case !active:
			case d.keyword == "include":
				l.read(d.included)
			case d.keyword == "proxyjump" && l.found["proxycommand"] != nil,
				d.keyword == "proxycommand" && l.found["proxyjump"] != nil: // the first decides
			case !slices.Contains(l.found[d.keyword], text):
				l.found[d.keyword] = append(l.found[d.keyword], text)
			}
		}
	}
}

func (l *lookup) meets(c criterion) bool {
	hosts := strings.Split(strings.ToLower(c.patterns), ",")
	users := strings.Split(c.patterns, ",")
	switch c.name {
	case "host":
		return matches(hosts, strings.ToLower(l.host()))
	case "originalhost":
		return matches(hosts, strings.ToLower(l.alias))
	case "user":
		return matches(users, cmp.Or(l.user, cmp.Or(l.found["user"]...), localUser()))
	case "localuser":
		return matches(users, localUser())
	case "final":
		l.wantsFinal = true
	}
	return c.name == "all" || l.final
}
