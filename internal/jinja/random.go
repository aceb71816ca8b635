package jinja

import (
	"hash/fnv"
	"math/bits"
	"math/rand/v2"

	"github.com/natron-salt/natron/internal/value"
)

// twister is the Mersenne Twister MT19937, seeded as Python seeds it, so that a
// template's seed picks the same items as under Salt.
type twister struct {
	state [624]uint32
	index int
}

func newTwister(seed uint64) *twister {
	key := []uint32{uint32(seed)}
	if seed>>32 != 0 {
		key = append(key, uint32(seed>>32))
	}
	t := &twister{}
	s, i := &t.state, 1
	s[0] = 19650218
	for i := 1; i < len(s); i++ {
		s[i] = 1812433253*(s[i-1]^s[i-1]>>30) + uint32(i)
	}
	mix := func(factor, addend uint32) {
		s[i] = (s[i] ^ (s[i-1]^s[i-1]>>30)*factor) + addend
		if i++; i == len(s) {
			s[0], i = s[len(s)-1], 1
		}
	}
	for k := range len(s) {
		mix(1664525, key[k%len(key)]+uint32(k%len(key)))
	}
	for range len(s) - 1 {
		mix(1566083941, -uint32(i))
	}
	s[0] = 1 << 31
	return t
}

func (t *twister) next() uint32 {
	s, i := &t.state, t.index
	t.index = (i + 1) % len(s)
	y := s[i]&(1<<31) | s[t.index]&(1<<31-1)
	s[i] = s[(i+397)%len(s)] ^ y>>1 ^ y&1*0x9908b0df
	y = s[i]
	y ^= y >> 11
	y ^= y << 7 & 0x9d2c5680
	y ^= y << 15 & 0xefc60000
	return y ^ y>>18
}

func (t *twister) below(n int) int {
	for {
		if r := int(t.next() >> (32 - bits.Len(uint(n)))); r < n {
			return r
		}
	}
}

// sample is random.sample. Python hashes a seed that is text differently in each
// process; here it always picks the same items.
func (r *run) sample(pool []any, size int, seed any) *value.List {
	if size < 0 || size > len(pool) {
		fail("Sample larger than population or is negative")
	}
	below := rand.IntN
	if n, ok := smallInt(seed); ok {
		below = newTwister(uint64(max(n, -n))).below
	} else if seed != nil {
		h := fnv.New64a()
		h.Write([]byte(r.str(seed)))
		below = newTwister(h.Sum64()).below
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
