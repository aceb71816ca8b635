package store

import "testing"

func TestAPeersNumberNeverTranslatesPastWhatItHad(t *testing.T) {
	var places peerPlaces
	const pulls = 20 * maxPlacePairs
	for i := uint64(1); i <= pulls; i++ {
		places.note(Hint{Boot: "a", Seq: 10 * i}, i)
	}
	if n := len(places.find("a").pairs); n > maxPlacePairs {
		t.Errorf("%d pairs are kept", n)
	}
	for theirs := uint64(10); theirs <= 10*pulls; theirs += 7 {
		ours, known := places.ours(Hint{Boot: "a", Seq: theirs})
		exact, recent := theirs/10, theirs/10 > pulls-maxPlacePairs/2
		if !known || ours > exact || recent && ours != exact {
			t.Fatalf("%d gives %d, %v; the peer had %d", theirs, ours, known, exact)
		}
	}
	for _, unknown := range []Hint{{Boot: "a", Seq: 9}, {Boot: "b", Seq: 100}} {
		if ours, known := places.ours(unknown); known {
			t.Errorf("%v gives %d", unknown, ours)
		}
	}
}
