package minion

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/states"
)

// harmless are Salt's arguments that a state function may leave out.
var harmless = strings.Fields(`
	require saltenv sfun
	use_vt
	allow_all_external allow_external allow_unverified download_cache process_dependency_links
	watch_flags`) // by line: the engine's; for the log; gone from pip itself; for Gentoo

// An argument that a function does not know is dropped with a warning. So each one that Salt acts on must be
// implemented, handed on, or refused through Lacks.
func TestNoArgumentOfSaltIsDropped(t *testing.T) {
	text, err := os.ReadFile("testdata/salt_state_arguments.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range strings.Split(strings.TrimSpace(string(text)), "\n")[1:] {
		words := strings.Fields(line)
		f, ok := states.Table().Lookup(words[0])
		if !ok {
			t.Fatalf("there is no %s", words[0])
		}
		handsOn := f.TakesKeywords() && !strings.HasPrefix(f.Name, "file.") // those take variables for templates
		for _, argument := range words[1:] {
			if !f.Knows(argument) && !handsOn && !slices.Contains(harmless, argument) {
				t.Errorf("%s drops %s", words[0], argument)
			}
		}
	}
}

// Salt hands these on to its package modules, where they are on by default.
func TestSwitchesThatCannotBeTurnedOffAreRefused(t *testing.T) {
	for name, argument := range map[string]string{"pkg.uptodate": "obsoletes", "pkgrepo.managed": "strict_config"} {
		f, _ := states.Table().Lookup(name)
		if f.Lacked(value.NewDict(argument, false)) == nil || f.Lacked(value.NewDict(argument, true)) != nil {
			t.Errorf("%s must refuse %s: False, and take True", name, argument)
		}
	}
}
