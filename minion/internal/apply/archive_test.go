package apply

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"
)

func (h host) write(name, text string) {
	h.t.Helper()
	if err := os.WriteFile(h.root+"/"+name, []byte(strings.ReplaceAll(text, "@", h.root)), 0o644); err != nil {
		h.t.Fatal(err)
	}
}

// archiveState makes an archive whose files all hold its name, and returns a state that extracts it into out.
func (h host) archiveState(id, name, more string, paths ...string) string {
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for _, path := range paths {
		w, _ := archive.Create(path)
		fmt.Fprint(w, name)
	}
	archive.Close()
	if err := os.WriteFile(h.root+"/states/"+name+".zip", data.Bytes(), 0o644); err != nil {
		h.t.Fatal(err)
	}
	return fmt.Sprintf(`%s: {archive.extracted: [name: "@/out", source: "salt://%s.zip", source_hash: "%x", `+
		"source_hash_update: true, %s]}\n", id, name, sha256.Sum256(data.Bytes()), more)
}

func TestEachVersionOfAnArchiveIsUnpacked(t *testing.T) {
	for _, c := range []struct{ id, more string }{
		{"tool", ""}, {"tool", "clean: true"}, {"tool-VERSION", ""}, {"tool-VERSION", "skip_files_list_verify: true"},
	} {
		h := newHost(t, "states/t.sls", "")
		for _, version := range []string{"one", "two", "one"} {
			id := strings.ReplaceAll(c.id, "VERSION", version)
			h.write("states/t.sls", h.archiveState(id, version, c.more, "tool/program"))
			h.expect("True+")
			h.expect("True")
			if got := h.read("out/tool/program"); got != version {
				t.Errorf("%v: version %s is on disk in place of %s", c, got, version)
			}
		}
	}
}

func TestArchivesThatShareAFolderSettle(t *testing.T) {
	h := newHost(t, "states/t.sls", "")
	layers := h.archiveState("base", "base", "", "app/a", "app/b") + h.archiveState("theme", "theme", "", "app/b", "app/c")
	for _, tree := range []string{layers, h.archiveState("apart", "apart", "", "app/d")} {
		h.write("states/t.sls", tree)
		h.expect(strings.TrimSpace(strings.Repeat("True+ ", strings.Count(tree, "\n"))))
	}
	h.write("states/t.sls", layers)
	h.expect("True True")
}

func TestFilesFromBeforeAnyRecordAreComparedWithTheArchive(t *testing.T) {
	for unpacked, result := range map[string]string{"one": "True", "old": "True+"} {
		h := newHost(t, "states/t.sls", "", "out/tool/program", unpacked)
		h.write("states/t.sls", h.archiveState("tool", "one", "", "tool/program"))
		h.expect(result)
		h.expect("True")
		if got := h.read("out/tool/program"); got != "one" {
			t.Errorf("version %s is on disk", got)
		}
		h.write("states/t.sls", h.archiveState("tool", "two", "", "tool/program"))
		h.expect("True+")
	}
}
