package simulation

import (
	"flag"
	"testing"
	"testing/synctest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	faults    = flag.Int("faults", 10_000, "how many faults, over as many seeds as that takes")
	breaches  = flag.Int("breaches", 10, "stop after so many seeds have failed")
	trace     = flag.Bool("steps", false, "print what happens")
)

const faultsPerSeed = 50

// simulate runs one seed. The real clock stands still meanwhile, so that not even an event's stamp differs.
func simulate(t *testing.T, seed uint64) (digest uint64, err error) {
	synctest.Test(t, func(t *testing.T) {
		var log func(string, ...any)
		if *trace {
			log = t.Logf
		}
		w := newWorld(seed, log)
		err = w.run(faultsPerSeed)
		digest = w.trace.Sum64()
	})
	return digest, err
}

func TestThePromisesHoldUnderFaults(t *testing.T) {
	broken := 0
	for i := range uint64(max(*faults/faultsPerSeed, 1)) {
		if _, err := simulate(t, *firstSeed+i); err != nil {
			t.Errorf("%v; replay it with -seed %d -faults 1 -steps -v", err, *firstSeed+i)
			if broken++; broken == *breaches {
				return
			}
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	digests := map[uint64]bool{}
	for seed := range uint64(20) {
		first, _ := simulate(t, seed)
		if again, _ := simulate(t, seed); again != first {
			t.Errorf("the seed %d has gone two ways", seed)
		}
		digests[first] = true
	}
	if len(digests) < 20 {
		t.Error("two seeds have gone the same way")
	}
}

// These seeds meet cases that few others do: a receipt for two levels up, also over Salt's protocol, a record that comes again as it expires,
// and an unfinished one that expires before the index is lost.
func TestRareCases(t *testing.T) {
	for _, seed := range []uint64{150, 4956, 6331, 11715, 18837, 20120, 30330, 37357, 38831, 64380} {
		if _, err := simulate(t, seed); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}
