package yaml

import (
	"testing"

	"github.com/natron-salt/natron/internal/python/value"
)

func TestRecurringLoadsShareNothing(t *testing.T) {
	for range 4 {
		document, err := LoadRecurring("a: &l [1]\nb: *l", true)
		d := document.(*value.Dict)
		d.Get("a").(*value.List).Append(2)
		if got := value.Repr(d); err != nil || !d.Ordered || got != "{'a': [1, 2], 'b': [1, 2]}" {
			t.Fatalf("got %s, %v", got, err)
		}
	}
}
