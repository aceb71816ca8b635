package pkgs

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

const mainSources = "/etc/apt/sources.list"

// source is one line of a .list file, or one type, URI and suite of a stanza in a .sources file.
type source struct {
	kind, uri, dist string
	comps           []string
	options         []string // name=value
	disabled        bool
	comment         string

	file, text string // where it stands, and as what
	shared     bool   // its stanza holds other sources too
}

func parseSource(line string) (s source, ok bool) {
	line, s.disabled = strings.CutPrefix(strings.TrimSpace(line), "#")
	line, comment, _ := strings.Cut(line, "#")
	if before, rest, found := strings.Cut(line, "["); found && len(strings.Fields(before)) == 1 {
		options, after, _ := strings.Cut(rest, "]")
		line, s.options = before+" "+after, strings.Fields(options)
	}
	words := strings.Fields(line)
	if len(words) < 3 || words[0] != "deb" && words[0] != "deb-src" || !strings.Contains(words[1], ":") {
		return s, false
	}
	s.kind, s.uri, s.dist, s.comps, s.comment = words[0], words[1], words[2], words[3:], strings.TrimSpace(comment)
	return s, true
}

func (s source) option(name string) string {
	for _, option := range s.options {
		if text, ok := strings.CutPrefix(option, name+"="); ok {
			return text
		}
	}
	return ""
}

func (s *source) setOption(name, text string) {
	if text != "" && s.option(name) != text {
		s.options = append(slices.DeleteFunc(s.options, func(o string) bool { return strings.HasPrefix(o, name+"=") }),
			name+"="+text)
	}
}

func (s source) line() string {
	return strings.Join(slices.Concat(when(s.disabled, "#"), []string{s.kind},
		when(len(s.options) > 0, "["+strings.Join(s.options, " ")+"]"),
		[]string{s.uri, s.dist}, s.comps, when(s.comment != "", "#", s.comment)), " ")
}

// render writes the source in the form that its file takes.
func (s source) render() string {
	if filepath.Ext(s.file) != ".sources" {
		return s.line() + "\n"
	}
	lines := slices.Concat([]string{"Types: " + s.kind, "URIs: " + s.uri, "Suites: " + s.dist},
		when(len(s.comps) > 0, "Components: "+strings.Join(s.comps, " ")), when(s.disabled, "Enabled: no"))
	for _, option := range s.options {
		name, text, _ := strings.Cut(option, "=")
		name = cmp.Or(map[string]string{"arch": "Architectures", "signed-by": "Signed-By", "trusted": "Trusted"}[name],
			name)
		lines = append(lines, name+": "+strings.ReplaceAll(text, ",", " "))
	}
	return strings.Join(lines, "\n") + "\n"
}

// same reports whether two sources name one repository, whatever their other details.
func (s source) same(other source) bool {
	return s.kind == other.kind && strings.TrimRight(s.uri, "/") == strings.TrimRight(other.uri, "/") &&
		s.dist == other.dist &&
		(len(s.comps)+len(other.comps) == 0 ||
			slices.ContainsFunc(s.comps, func(c string) bool { return slices.Contains(other.comps, c) }))
}

func (s source) describe() *value.Dict {
	return value.NewDict("file", s.file, "comps", value.StringList(s.comps), "disabled", s.disabled, "dist", s.dist,
		"type", s.kind, "uri", s.uri,
		"line", s.line(), "architectures", value.StringList(strings.FieldsFunc(s.option("arch"), func(r rune) bool {
			return r == ','
		})), "signedby", s.option("signed-by"))
}

func parseStanza(text string) []source {
	fields := map[string][]string{}
	var base source
	for line := range strings.Lines(text) {
		name, rest, ok := strings.Cut(line, ":")
		if !ok || strings.ContainsAny(line[:1], "# \t") {
			continue
		}
		switch name, words := strings.ToLower(name), strings.Fields(rest); name {
		case "types", "uris", "suites", "components", "enabled":
			fields[name] = words
		default:
			base.setOption(strings.Replace(name, "architectures", "arch", 1), strings.Join(words, ","))
		}
	}
	base.comps, base.disabled = fields["components"], slices.Contains(fields["enabled"], "no")
	base.shared = len(fields["types"])*len(fields["uris"])*len(fields["suites"]) > 1
	var sources []source
	for _, base.kind = range fields["types"] {
		for _, base.uri = range fields["uris"] {
			for _, base.dist = range fields["suites"] {
				sources = append(sources, base)
			}
		}
	}
	return sources
}

// pieces splits a file into lines or stanzas, which joined give the file back.
func pieces(file, text string) []string {
	if filepath.Ext(file) == ".sources" {
		return strings.SplitAfter(text, "\n\n")
	}
	return slices.Collect(strings.Lines(text))
}

// readSources reads apt's own files, and extra, which may lie elsewhere.
func readSources(extra string) ([]source, error) {
	lists, _ := filepath.Glob(mainSources + ".d/*.list")
	stanzas, _ := filepath.Glob(mainSources + ".d/*.sources")
	paths := slices.Concat([]string{mainSources}, lists, stanzas)
	if extra != "" && !slices.Contains(paths, extra) {
		paths = append(paths, extra)
	}
	var sources []source
	for _, file := range paths {
		text, err := fsedit.ReadOr(file, "")
		if err != nil {
			return nil, err
		}
		for _, piece := range pieces(file, text) {
			var found []source
			if filepath.Ext(file) == ".sources" {
				found = parseStanza(piece)
			} else if s, ok := parseSource(piece); ok {
				found = []source{s}
			}
			for _, s := range found {
				s.file, s.text = file, piece
				sources = append(sources, s)
			}
		}
	}
	return sources, nil
}

// replaced returns the source's file with text in its place.
func (s source) replaced(text string) (string, error) {
	if s.shared {
		return "", fmt.Errorf("%s holds %s in a stanza with other sources; give it a stanza of its own, "+
			"or manage that file with file.managed", s.file, s.uri)
	}
	content, err := fsedit.ReadOr(s.file, "")
	all := pieces(s.file, content)
	if i := slices.Index(all, s.text); i >= 0 {
		if all[i] = text; text != "" && strings.HasSuffix(s.text, "\n\n") {
			all[i] += "\n"
		}
	}
	return strings.Join(all, ""), err
}
