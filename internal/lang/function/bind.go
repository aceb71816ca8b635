package function

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/pytext"
	"github.com/natron-salt/natron/internal/python/value"
)

// Param describes one named parameter.
type Param struct {
	Name        string
	Doc         string
	Default     any // a value; nil where there is none
	Required    bool
	KeywordOnly bool

	aliases []string
	comma   bool
	private bool
	index   []int
}

type signature struct {
	params     []Param
	positional []int // indexes into params
	rest       *Param
	keywords   *Param
}

// inspect reads an argument struct. A malformed one is a programming error,
// which Table.Check finds in tests.
func inspect(t reflect.Type) *signature {
	s := &signature{}
	for _, field := range reflect.VisibleFields(t) {
		tag, tagged := field.Tag.Lookup("arg")
		if !tagged {
			continue
		}
		options := strings.Split(tag, ",")
		p := Param{Name: strings.TrimLeft(options[0], "*"), Doc: field.Tag.Get("doc"), index: field.Index}
		for _, option := range options[1:] {
			switch alias, isAlias := strings.CutPrefix(option, "alias="); {
			case isAlias:
				p.aliases = append(p.aliases, alias)
			case option == "required":
				p.Required = true
			case option == "keyword":
				p.KeywordOnly = true
			case option == "comma":
				p.comma = true
			case option == "private":
				p.private = true
			default:
				panic(fmt.Sprintf("%s.%s: unknown option %q", t, field.Name, option))
			}
		}
		if !supported(field.Type) {
			panic(fmt.Sprintf("%s.%s: an argument cannot be a %s", t, field.Name, field.Type))
		}
		switch {
		case strings.HasPrefix(tag, "**"):
			s.keywords = &p
		case strings.HasPrefix(tag, "*"):
			s.rest = &p
		default:
			if text, ok := field.Tag.Lookup("default"); ok {
				p.Default = parseDefault(text, field.Type)
				if err := assign(reflect.New(field.Type).Elem(), p.Default, p.comma); err != nil {
					panic(fmt.Sprintf("%s.%s: the default %v", t, field.Name, err))
				}
			} else if field.Type.Kind() == reflect.Bool {
				p.Default = false
			}
			p.KeywordOnly = p.KeywordOnly || s.rest != nil || strings.HasPrefix(p.Name, "__")
			if !p.KeywordOnly {
				s.positional = append(s.positional, len(s.params))
			}
			s.params = append(s.params, p)
		}
	}
	return s
}

func (s *signature) find(name string) int {
	for i := range s.params {
		if s.params[i].Name == name || slices.Contains(s.params[i].aliases, name) {
			return i
		}
	}
	return -1
}

// bind fills the struct dst. Its errors read as Python's and Salt's do.
func (s *signature) bind(fullName string, dst reflect.Value, args Args, lacks []string) error {
	name := fullName[strings.LastIndexByte(fullName, '.')+1:]
	for i := range s.params {
		if p := &s.params[i]; p.Default != nil {
			_ = assign(dst.FieldByIndex(p.index), p.Default, p.comma) // inspect tried it
		}
	}
	given := make([]bool, len(s.params))
	set := func(p *Param, v any) error {
		if err := assign(dst.FieldByIndex(p.index), v, p.comma); err != nil {
			return &ArgumentError{
				Message: fmt.Sprintf("%s() argument '%s' %v", name, p.Name, err),
				setting: fmt.Sprintf("'%s' %v", p.Name, err),
			}
		}
		return nil
	}

	n := min(len(args.Positional), len(s.positional))
	for i, v := range args.Positional[:n] {
		given[s.positional[i]] = true
		if err := set(&s.params[s.positional[i]], v); err != nil {
			return err
		}
	}
	if s.rest != nil {
		if err := set(s.rest, value.Tuple(args.Positional[n:])); err != nil {
			return err
		}
	} else if n < len(args.Positional) {
		return s.tooMany(name, len(args.Positional))
	}

	var extra *value.Dict
	if s.keywords != nil {
		extra = value.NewDict()
		dst.FieldByIndex(s.keywords.index).Set(reflect.ValueOf(extra))
	}
	var invalid []string
	for k, v := range args.Keywords.All() {
		key := value.Str(k)
		switch i := s.find(key); {
		case i >= 0 && given[i] && len(s.params[i].aliases) == 0:
			return &ArgumentError{Message: fmt.Sprintf("%s() got multiple values for argument '%s'", name, key)}
		case i >= 0:
			given[i] = true
			if err := set(&s.params[i], v); err != nil {
				return err
			}
		case strings.HasPrefix(key, "__") && (extra == nil || !s.keywords.private), slices.Contains(lacks, key):
		case extra != nil:
			extra.Set(key, v)
		default:
			invalid = append(invalid, key+"="+value.Str(v))
		}
	}
	if len(invalid) > 0 {
		return Invalid("The following keyword arguments are not valid: %s", strings.Join(invalid, ", "))
	}
	return s.missing(name, given)
}

func (s *signature) tooMany(name string, given int) error {
	required := 0
	for _, i := range s.positional {
		if s.params[i].Required {
			required++
		}
	}
	takes := pytext.Count(required, "positional argument")
	if required < len(s.positional) {
		takes = fmt.Sprintf("from %d to %d positional arguments", required, len(s.positional))
	}
	verb := "were"
	if given == 1 {
		verb = "was"
	}
	return &ArgumentError{Message: fmt.Sprintf("%s() takes %s but %d %s given", name, takes, given, verb)}
}

func (s *signature) missing(name string, given []bool) error {
	var names []string
	for i := range s.params {
		if s.params[i].Required && !given[i] {
			names = append(names, "'"+s.params[i].Name+"'")
		}
	}
	var list string
	switch last := len(names) - 1; {
	case last < 0:
		return nil
	case last < 2:
		list = strings.Join(names, " and ")
	default:
		list = strings.Join(names[:last], ", ") + ", and " + names[last]
	}
	return &ArgumentError{
		Message: fmt.Sprintf("%s() missing %s: %s", name, pytext.Count(len(names), "required positional argument"), list),
		setting: "it lacks " + list,
	}
}
