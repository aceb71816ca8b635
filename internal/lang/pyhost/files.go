package pyhost

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
)

// Kind is a kind of plug-in, and the name of its folder in extension_modules.
type Kind string

// The kinds that Natron calls.
const (
	Auth       Kind = "auth"
	Beacons    Kind = "beacons"
	Engines    Kind = "engines"
	Fileserver Kind = "fileserver"
	Grains     Kind = "grains"
	Modules    Kind = "modules"
	Output     Kind = "output"
	Pillar     Kind = "pillar"
	Queues     Kind = "queues"
	Renderers  Kind = "renderers"
	Returners  Kind = "returners"
	Roster     Kind = "roster"
	Runners    Kind = "runners"
	SDB        Kind = "sdb"
	States     Kind = "states"
	Tops       Kind = "tops"
	Utils      Kind = "utils"
	Wheel      Kind = "wheel"
)

// dirsOption returns the option that lists further folders of a kind.
func (k Kind) dirsOption() string {
	irregular := map[Kind]string{
		Modules: "module", Output: "outputter", Queues: "queue", Renderers: "render", Returners: "returner",
		Runners: "runner", Tops: "top",
	}
	if stem, ok := irregular[k]; ok {
		return stem + "_dirs"
	}
	return string(k) + "_dirs"
}

// Dirs returns the folders in which Salt looks for an operator's own plug-ins of a kind.
func Dirs(opts *value.Dict, kind Kind) (dirs []string) {
	for _, dir := range value.AsList(opts.Get("module_dirs")) {
		dirs = append(dirs, filepath.Join(value.Str(dir), string(kind)), filepath.Join(value.Str(dir), "_"+string(kind)))
	}
	if synced := opts.Text("extension_modules"); synced != "" {
		dirs = append(dirs, filepath.Join(synced, string(kind)))
	}
	for _, dir := range value.AsList(opts.Get(kind.dirsOption())) {
		dirs = append(dirs, value.Str(dir))
	}
	return dirs
}

// IsSource reports whether Salt's sync takes a file, by its name.
func IsSource(name string) bool {
	return slices.Contains([]string{".py", ".pyx", ".so", ".zip"}, filepath.Ext(name))
}

// RemoveCompiled removes what Python has compiled from a source file. Salt's loader would go on loading that once the
// source is gone, and Python trusts it while the source has its size and its time in whole seconds.
func RemoveCompiled(source string) {
	dir := filepath.Join(filepath.Dir(source), "__pycache__")
	entries, _ := os.ReadDir(dir) // there may be none
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), strings.TrimSuffix(filepath.Base(source), "py")) {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // writing the source tells of a folder that is closed
		}
	}
}

// File is one of an operator's own plug-ins.
type File struct {
	// Name is that of the file or package, and Path that of its source.
	Name, Path string
}

// listFiles also returns a text that changes whenever one of the files does.
func listFiles(dirs []string) (files []File, stamp string) {
	var stamps strings.Builder
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // most are not there
		for _, entry := range entries {
			name, _, _ := strings.Cut(entry.Name(), ".")
			path := filepath.Join(dir, entry.Name())
			if name == entry.Name() {
				path = filepath.Join(path, "__init__.py")
			}
			if name == "" || name[0] == '_' || !IsSource(path) {
				continue
			}
			if info, err := os.Stat(path); err == nil {
				files = append(files, File{name, path})
				fmt.Fprintln(&stamps, path, info.Size(), info.Mode(), info.ModTime().UnixNano())
			}
		}
	}
	return files, stamps.String()
}

var (
	// virtualSource matches where a module says under which names it loads.
	virtualSource = lazyregexp.New(
		`(?m)^__virtual(?:name|_aliases)__\b[^\n(\[]*(?:[(\[][^)\]]*)?|^def __virtual__.*(?:\n(?:[ \t#\r].*)?)*`)
	returnLine = lazyregexp.New(`(?m)\breturn\b.*|__virtualname__ *=.*`)
	quotedName = lazyregexp.New(`["'](\w+)["']`)
)

// VirtualNames returns the names, besides its file's, under which a module may load. It reads only the text,
// so that Python need not start to learn that an operator has not replaced one of Go's functions.
func VirtualNames(source string) (names []string) {
	if !strings.Contains(source, "__virtual") {
		return nil
	}
	for _, part := range virtualSource().FindAllString(source, -1) {
		if strings.HasPrefix(part, "def ") {
			part = strings.Join(returnLine().FindAllString(part, -1), "\n")
		}
		for _, quoted := range quotedName().FindAllStringSubmatch(part, -1) {
			names = append(names, quoted[1])
		}
	}
	return names
}
