package zeromq

import (
	"testing"
	"time"
)

func TestAMoveThatLeadsBackIsRepeatedAFewTimes(t *testing.T) {
	var d departure
	for try := range maxMoveTries {
		if !d.due("a") {
			t.Fatalf("it stays with the master at fault after %d moves", try)
		}
	}
	if d.due("a") || d.due("b") {
		t.Error("it goes on moving without a pause")
	}
	d.at = d.at.Add(-movePause - time.Second)
	if !d.due("b") || d.due("a") {
		t.Error("after the pause it must leave the next master at fault, and then wait")
	}
}
