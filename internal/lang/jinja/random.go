package jinja

import (
	"crypto/sha512"
	"fmt"
	"math/rand/v2"

	"github.com/natron-salt/natron/internal/python/pyrandom"
	"github.com/natron-salt/natron/internal/python/value"
)

// sample is random.sample. Salt seeds it with the SHA-512 of a text, and takes no number.
func (r *run) sample(pool []any, size int, seed any) *value.List {
	if size < 0 || size > len(pool) {
		fail("Sample larger than population or is negative")
	}
	below := rand.IntN
	if n, ok := smallInt(seed); ok {
		below = pyrandom.FromInt(uint64(max(n, -n))).Below
	} else if seed != nil {
		below = pyrandom.FromText(fmt.Sprintf("%x", sha512.Sum512([]byte(r.str(seed))))).Below
	}
	r.spend(stepCost * stepCost)
	// Python draws without replacement from a small pool, and retries on a large one.
	small := 21
	if size > 5 {
		table := 1
		for table < size*3 {
			table *= 4
		}
		small += table
	}
	picked, taken := value.NewList(), map[int]bool{}
	for n := len(pool); picked.Len() < size; {
		j := below(n)
		if !taken[j] {
			picked.Append(pool[j])
		}
		if len(pool) <= small {
			n--
			pool[j] = pool[n]
		} else {
			taken[j] = true
		}
	}
	return picked
}
