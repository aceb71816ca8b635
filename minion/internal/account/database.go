package account

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/sys/cache"
	"github.com/natron-salt/natron/internal/sys/filestamp"
)

// The columns by which an entry is found. Only groups have members.
const (
	nameColumn    = 0
	idColumn      = 2
	membersColumn = 3
)

const shadowWidth = 9

// table is the entries of a database, each as its fields. It is never changed.
type table struct {
	entries  [][]string
	first    map[cell][]string
	byMember func() map[string][][]string
}

type cell struct {
	column int
	text   string
}

func parse(text []byte, width int) *table {
	t := &table{first: map[cell][]string{}}
	for line := range strings.Lines(string(text)) {
		fields := strings.Split(strings.TrimRight(line, "\n"), ":")
		// The last field of shadow is reserved, and may be missing.
		fits := len(fields) == width || width == shadowWidth && len(fields) >= width-1
		if fits && !strings.ContainsAny(line[:1], "#+-") {
			t.entries = append(t.entries, fields)
		}
	}
	for _, entry := range slices.Backward(t.entries) {
		t.first[cell{nameColumn, entry[nameColumn]}] = entry
		t.first[cell{idColumn, entry[idColumn]}] = entry
	}
	t.byMember = sync.OnceValue(func() map[string][][]string {
		groups := map[string][][]string{}
		for _, entry := range t.entries {
			for member := range strings.SplitSeq(entry[membersColumn], ",") {
				groups[member] = append(groups[member], entry)
			}
		}
		return groups
	})
	return t
}

// database is one of the host's account databases.
type database struct {
	name  string
	width int
	last  filestamp.Memo[*file]
}

var (
	etc    = "/etc/"
	passwd = &database{name: "passwd", width: 7}
	group  = &database{name: "group", width: 4}
	shadow = &database{name: "shadow", width: shadowWidth}
)

// file is one version of a database's file, with what getent has answered during it.
type file struct {
	*database
	local   *table
	answers *cache.LRU[string, answer]
}

func (d *database) current() *file {
	f, _ := d.last.Get(etc+d.name, func() (*file, error) {
		text, err := os.ReadFile(etc + d.name) // without it, getent is asked
		return &file{d, parse(text, d.width), cache.New[string, answer](maxAnswers)}, err
	})
	return f
}

// find returns the entry with a name or an id.
func (d *database) find(column int, key string) []string {
	f := d.current()
	if entry := f.local.first[cell{column, key}]; entry != nil || key == "" {
		return entry
	}
	entries := f.ask(key).entries
	if len(entries) == 0 {
		return nil
	}
	// A directory answers in its own spelling, such as "domain users" for "CORP\Domain Users", so any answer counts.
	// The exception is a number: getent takes it for an id, which is no answer to a question about a name.
	if _, err := strconv.Atoi(strings.TrimSpace(key)); err == nil && entries[0][column] != key {
		return nil
	}
	return entries[0]
}

// all returns the local entries, and those that the directories list.
func (d *database) all() *table {
	f := d.current()
	if listed := f.ask(""); len(listed.entries) > 0 {
		return listed
	}
	return f.local
}

// listsAllGroups reports whether nsswitch.conf names only such sources of groups as list all that they know.
func listsAllGroups() bool {
	text, _ := os.ReadFile(etc + "nsswitch.conf")
	named := false
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		name, sources, _ := strings.Cut(line, ":")
		if name = strings.TrimSpace(name); name != "group" && name != "initgroups" {
			continue
		}
		for source := range strings.FieldsSeq(sources) {
			if source != "files" && source != "systemd" && source != "[SUCCESS=merge]" {
				return false
			}
			named = true
		}
	}
	return named
}
