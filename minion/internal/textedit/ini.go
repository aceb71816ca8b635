package textedit

import (
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// INI is a file of sections and options. It is written as Salt writes it: comments stay,
// and separators and the blank lines between sections are made uniform.
type INI struct {
	separator string
	sections  []*iniSection // the first has no name
	named     map[string]*iniSection
}

type iniSection struct {
	name    string
	entries []iniEntry
}

// iniEntry is an option, or with no key a line that is kept as it is.
type iniEntry struct{ key, text string }

var iniHeading = lazyregexp.New(`^\s*\[(.+?)\]\s*$`)

// ParseINI reads a file whose keys end at separator.
func ParseINI(text, separator string) *INI {
	current := &iniSection{}
	f, indent := &INI{separator, []*iniSection{current}, map[string]*iniSection{"": current}}, 0
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, "\r\n")
		bare := strings.TrimLeft(line, " \t")
		key, setting, isOption := f.cut(line)
		switch heading, last := iniHeading().FindStringSubmatch(line), len(current.entries)-1; {
		case heading != nil:
			current, indent = f.section(heading[1], true), 0
		case bare == "" && last < 0:
		case bare == "" || bare[0] == '#' || bare[0] == ';':
			current.entries = append(current.entries, iniEntry{text: line})
		case len(line)-len(bare) > indent && last >= 0 && current.entries[last].key != "":
			current.entries[last].text += "\n" + line
		case isOption:
			// Salt keeps only the last of a repeated key, which breaks the files of systemd. Here all stay.
			current.entries, indent = append(current.entries, iniEntry{key, setting}), len(line)-len(bare)
		default:
			current.entries = append(current.entries, iniEntry{text: line})
		}
	}
	for _, s := range f.sections {
		for len(s.entries) > 0 && s.entries[len(s.entries)-1].key == "" && strings.TrimSpace(s.entries[len(s.entries)-1].text) == "" {
			s.entries = s.entries[:len(s.entries)-1]
		}
	}
	return f
}

func (f *INI) cut(line string) (key, setting string, ok bool) {
	key, setting, ok = strings.Cut(strings.TrimLeft(line, " \t"), f.separator)
	key = strings.TrimSpace(key)
	return key, strings.TrimLeft(setting, " \t"), ok && key != ""
}

func (f *INI) section(name string, create bool) *iniSection {
	if s := f.named[name]; s != nil {
		return s
	}
	s := &iniSection{name: name}
	if create {
		f.sections = append(f.sections, s)
		f.named[name] = s
	}
	return s
}

// Sections returns the names of the sections.
func (f *INI) Sections() (names []string) {
	for _, s := range f.sections[1:] {
		names = append(names, s.name)
	}
	return names
}

// HasSection reports whether [INI.Sections] has a name.
func (f *INI) HasSection(name string) bool { return name != "" && f.named[name] != nil }

// Options returns the options of a section. The name "" stands for those above the first.
func (f *INI) Options(section string) *value.Dict {
	options := value.NewDict()
	for _, entry := range f.section(section, false).entries {
		if entry.key != "" {
			options.Set(entry.key, entry.text)
		}
	}
	return options
}

// Set sets an option, in the place of a comment that holds it if there is one.
func (f *INI) Set(section, key, setting string) {
	s := f.section(section, true)
	for _, commented := range []bool{false, true} {
		for i, entry := range slices.Backward(s.entries) {
			hidden, _, _ := f.cut(strings.TrimLeft(entry.text, "#"))
			if entry.key == key || commented && entry.key == "" && strings.HasPrefix(entry.text, "#") && hidden == key {
				s.entries[i] = iniEntry{key, setting}
				return
			}
		}
	}
	s.entries = append(s.entries, iniEntry{key, setting})
}

// Remove removes an option.
func (f *INI) Remove(section, key string) {
	s := f.section(section, false)
	s.entries = slices.DeleteFunc(s.entries, func(entry iniEntry) bool { return entry.key == key })
}

// RemoveSection removes a section.
func (f *INI) RemoveSection(name string) {
	if name != "" {
		f.sections = slices.DeleteFunc(f.sections, func(s *iniSection) bool { return s.name == name })
		delete(f.named, name)
	}
}

// Text returns the file, with or without spaces around each separator.
func (f *INI) Text(spaces bool) string {
	separator := strings.TrimSpace(f.separator)
	if separator == "" {
		separator = " "
	} else if spaces {
		separator = " " + separator + " "
	}
	var b strings.Builder
	for _, s := range f.sections {
		if s.name != "" {
			b.WriteString("\n[" + s.name + "]\n")
		}
		for _, entry := range s.entries {
			if entry.key != "" {
				b.WriteString(entry.key + separator)
			}
			b.WriteString(entry.text + "\n")
		}
	}
	return strings.TrimPrefix(b.String(), "\n")
}
