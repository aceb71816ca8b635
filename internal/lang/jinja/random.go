package jinja

import (
	"github.com/natron-salt/natron/internal/python/pyrandom"
	"github.com/natron-salt/natron/internal/python/value"
)

// sample is random.sample.
func (r *run) sample(pool []any, size int, seed any) *value.List {
	if size < 0 || size > len(pool) {
		fail("Sample larger than population or is negative")
	}
	r.spend(stepCost * stepCost)
	if n, ok := smallInt(seed); ok {
		seed = n
	} else if seed != nil {
		seed = r.str(seed)
	}
	return value.NewList(pyrandom.Sample(pool, size, seed)...)
}
