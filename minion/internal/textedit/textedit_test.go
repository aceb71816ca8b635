package textedit

import (
	"testing"

	"github.com/natron-salt/natron/internal/lang/function"
)

func TestReplaceKeepsBytesThatAreNotUTF8(t *testing.T) {
	if got, err := (Replace{Pattern: `^b=\d`, Repl: "b=2", Flags: 8}).Apply("caf\xe9\nb=1\n\xff\n"); got != "caf\xe9\nb=2\n\xff\n" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

// Salt adds an indented line again at each run.
func TestLineIsAddedOnce(t *testing.T) {
	for _, edit := range []Line{
		{Mode: "ensure", After: "a"}, {Mode: "insert", After: "a"}, {Mode: "insert", Before: "c"}, {Mode: "insert", After: "a", Before: "c"},
	} {
		edit.Content, edit.Indent = function.Some("b"), true
		once, _ := edit.Apply("  a\n  c\n")
		if twice, err := edit.Apply(once); once != "  a\n  b\n  c\n" || twice != once || err != nil {
			t.Errorf("%+v gives %q, then %q, %v", edit, once, twice, err)
		}
	}
}

func TestAliasesKeepOtherLines(t *testing.T) {
	const others = "# note\nteam: a,\n\tb\nlist: :include:/etc/list\n"
	text := Aliases("root: old # why\n"+others).Set("root", "new")
	if targets := text.Targets(); text != "root: new # why\n"+others || targets["team"] != "a, b" || targets["list"] != ":include:/etc/list" {
		t.Errorf("got %q with %q", text, targets)
	}
}
