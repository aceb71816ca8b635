package cache

import "testing"

func held(c *LRU[rune, int]) (keys string) {
	for _, key := range "abcdef" {
		if c.entries.Contains(key) {
			keys += string(key)
		}
	}
	return keys
}

func TestOnlyTheLeastRecentlyUsedAreEvicted(t *testing.T) {
	c := New[rune, int](10)
	for _, step := range []struct {
		do   func()
		want string
	}{
		{func() { c.Add('a', 1, 4); c.Add('b', 2, 3); c.Add('c', 3, 3) }, "abc"},
		{func() { c.Get('a'); c.Add('d', 4, 2) }, "acd"},
		{func() { c.Add('a', 5, 1); c.Add('e', 6, 4) }, "acde"}, // the old cost of a is refunded
		{func() { c.Add('c', 7, 11) }, "ade"},                   // too large, and the old value must not stay
		{func() { c.Clear(); c.Add('f', 8, 10) }, "f"},
	} {
		step.do()
		if got := held(c); got != step.want {
			t.Fatalf("it holds %s, want %s", got, step.want)
		}
	}
	if kept, added := c.GetOrAdd('f', 9, 1), c.GetOrAdd('a', 10, 1); kept != 8 || added != 10 {
		t.Errorf("GetOrAdd gives %d and %d", kept, added)
	}
}
