package doctor

import (
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// Change is how a key of Natron's pillar departs from Salt's.
type Change string

// The changes.
const (
	Missing   Change = "missing"
	Extra     Change = "extra"
	Changed   Change = "changed"
	Reordered Change = "reordered"
	// Unsteady is a value that also differs between two of Natron's own renderings.
	Unsteady Change = "unsteady"
)

// Difference is one place where two pillars differ.
type Difference struct {
	Path   string `json:"path"` // keys joined by colons, as pillar.get takes them
	Change Change `json:"change"`
}

// maxDifferences bounds those of one minion. Keys in another order have a bound of their own, so that they crowd out nothing.
const maxDifferences = 100

type differ struct {
	found     []Difference
	reordered int
}

// differences compares two pillars that have been through msgpack. It leaves out the top-level keys in ignored.
func differences(salt, natron *value.Dict, ignored ...string) []Difference {
	salt, natron = salt.Clone(), natron.Clone()
	for _, key := range ignored {
		salt.Delete(key)
		natron.Delete(key)
	}
	var d differ
	d.dicts(nil, salt, natron)
	return d.found
}

func (d *differ) add(path []any, change Change) {
	if change == Reordered && d.reordered >= maxDifferences || len(d.found)-d.reordered >= maxDifferences {
		return
	} else if change == Reordered {
		d.reordered++
	}
	keys := make([]string, len(path))
	for i, key := range path {
		keys[i] = value.Str(key)
	}
	d.found = append(d.found, Difference{strings.Join(keys, ":"), change})
}

func (d *differ) dicts(path []any, salt, natron *value.Dict) {
	shared, inOrder := 0, salt.Len() == natron.Len()
	for key, want := range salt.All() {
		got, ok := natron.Lookup(key)
		if !ok {
			d.add(append(path, key), Missing)
			continue
		}
		if inOrder {
			other, _ := natron.At(shared)
			inOrder = value.Equal(key, other)
		}
		shared++
		d.values(append(path, key), want, got)
	}
	if shared < natron.Len() {
		for key := range natron.All() {
			if !salt.Has(key) {
				d.add(append(path, key), Extra)
			}
		}
	} else if shared == salt.Len() && !inOrder {
		d.add(path, Reordered)
	}
}

func (d *differ) values(path []any, salt, natron any) {
	wantDict, _ := salt.(*value.Dict)
	gotDict, _ := natron.(*value.Dict)
	wantItems, wantList := value.Items(salt)
	gotItems, gotList := value.Items(natron)
	wantText, wantIsText := value.Text(salt)
	gotText, gotIsText := value.Text(natron)
	switch {
	case wantDict != nil && gotDict != nil:
		d.dicts(path, wantDict, gotDict)
	case wantList && gotList && len(wantItems) == len(gotItems):
		for i := range wantItems {
			d.values(append(path, strconv.Itoa(i)), wantItems[i], gotItems[i])
		}
	case wantIsText && gotIsText: // Salt's cache keeps bytes as text
		if wantText != gotText {
			d.add(path, Changed)
		}
	case value.TypeName(salt) != value.TypeName(natron) || !value.Equal(salt, natron) && value.Repr(salt) != value.Repr(natron): // nan is not equal to itself
		d.add(path, Changed)
	}
}

// matter reports whether any of the differences would change what a state does with a key.
func matter(all []Difference) bool {
	return slices.ContainsFunc(all, func(d Difference) bool { return d.Change != Reordered && d.Change != Unsteady })
}
