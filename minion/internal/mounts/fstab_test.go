package mounts

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func newFstab(t *testing.T, text string) Fstab {
	path := filepath.Join(t.TempDir(), "fstab")
	if err := os.WriteFile(path, []byte(text), 0o640); err != nil {
		t.Fatal(err)
	}
	return Fstab(path)
}

func TestSetKeepsOtherLines(t *testing.T) {
	data := Request{Device: "/dev/a", Path: "/data", Type: "ext4"}
	const line = "/dev/a\t\t/data\text4\tdefaults\t0 0\n"
	for _, c := range []struct {
		name, before, after string
		request             Request
		want                Outcome
	}{
		{"no last line break", "# x", "# x\n" + line, data, New},
		{"indented comment", "  #/dev/a /data ext4 defaults\n", "  #/dev/a /data ext4 defaults\n" + line, data, New},
		{"as people write it", "/dev/a  /data/ ext4 defaults 0 0 # big\r\n", "", data, Present},
		{"short line", "/dev/a /data ext4\n", "", data, Present},
		{
			"device mounted twice", "/dev/a /old ext4 ro\n/dev/a /data ext4 ro\nodd\n",
			"/dev/a /old ext4 ro\n" + line + "odd\n", data, Change,
		},
		{
			"white space", "", "//nas/a\\040b\t\t/x\\012y\tcifs\tdefaults\t0 0\n",
			Request{Device: "//nas/a b", Path: "/x\ny", Type: "cifs"}, New,
		},
	} {
		f := newFstab(t, c.before)
		for _, want := range []Outcome{c.want, Present} {
			got, err := f.Set(NewEntry(c.request, 0, 0), Placement{}, false)
			text, _ := os.ReadFile(string(f))
			if c.after == "" {
				c.after = c.before
			}
			if err != nil || got != want || string(text) != c.after {
				t.Errorf("%s: got %s, %v, %q; want %s, %q", c.name, got, err, text, want, c.after)
			}
		}
	}
}

func TestSetReplacesTheFileWholeAndLosesNoLine(t *testing.T) {
	f := newFstab(t, "# old\n")
	reader, err := os.Open(string(f))
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	var writers sync.WaitGroup
	for i := range 8 {
		writers.Go(func() {
			if _, err := f.Set(NewEntry(Request{Device: "tmpfs", Path: fmt.Sprint("/m", i), Type: "tmpfs"}, 0, 0),
				Placement{}, false); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	entries, _ := f.Entries()
	old, _ := reader.Stat()
	current, _ := os.Stat(string(f))
	if len(entries) != 8 || old.Size() != int64(len("# old\n")) || current.Mode() != old.Mode() {
		t.Errorf("%d entries; the old file has %d bytes; mode %v became %v", len(entries), old.Size(), old.Mode(),
			current.Mode())
	}
}

func TestMissingDeviceIsNoReasonToUnmount(t *testing.T) {
	active := &Active{Path: "/data", Device: "/dev/sda1"}
	if _, err := active.IsFrom(t.Context(), nil, "/dev/not-attached", false); err == nil ||
		!strings.Contains(err.Error(), "stays so") {
		t.Error(err)
	}
}
