package states

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

type iniArgs struct {
	named
	Separator string `arg:"separator" default:"="`
	NoSpaces  bool   `arg:"no_spaces" doc:"Write no spaces around the separator."`
}

// iniEdit is one state at work on a file.
type iniEdit struct {
	*textedit.INI
	changes *value.Dict
	preview strings.Builder
}

func iniStates() []*Func {
	return []*Func{
		function.Define("ini.options_present", "Keep options in an INI file.", iniOptionsPresent).Lacks("encoding"),
		function.Define("ini.options_absent", "Keep options out of an INI file.", iniOptionsAbsent).Lacks("encoding"),
		function.Define("ini.sections_absent", "Keep sections out of an INI file.", iniSectionsAbsent).Lacks("encoding"),
	}
}

// edit writes the file only if an option changes.
func (a iniArgs) edit(e *Env, change func(*iniEdit)) (state.Result, error) {
	text, err := fsedit.ReadText(a.Name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return state.Result{}, err
	}
	f := &iniEdit{INI: textedit.ParseINI(text, a.Separator), changes: value.NewDict()}
	switch change(f); {
	case e.Test:
		return either(f.changes.Len() > 0, state.Would, state.OK)("%s", f.preview.String()), nil
	case f.changes.Len() == 0:
		return state.OK("No anomaly detected"), nil
	}
	return state.OK("Changes take effect").WithChanges(f.changes), fsedit.WriteText(a.Name, f.Text(!a.NoSpaces), fsedit.Perms{})
}

func (f *iniEdit) tell(format, section, key string) {
	fmt.Fprintf(&f.preview, format+".\n", key+either(section != "", " in section "+section, ""))
}

func (f *iniEdit) changed(section, key string, change any) {
	if section == "" {
		f.changes.Set(key, change)
		return
	} else if !f.changes.Has(section) {
		f.changes.Set(section, value.NewDict())
	}
	f.changes.Dict(section).Set(key, change)
}

func keyTexts(d *value.Dict) map[string]bool {
	keys := make(map[string]bool, d.Len())
	for key := range d.All() {
		keys[value.Str(key)] = true
	}
	return keys
}

func (f *iniEdit) ensure(section string, wanted *value.Dict, strict bool) {
	have, isNew := f.Options(section), section != "" && !f.HasSection(section)
	kept := keyTexts(wanted)
	for key, old := range have.All() {
		if strict && !kept[value.Str(key)] {
			f.Remove(section, value.Str(key))
			f.tell(either(section == "", "Removed key %s", "Deleted key %s"), section, value.Str(key))
			f.changed(section, value.Str(key), value.NewDict("before", old, "after", nil))
		}
	}
	for k, v := range wanted.All() {
		key, setting := value.Str(k), value.Str(v)
		if have.Get(key) == setting {
			f.tell("Unchanged key %s", section, key)
			continue
		}
		f.Set(section, key, setting)
		f.tell("Changed key %s", section, key)
		f.changed(section, key, value.NewDict("before", have.Get(key), "after", setting))
	}
	if isNew && wanted.Len() > 0 {
		f.changes.Set(section, value.NewDict("before", nil, "after", f.Options(section)))
	}
}

func iniOptionsPresent(_ context.Context, e *Env, a struct {
	iniArgs
	Sections *value.Dict `arg:"sections" doc:"Options by section. An entry that is no dict stands above the first section."`
	Strict   bool        `arg:"strict" doc:"Remove all other options and sections."`
}) (state.Result, error) {
	return a.edit(e, func(f *iniEdit) {
		top := value.NewDict()
		for key, v := range a.Sections.All() {
			if a.Sections.Dict(key) == nil {
				top.Set(key, v)
			}
		}
		strict := a.Strict && a.Sections.Len() > 0
		f.ensure("", top, strict)
		kept := keyTexts(a.Sections)
		for _, name := range f.Sections() {
			if strict && !kept[name] {
				f.tell("Removed section %s", "", name)
				f.changes.Set(name, value.NewDict("before", f.Options(name), "after", nil))
				f.RemoveSection(name)
			}
		}
		for name := range a.Sections.All() {
			if options := a.Sections.Dict(name); options != nil {
				f.ensure(value.Str(name), options, strict)
			}
		}
	})
}

func iniOptionsAbsent(_ context.Context, e *Env, a struct {
	iniArgs
	Sections *value.Dict `arg:"sections" doc:"Lists of keys by section. An entry that is no list names an option above the first section."`
}) (state.Result, error) {
	return a.edit(e, func(f *iniEdit) {
		for name, listed := range a.Sections.All() {
			section := value.Str(name)
			keys, isList := value.Items(listed)
			if !isList {
				section, keys = "", []any{name}
			}
			for _, k := range keys {
				key := value.Str(k)
				if old, ok := f.Options(section).Lookup(key); ok {
					f.Remove(section, key)
					f.tell("Deleted key %s", section, key)
					f.changed(section, key, old)
				} else {
					f.tell("Key %s does not exist", section, key)
				}
			}
		}
	})
}

func iniSectionsAbsent(_ context.Context, e *Env, a struct {
	iniArgs
	Sections []string `arg:"sections"`
}) (state.Result, error) {
	return a.edit(e, func(f *iniEdit) {
		for _, name := range a.Sections {
			if !f.HasSection(name) {
				f.tell("Section %s does not exist", "", name)
				continue
			}
			f.tell("Deleted section %s", "", name)
			f.changes.Set(name, f.Options(name))
			f.RemoveSection(name)
		}
	})
}
