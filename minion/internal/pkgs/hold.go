package pkgs

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
)

// Hold is the outcome of holding or releasing one package.
type Hold struct {
	Name    string      `salt:"name"`
	Changes *value.Dict `salt:"changes"`
	Result  any         `salt:"result"` // nil in a dry run
	Comment string      `salt:"comment"`
}

// holdWords are Salt's words for a hold or a release, which differ by package manager.
type holdWords struct{ already, would, done, old, new string }

func (m *Manager) holdWords(hold bool) holdWords {
	words := holdWords{"is already set to be held", "is set to be held", "is now being held", "", "hold"}
	if !hold {
		words = holdWords{"is not being held", "is set to be unheld", "is no longer held", "hold", ""}
	}
	switch m.backend.(type) {
	case apt:
		words.old = "install"
		if !hold {
			words = holdWords{
				"is already set not to be held", "is set not to be held", "is no longer being held", "hold", "install",
			}
		}
	case zypper:
		if !hold {
			words.already = "was already unheld"
		}
	}
	return words
}

// isHeld looks a package up among the holds. With rpm, a hold covers every architecture.
func isHeld(held []string, name string) bool {
	name, _ = splitArch(name)
	return slices.Contains(held, name)
}

// Hold holds or releases packages. It reads the holds again afterwards, since
// dnf exits with 0 also when it has done nothing.
func (m *Manager) Hold(ctx context.Context, names []string, want, dry bool) ([]Hold, error) {
	held, err := m.Held(ctx)
	if err = cmp.Or(err, checkNames(names)); err != nil {
		return nil, err
	}
	words := m.holdWords(want)
	var outcomes []Hold
	for _, name := range names {
		say := func(what string) string { return fmt.Sprintf("Package %s %s.", name, what) }
		switch {
		case isHeld(held, name) == want:
			outcomes = append(outcomes, Hold{name, nil, true, say(words.already)})
		case dry:
			outcomes = append(outcomes, Hold{name, nil, nil, say(words.would)})
		default:
			if err := m.SetHeld(ctx, name, want); err != nil {
				return outcomes, err
			}
			if held, err = m.Held(ctx); err != nil {
				return outcomes, err
			}
			if isHeld(held, name) != want && !fnmatch.HasWildcard(name) {
				return outcomes, fmt.Errorf("the package manager left the hold of %s as it was; "+
					"check the name, and that the package is installed or on offer", name)
			}
			changes := value.NewDict("old", words.old, "new", words.new)
			outcomes = append(outcomes, Hold{name, changes, true, say(words.done)})
		}
	}
	return outcomes, nil
}
