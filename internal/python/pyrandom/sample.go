package pyrandom

import (
	"crypto/sha512"
	"fmt"
	"math/rand/v2"
)

// Sample is random.sample as Salt calls it, and reorders pool. The seed is nil, an int, or a string,
// of which Salt takes the SHA-512. The size must be from 0 to the length of pool.
func Sample[T any](pool []T, size int, seed any) []T {
	below := rand.IntN
	switch seed := seed.(type) {
	case int:
		below = FromInt(uint64(max(seed, -seed))).Below
	case string:
		below = FromText(fmt.Sprintf("%x", sha512.Sum512([]byte(seed)))).Below
	}
	// Python draws without replacement from a small pool, and retries on a large one.
	small := 21
	if size > 5 {
		table := 1
		for table < size*3 {
			table *= 4
		}
		small += table
	}
	picked, taken := make([]T, 0, size), map[int]bool{}
	for n := len(pool); len(picked) < size; {
		j := below(n)
		if !taken[j] {
			picked = append(picked, pool[j])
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
