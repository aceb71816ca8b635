package unpack

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

func TestNothingIsWrittenOutside(t *testing.T) {
	for name, build := range map[string]func(outside string) []tar.Header{
		"dots": func(string) []tar.Header { return []tar.Header{{Name: "a/../../outside/f"}} },
		"own link": func(outside string) []tar.Header {
			return []tar.Header{{Name: "l", Typeflag: tar.TypeSymlink, Linkname: outside}, {Name: "l/f"}}
		},
		"relative link": func(string) []tar.Header {
			return []tar.Header{{Name: "l", Typeflag: tar.TypeSymlink, Linkname: "../outside"}, {Name: "l/f"}}
		},
		"earlier link": func(string) []tar.Header { return []tar.Header{{Name: "planted/f"}} },
		"hard link": func(string) []tar.Header {
			return []tar.Header{{Name: "h", Typeflag: tar.TypeLink, Linkname: "planted/secret"}}
		},
		"mode of a link's folder": func(string) []tar.Header { return []tar.Header{{Name: "planted/", Typeflag: tar.TypeDir, Mode: 0o777}} },
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			target, outside := filepath.Join(root, "target"), filepath.Join(root, "outside")
			var archive bytes.Buffer
			w := tar.NewWriter(&archive)
			for _, header := range build(outside) {
				if err := w.WriteHeader(&header); err != nil {
					t.Fatal(err)
				}
			}
			if err := errors.Join(w.Close(), os.Mkdir(target, 0o755), os.Mkdir(outside, 0o700), os.WriteFile(outside+"/secret", nil, 0o600),
				os.Symlink(outside, target+"/planted"), os.WriteFile(root+"/a.tar", archive.Bytes(), 0o644)); err != nil {
				t.Fatal(err)
			}
			if _, err := (Archive{Path: root + "/a.tar", Format: Tar}).Extract(t.Context(), target); err == nil {
				t.Error("the archive was accepted")
			}
			entries, _ := os.ReadDir(outside)
			if info, _ := os.Stat(outside); len(entries) != 1 || info.Mode().Perm() != 0o700 {
				t.Errorf("outside is now %v with %v", info.Mode(), entries)
			}
		})
	}
}

func TestAFileReplacesWhatIsThereAndGetsItsModeAndTime(t *testing.T) {
	target, path, when := t.TempDir(), t.TempDir()+"/a.tar", time.Unix(1_600_000_000, 0)
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	names := []string{"a/link", "b/new", "a/old", "a/deep/new"}
	for _, name := range names {
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o4750, Size: int64(len(name)), ModTime: when}) // Close reports a failure
		_, _ = w.Write([]byte(name))
	}
	if err := errors.Join(w.Close(), os.WriteFile(path, archive.Bytes(), 0o600), os.Mkdir(target+"/a", 0o755),
		os.WriteFile(target+"/kept", []byte("kept"), 0o600), os.Symlink("../kept", target+"/a/link"), os.Link(target+"/kept", target+"/a/old")); err != nil {
		t.Fatal(err)
	}
	if _, err := (Archive{Path: path, Format: Tar}).Extract(t.Context(), target); err != nil {
		t.Fatal(err)
	}
	for _, name := range append(names, "kept") {
		text, err := os.ReadFile(filepath.Join(target, name))
		info, _ := os.Lstat(filepath.Join(target, name))
		if string(text) != name || name != "kept" && (info.Mode() != os.ModeSetuid|0o750 || !info.ModTime().Equal(when)) {
			t.Errorf("%s: %q, %v, %v", name, text, info, err)
		}
	}
}

func TestZipPassword(t *testing.T) {
	if _, err := exec.LookPath("zip"); err != nil {
		t.Skip("needs zip")
	}
	root, content := t.TempDir(), bytes.Repeat([]byte("secret "), 100)
	if err := errors.Join(os.WriteFile(root+"/f", content, 0o644), exec.Command("zip", "-jP", "right", root+"/a.zip", root+"/f").Run()); err != nil {
		t.Fatal(err)
	}
	for _, password := range []string{"", "wrong", "right"} {
		target := t.TempDir()
		_, err := Archive{Path: root + "/a.zip", Format: Zip, Password: password}.Extract(t.Context(), target)
		got, readErr := os.ReadFile(target + "/f")
		if right := password == "right"; right != (err == nil) || right != (readErr == nil) || right && !bytes.Equal(got, content) {
			t.Errorf("with %q: %v, and %d bytes", password, err, len(got))
		}
	}
}
