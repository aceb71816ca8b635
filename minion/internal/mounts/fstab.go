package mounts

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// Entry is one line of fstab, without its escapes.
type Entry struct {
	Device, Path, Type string
	Options            []string
	Dump, Pass         string
}

// NewEntry returns the line for a mount.
func NewEntry(r Request, dump, pass int) Entry {
	options := strings.Split(cmp.Or(unescape(strings.Join(r.Options, ",")), "defaults"), ",")
	return Entry{unescape(r.Device), unescape(r.Path), r.Type, options, strconv.Itoa(dump), strconv.Itoa(pass)}
}

// parseEntry reads a line, and reports whether it is an entry.
func parseEntry(line string) (Entry, bool) {
	words := strings.Fields(line)
	if comment := slices.IndexFunc(words, func(word string) bool { return word[0] == '#' }); comment >= 0 {
		words = words[:comment]
	}
	if len(words) < 3 {
		return Entry{}, false
	}
	words = append(words, []string{"defaults", "0", "0"}[min(len(words)-3, 3):]...)
	options := strings.Split(unescape(words[3]), ",")
	return Entry{unescape(words[0]), unescape(words[1]), words[2], options, words[4], words[5]}, true
}

func (e Entry) line() string {
	return fmt.Sprintf("%s\t\t%s\t%s\t%s\t%s %s\n",
		escape(e.Device), escape(e.Path), escape(e.Type), escape(strings.Join(e.Options, ",")), e.Dump, e.Pass)
}

var entryKeys = []string{"device", "name", "fstype", "opts", "dump", "pass_num"}

// field returns a field in a form for comparing.
func (e Entry) field(key string) string {
	switch key {
	case "device":
		return strings.ReplaceAll(e.Device, `"`, "")
	case "name":
		return filepath.Clean(e.Path)
	case "fstype":
		return e.Type
	case "opts":
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(e.Options))), ",")
	case "dump":
		return e.Dump
	}
	return e.Pass
}

func (e Entry) agrees(other Entry, keys ...string) bool {
	return !slices.ContainsFunc(keys, func(key string) bool { return e.field(key) != other.field(key) })
}

// Fstab is the path of an fstab file. Edits keep every line that they are not about.
type Fstab string

// editing keeps parallel states from losing each other's lines.
var editing sync.Mutex

// Entries returns the entries; a missing file has none.
func (f Fstab) Entries() (entries []Entry, err error) {
	text, err := fsedit.ReadOr(string(f), "")
	for line := range strings.Lines(text) {
		if entry, ok := parseEntry(line); ok {
			entries = append(entries, entry)
		}
	}
	return entries, err
}

// Outcome says what [Fstab.Set] found, in Salt's words.
type Outcome string

// The outcomes.
const (
	Present Outcome = "present"
	New     Outcome = "new"
	Change  Outcome = "change"
)

// Placement says which line an entry replaces.
type Placement struct {
	MatchOn   []string `arg:"match_on" default:"auto" doc:"The fields that identify the line. auto is name for file systems without a device of their own, and else device."`
	NotChange bool     `arg:"not_change" doc:"Leave such a line as it is."`
}

// sharedDevice are the types whose device does not tell one mount from another.
var sharedDevice = strings.Fields(`none tmpfs sysfs proc fusectl debugfs securityfs devtmpfs cgroup nfs nfs4 glusterfs
	btrfs ceph cgroup2 devpts hugetlbfs overlay ramfs bind`)

func (p Placement) keys(entry Entry) ([]string, error) {
	if len(p.MatchOn) == 0 || slices.Equal(p.MatchOn, []string{"auto"}) {
		if slices.Contains(sharedDevice, entry.Type) {
			return []string{"name"}, nil
		}
		return []string{"device"}, nil
	}
	for _, key := range p.MatchOn {
		if !slices.Contains(entryKeys, key) {
			return nil, function.Invalid(`Unrecognized keys in match_on: "%s"; use %s`, key,
				strings.Join(entryKeys, ", "))
		}
	}
	return p.MatchOn, nil
}

// Set adds an entry, or rewrites the line that it replaces. A line that equals one of alike is in order too.
func (f Fstab) Set(entry Entry, p Placement, dry bool, alike ...Entry) (Outcome, error) {
	keys, err := p.keys(entry)
	if err != nil {
		return "", err
	} else if entry.Device == "" || entry.Path == "" || entry.Type == "" {
		return "", function.Invalid("an entry of fstab needs a device, a mount point and a type")
	} else if !fsedit.IsFile(string(f)) {
		return "", fmt.Errorf(`Bad config file "%s": there is no such file`, f)
	}
	editing.Lock()
	defer editing.Unlock()
	text, err := fsedit.ReadText(string(f))
	if err != nil {
		return "", err
	}
	lines := slices.Collect(strings.Lines(text))
	replaced := -1
	for i, line := range lines {
		old, isEntry := parseEntry(line)
		if !isEntry || !entry.agrees(old, keys...) {
			continue
		}
		same := func(wanted Entry) bool { return wanted.agrees(old, entryKeys...) }
		if p.NotChange || same(entry) || slices.ContainsFunc(alike, same) {
			return Present, nil
		}
		// Of several lines for a device, the one with this mount point is meant.
		if replaced < 0 || entry.agrees(old, "name") {
			replaced = i
		}
	}
	outcome := Change
	if replaced >= 0 {
		lines[replaced] = entry.line()
	} else {
		outcome = New
		if text != "" && !strings.HasSuffix(text, "\n") {
			lines = append(lines, "\n")
		}
		lines = append(lines, entry.line())
	}
	if dry {
		return outcome, nil
	}
	return outcome, fsedit.WriteText(string(f), strings.Join(lines, ""), fsedit.Perms{})
}

// Remove removes the lines for a mount point and, unless it is empty, a device. It reports whether there were any.
func (f Fstab) Remove(path, device string, dry bool) (bool, error) {
	editing.Lock()
	defer editing.Unlock()
	text, err := fsedit.ReadOr(string(f), "")
	unwanted := Entry{Path: unescape(path), Device: unescape(device)}
	kept := strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool {
		old, isEntry := parseEntry(line)
		return isEntry && unwanted.agrees(old, "name") && (device == "" || unwanted.agrees(old, "device"))
	}), "")
	if err != nil || kept == text || dry {
		return kept != text, err
	}
	return true, fsedit.WriteText(string(f), kept, fsedit.Perms{})
}
