package pkgs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// repoFiles are the .repo files of dnf or zypper.
type repoFiles struct {
	// dirs hold the files. Only the first is written to; a file there hides one of the same name in a later folder.
	dirs []string
	// overrideDirs hold dnf5's overrides, as "dnf5 config-manager setopt" writes them. They beat the files.
	overrideDirs []string
	// fresh are the settings that a new repository starts with, besides its name.
	fresh *value.Dict
	// forbidden are the characters that an id cannot hold.
	forbidden string
}

// visibleFiles returns the .repo files of some folders that no earlier folder hides, in the order of their names.
func visibleFiles(dirs []string) (paths []string) {
	byName := map[string]string{}
	for _, dir := range slices.Backward(dirs) {
		found, _ := filepath.Glob(dir + "/*.repo")
		for _, path := range found {
			byName[filepath.Base(path)] = path
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		paths = append(paths, byName[name])
	}
	return paths
}

// target returns the file to write in place of one that was read, which may be the distribution's.
func (f repoFiles) target(file string) string {
	if slices.Contains(f.dirs[1:], filepath.Dir(file)) {
		return filepath.Join(f.dirs[0], filepath.Base(file))
	}
	return file
}

// overridesOf returns the overrides whose glob matches a repository. The last one counts.
func (f repoFiles) overridesOf(id string) ([]section, error) {
	overrides, err := readSections(f.overrideDirs, "")
	return slices.DeleteFunc(overrides, func(s section) bool { return !fnmatch.Match(s.id, id) }), err
}

// checkOverrides fails if an override would keep a wanted setting from taking effect.
func (f repoFiles) checkOverrides(id string, want *value.Dict) error {
	overrides, err := f.overridesOf(id)
	settled := map[any]bool{}
	for _, override := range slices.Backward(overrides) {
		for key, v := range override.settings.All() {
			if !settled[key] && want.Get(key) != nil && settingText(want.Get(key)) != settingText(v) {
				return fmt.Errorf("%s overrides %s of this repository; remove that line, as with "+
					"`dnf5 config-manager unsetopt %s.%[2]s`", override.file, key, override.id)
			}
			settled[key] = true
		}
	}
	return err
}

// section is one repository of a .repo file.
type section struct {
	id, file      string
	before, after string // the rest of the file
	comments      []string
	settings      *value.Dict
}

func readSections(dirs []string, extra string) ([]section, error) {
	paths := visibleFiles(dirs)
	if extra != "" && !slices.Contains(paths, extra) {
		paths = append(paths, extra)
	}
	var sections []section
	for _, file := range paths {
		text, err := fsedit.ReadOr(file, "")
		if err != nil {
			return nil, err
		}
		var current *section
		var key string
		offset := 0
		for line := range strings.Lines(text) {
			trimmed := strings.TrimSpace(line)
			name, setting, isSetting := strings.Cut(trimmed, "=")
			switch {
			case strings.HasPrefix(line, "["):
				sections = append(sections, section{
					id: strings.Trim(trimmed, "[]"), file: file, before: text[:offset], settings: value.NewDict(),
				})
				current, key = &sections[len(sections)-1], ""
			case current == nil || trimmed == "":
			case trimmed[0] == '#':
				current.comments = append(current.comments, strings.TrimSpace(trimmed[1:]))
			case key != "" && (line[0] == ' ' || line[0] == '\t'):
				current.settings.Set(key, current.settings.Text(key)+"\n"+trimmed)
			case isSetting:
				key = strings.TrimSpace(name)
				current.settings.Set(key, strings.TrimSpace(setting))
			}
			if offset += len(line); current != nil && trimmed != "" {
				current.after = text[offset:]
			}
		}
	}
	return sections, nil
}

func (s section) render() string {
	var b strings.Builder
	fmt.Fprintf(&b, "[%s]\n", s.id)
	for key, v := range s.settings.All() {
		fmt.Fprintf(&b, "%s=%s\n", key, strings.ReplaceAll(value.Str(v), "\n", "\n    "))
	}
	for _, comment := range s.comments {
		fmt.Fprintf(&b, "# %s\n", strings.ReplaceAll(comment, "\n", " "))
	}
	return b.String()
}

func (f repoFiles) repos() (*value.Dict, error) {
	sections, err := readSections(f.dirs, "")
	all := value.NewDict()
	for _, s := range sections {
		overrides, err := f.overridesOf(s.id)
		if err != nil {
			return nil, err
		}
		for _, override := range overrides {
			s.settings.Update(override.settings)
		}
		s.settings.Set("file", s.file)
		all.Set(s.id, s.settings)
	}
	return all, err
}

// settingText writes a value as a .repo file holds it.
func settingText(v any) string {
	if items, ok := value.Items(v); ok {
		texts := make([]string, len(items))
		for i := range items {
			texts[i] = settingText(items[i])
		}
		return strings.Join(texts, "\n")
	}
	return cmp.Or(map[string]string{"true": "1", "yes": "1", "false": "0", "no": "0"}[strings.ToLower(value.Str(v))],
		strings.TrimSpace(value.Str(v)))
}

func (f repoFiles) plan(r Repo) (RepoPlan, error) {
	sections, err := readSections(f.dirs, r.File)
	if err != nil {
		return RepoPlan{}, err
	} else if strings.ContainsAny(r.Name, f.forbidden) {
		return RepoPlan{}, fmt.Errorf("'%s' is not a repository id", r.Name)
	} else if r.Settings.Get("baseurl") != nil && r.Settings.Get("mirrorlist") != nil {
		return RepoPlan{}, errors.New("Only one of 'mirrorlist' and 'baseurl' can be specified")
	}
	found := slices.IndexFunc(sections, func(s section) bool { return s.id == r.Name })
	s := section{id: r.Name, file: cmp.Or(r.File, filepath.Join(f.dirs[0], r.Name+".repo"))}
	s.settings = value.NewDict("name", r.Name)
	s.settings.Update(f.fresh)
	if found >= 0 {
		s = sections[found]
	} else if s.before, err = fsedit.ReadOr(s.file, ""); s.before != "" && !strings.HasSuffix(s.before, "\n\n") {
		s.before += "\n"
	}
	want := r.Settings.Clone()
	if r.HumanName != "" {
		want.Set("name", r.HumanName)
	}
	declared := want.Clone()
	declared.Set("enabled", r.enabled())
	if err := f.checkOverrides(r.Name, declared); err != nil {
		return RepoPlan{}, err
	}
	if s.settings.Has("enabled") || !r.enabled() || found < 0 {
		want.Set("enabled", r.enabled())
	}
	for one, other := range map[string]string{"baseurl": "mirrorlist", "mirrorlist": "baseurl"} {
		if r.Settings.Get(one) != nil {
			want.Set(other, "")
		}
	}
	changes := value.NewDict()
	for key, v := range want.All() {
		if old, text := s.settings.Text(key), settingText(v); v != nil && settingText(old) != text {
			changes.Set(key, value.NewDict("new", text, "old", s.settings.Get(key)))
			if s.settings.Set(key, text); text == "" {
				s.settings.Delete(key)
			}
		}
	}
	if r.Comments != nil && !slices.Equal(r.Comments, s.comments) {
		changes.Set("comments", value.NewDict("new", value.StringList(r.Comments), "old", value.StringList(s.comments)))
		s.comments = r.Comments
	}
	if found < 0 {
		changes = value.NewDict("repo", r.Name)
	}
	if err != nil || changes.Len() == 0 {
		return RepoPlan{}, err
	} else if !s.settings.Has("baseurl") && !s.settings.Has("mirrorlist") && !s.settings.Has("metalink") {
		return RepoPlan{}, errors.New("The repo needs one of baseurl, mirrorlist or metalink")
	}
	target := f.target(s.file)
	original, err := fsedit.ReadOr(target, "")
	apply := func(context.Context) error {
		return fsedit.WriteConfig(target, s.before+s.render()+cmp.Or(s.after, "\n"))
	}
	undo := func() error {
		if original == "" {
			return os.Remove(target)
		}
		return fsedit.WriteConfig(target, original)
	}
	return RepoPlan{Changes: changes, Apply: apply, undo: undo}, err
}

func (f repoFiles) planRemoval(r Repo) (RepoPlan, error) {
	sections, err := readSections(f.dirs, r.File)
	found := slices.IndexFunc(sections, func(s section) bool { return s.id == r.Name })
	if found < 0 {
		return RepoPlan{}, err
	}
	s := sections[found]
	return RepoPlan{Changes: value.NewDict("repo", r.Name), Apply: func(context.Context) error {
		rest := s.before + strings.TrimLeft(s.after, "\n")
		hides := slices.ContainsFunc(f.dirs[1:], func(dir string) bool {
			return fsedit.Exists(filepath.Join(dir, filepath.Base(s.file)))
		})
		if hides || strings.TrimSpace(rest) != "" {
			return fsedit.WriteConfig(f.target(s.file), rest)
		}
		return os.Remove(s.file)
	}}, nil
}
