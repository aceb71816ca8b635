package store

import "testing"

func TestReadAheadGivesOnlyWhatFollowsARecordOfTheSameFilter(t *testing.T) {
	var ahead readAhead
	data := make([]byte, readAheadBytes)
	read := []Record{{Seq: 3, Data: data}, {Seq: 5, Data: data}, {Seq: 9, Data: data}}
	ahead.keep("a", read)
	read[1].Seq = 0 // the caller owns its slice
	if rest := ahead.rest("a", 3); len(rest) != 2 || rest[0].Seq != 5 || rest[1].Seq != 9 {
		t.Errorf("after 3 come %v", rest)
	}
	if ahead.rest("b", 3) != nil || ahead.rest("a", 1) != nil || ahead.rest("a", 9) != nil {
		t.Error("it answers for another filter, from before the batch, or from its end")
	}
	if ahead.rest("a", 3) != nil {
		t.Error("a batch that was read to its end is still kept")
	}
	for range 2 * readAheadBatches {
		ahead.keep("a", read)
	}
	if len(ahead.batches) != readAheadBatches {
		t.Errorf("%d batches are kept", len(ahead.batches))
	}
}
