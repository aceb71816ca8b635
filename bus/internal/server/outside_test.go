package server

import "testing"

func TestAnOutsideClusterMustTakeBatchesWithIDs(t *testing.T) {
	for version, want := range map[string]bool{"2.11.9": true, "2.12.0": true, "2.12.1": false, "2.13.0-RC.1": false, "3.0.0": false} {
		if tooOld(version) != want {
			t.Errorf("%s is too old: %t", version, !want)
		}
	}
}
