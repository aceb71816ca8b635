package conformance

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"github.com/natron-salt/natron/integration/internal/harness"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
)

const (
	answersFile = "expect.json"
	lineWidth   = 120
)

// load reads a case: the settings at its head, with its "kind", "files" and "expect" added.
func load(t *testing.T, path string) *value.Dict {
	archive := must(txtar.ParseFile(path))
	head, err := yaml.Load(string(archive.Comment))
	c, _ := head.(*value.Dict)
	if !c.Has("calls") {
		t.Fatalf("%s must begin with a YAML mapping that has calls: %v", path, err)
	}
	files := value.NewDict()
	for _, file := range archive.Files {
		text := string(file.Data)
		if file.Name == answersFile {
			c.Set("expect", must(pyjson.Loads(text)))
		} else if name, ok := strings.CutSuffix(file.Name, " (no newline)"); ok {
			files.Set(name, strings.TrimSuffix(text, "\n"))
		} else if name, ok := strings.CutSuffix(file.Name, " (JSON string)"); ok {
			files.Set(name, must(pyjson.Loads(text)))
		} else {
			files.Set(file.Name, text)
		}
	}
	c.Set("kind", filepath.Base(filepath.Dir(path)))
	c.Set("files", files)
	return c
}

// storeAnswers replaces the answers of a case, and leaves the rest of its file as it was written.
func storeAnswers(t *testing.T, path string, answers any) {
	archive := must(txtar.ParseFile(path))
	archive.Files = slices.DeleteFunc(archive.Files, func(file txtar.File) bool { return file.Name == answersFile })
	archive.Files = append(archive.Files, txtar.File{Name: answersFile, Data: []byte(foldJSON(answers, "", 0))})
	harness.Check(t, os.WriteFile(path, txtar.Format(archive), 0o644))
}

// foldJSON writes v on one line if it fits after the indent and a key of the given width, and else an item a line.
func foldJSON(v any, indent string, keyWidth int) string {
	oneLine := must(pyjson.Dumps(v, pyjson.Options{ASCII: true}))
	if len(indent)+keyWidth+len(oneLine) < lineWidth {
		return oneLine
	}
	var lines []string
	inner := indent + "  "
	for _, item := range items(v) {
		lines = append(lines, inner+foldJSON(item, inner, 0))
	}
	dict, _ := v.(*value.Dict)
	for key, item := range dict.All() {
		label := foldJSON(key, "", 0) + ": "
		lines = append(lines, inner+label+foldJSON(item, inner, len(label)))
	}
	if len(lines) == 0 {
		return oneLine
	}
	opening, closing := oneLine[:1], oneLine[len(oneLine)-1:]
	return opening + "\n" + strings.Join(lines, ",\n") + "\n" + indent + closing
}
