package pkgs

import (
	"cmp"
	"strings"
	"testing"
)

func TestVersionsSortAsThePackageManagersDo(t *testing.T) {
	for name, c := range map[string]struct {
		compare   func(a, b string) int
		ascending string
	}{
		"dpkg": {
			compareDeb, "1.0~~ 1.0~rc1 1.0 1.0-1~bpo1 1.0-1 1.0-1+b1 1.0-10 1.0a 1.0+dfsg 1.0.1 1.9 1.10 1:0.1 2:0",
		},
		"rpm": {compareRPM, "1.0~rc1-1 1.0-1 1.0-1.el9 1.0-10 1.0^git1-1 1.0a-1 1.0.1-1 1.9-1 1.10-1 1:0.1-1"},
	} {
		versions := strings.Fields(c.ascending)
		for i, a := range versions {
			for j, b := range versions {
				if got := c.compare(a, b); cmp.Compare(got, 0) != cmp.Compare(i, j) {
					t.Errorf("%s: %s against %s gives %d", name, a, b, got)
				}
			}
		}
	}
}
