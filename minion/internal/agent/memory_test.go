package agent

import (
	"slices"
	"testing"
)

func TestOnlyUnchangedPagesAreReleased(t *testing.T) {
	const smaps = `1000-2000 r-xp 00000000 fe:00 7   /bin/minion
Anonymous:             0 kB
2000-3000 r--p 00001000 fe:00 7   /bin/minion
Anonymous:             4 kB
3000-4000 rw-p 00002000 fe:00 7   /bin/minion
Anonymous:             0 kB
4000-5000 r--p 00000000 00:00 0
Anonymous:             0 kB
5000-6000 r-xp 00000000 fe:00 8   /usr/bin/minion
Anonymous:             0 kB
`
	if got := cleanSpans(smaps, "/bin/minion"); !slices.Equal(got, []span{{0x1000, 0x2000}}) {
		t.Errorf("got %x", got)
	}
}
