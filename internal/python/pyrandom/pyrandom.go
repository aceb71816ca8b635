// Package pyrandom is the Mersenne Twister MT19937, seeded as Python seeds it, so
// that a template's seed draws the same numbers as under Salt.
package pyrandom

import (
	"crypto/sha512"
	"encoding/binary"
	"math/bits"
	"slices"
)

// MaxRange is the most numbers to draw from.
const MaxRange = 1<<32 - 1

// Source is one sequence of numbers.
type Source struct {
	state [624]uint32
	index int
}

// FromInt is random.Random(seed).
func FromInt(seed uint64) *Source { return fromBytes(binary.BigEndian.AppendUint64(nil, seed)) }

// FromText is random.Random(seed).
func FromText(seed string) *Source {
	digest := sha512.Sum512([]byte(seed))
	return fromBytes(append([]byte(seed), digest[:]...))
}

// fromBytes takes a big-endian number.
func fromBytes(number []byte) *Source {
	slices.Reverse(number)
	var key []uint32
	for word := range slices.Chunk(number, 4) {
		key = append(key, binary.LittleEndian.Uint32(append(word, 0, 0, 0)))
	}
	for len(key) > 1 && key[len(key)-1] == 0 {
		key = key[:len(key)-1]
	}
	t := &Source{}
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
	for k := range max(len(s), len(key)) {
		mix(1664525, key[k%len(key)]+uint32(k%len(key)))
	}
	for range len(s) - 1 {
		mix(1566083941, -uint32(i))
	}
	s[0] = 1 << 31
	return t
}

func (t *Source) next() uint32 {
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

// Below is random.randrange(n), for n from 1 to MaxRange.
func (t *Source) Below(n int) int {
	for {
		if r := int(t.next() >> (32 - bits.Len(uint(n)))); r < n {
			return r
		}
	}
}
