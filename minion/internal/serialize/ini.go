package serialize

import (
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// iniOptions are the arguments of Python's ConfigParser.
type iniOptions struct {
	Defaults *value.Dict `arg:"defaults"`
	Default  string      `arg:"default_section" default:"DEFAULT"`
}

// defaults returns the keys that every section has: those of the option, and those of the section of defaults.
func (o iniOptions) defaults(sections *value.Dict) *value.Dict {
	defaults := value.NewDict()
	for key, v := range o.Defaults.All() {
		defaults.Set(strings.ToLower(value.Str(key)), value.Str(v))
	}
	defaults.Update(sections.Dict(o.Default))
	return defaults
}

func dumpINI(sections, options *value.Dict) (string, error) {
	var o iniOptions
	if err := function.Bind("configparser", function.Args{Keywords: options}, &o); err != nil {
		return "", err
	}
	ordered := value.NewDict()
	defaults := o.defaults(sections)
	if defaults.Len() > 0 {
		ordered.Set(o.Default, nil) // it comes first
	}
	ordered.Update(sections)
	if defaults.Len() > 0 {
		ordered.Set(o.Default, defaults)
	}
	var b strings.Builder
	for name := range ordered.All() {
		if ordered.Dict(name) == nil {
			return "", fmt.Errorf("the section %s must be a dictionary", value.Repr(name))
		}
		fmt.Fprintf(&b, "[%s]\n", value.Str(name))
		for key, v := range ordered.Dict(name).All() {
			fmt.Fprintf(&b, "%s = %s\n", strings.ToLower(value.Str(key)), strings.ReplaceAll(value.Str(v), "\n", "\n\t"))
		}
		b.WriteByte('\n')
	}
	return b.String(), nil
}

// loadSections gives each section the defaults and the keys of [DEFAULT], as Python's configparser does.
func loadSections(text string, options *value.Dict) (*value.Dict, error) {
	var o iniOptions
	if err := function.Bind("configparser", function.Args{Keywords: options}, &o); err != nil {
		return nil, err
	}
	sections, err := loadINI(text)
	if err != nil {
		return nil, err
	}
	defaults := o.defaults(sections)
	sections.Delete(o.Default)
	for name := range sections.All() {
		section := defaults.Clone()
		section.Update(sections.Dict(name))
		sections.Set(name, interpolate(section))
	}
	return sections, nil
}

// iniReference matches %(key)s, and the %% that stands for a percent sign.
var iniReference = lazyregexp.New(`%%|%\([^)]+\)s`)

// interpolate fills in the references to other keys of the section. What is left of them is filled in by whoever reads
// the file, so %% and references within references stay.
func interpolate(section *value.Dict) *value.Dict {
	filled := value.NewDict()
	for key := range section.All() {
		filled.Set(key, iniReference().ReplaceAllStringFunc(section.Text(key), func(reference string) string {
			name := strings.ToLower(strings.TrimSuffix(strings.TrimPrefix(reference, "%("), ")s"))
			if !section.Has(name) {
				return reference
			}
			return section.Text(name)
		}))
	}
	return filled
}

func loadINI(text string) (*value.Dict, error) {
	sections := value.NewDict()
	var section *value.Dict
	var key string
	for number, line := range strings.Split(text, "\n") {
		bare := strings.TrimSpace(line)
		switch separator := strings.IndexAny(bare, "=:"); {
		case bare == "" || bare[0] == '#' || bare[0] == ';':
		case key != "" && line[0] != bare[0]:
			section.Set(key, section.Text(key)+"\n"+bare)
		case bare[0] == '[' && strings.HasSuffix(bare, "]"):
			section, key = value.NewDict(), ""
			sections.Set(bare[1:len(bare)-1], section)
		case section != nil && separator > 0:
			key = strings.ToLower(strings.TrimSpace(bare[:separator]))
			section.Set(key, strings.TrimSpace(bare[separator+1:]))
		default:
			return nil, fmt.Errorf("line %d is neither a [section] nor a key within one", number+1)
		}
	}
	return sections, nil
}
