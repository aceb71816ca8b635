package command

import (
	"strings"
	"testing"

	"github.com/natron-salt/natron/internal/cli"
)

func TestHelpHasExamplesAndPlainSwitches(t *testing.T) {
	for _, p := range programs() {
		var help strings.Builder
		p.run(t.Context(), []string{"--help"}, cli.Stdio{Out: &help, Err: &help})
		if !strings.Contains(help.String(), "\nExamples:\n") || strings.Contains(help.String(), "[=") {
			t.Errorf("natron %s --help:\n%s", p.name, &help)
		}
	}
}

func TestExamplesParse(t *testing.T) {
	for _, p := range programs() {
		for example := range strings.Lines(p.describe(t.Context()).Examples()) {
			c := p.describe(t.Context())
			arguments, isOwn := strings.CutPrefix(example, c.Name)
			if err := c.Flags.Parse(strings.Fields(arguments)); err != nil || !isOwn {
				t.Errorf("%q is no call of %s: %v", example, c.Name, err)
			}
		}
	}
}
