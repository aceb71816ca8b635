package value

import (
	"math"
	"testing"
)

func TestReprIsPythons(t *testing.T) {
	loop := NewList(1)
	loop.Append(loop)
	for want, v := range map[string]any{
		`{'a': "it's", 1: (1,)}`:    NewDict("a", "it's", 1, Tuple{1}),
		`[1e+16, 1.5e-07, 3.0]`:     NewList(1e16, 1.5e-7, 3.0),
		`b'\xff\n'`:                 Bytes("\xff\n"),
		`'é\x00\u200b'`:             "é\x00\u200b",
		`[1, [...]]`:                loop,
		`{'a': [1], 'b': None}`:     Of(map[string]any{"b": nil, "a": []uint8Like{1}}),
		`[True, None, -inf, '\'"']`: NewList(true, nil, math.Inf(-1), `'"`),
	} {
		if got := Repr(v); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

type uint8Like uint8

func TestEqualNumbersAreOneKey(t *testing.T) {
	for _, padding := range []int{0, 2 * scanLimit} {
		d := NewDict(1, "int")
		for i := range padding {
			d.Set(i+2, i)
		}
		d.Set(1.0, "float")
		d.Set(true, "bool")
		if k, v := d.At(0); d.Len() != padding+1 || k != 1 || v != "bool" {
			t.Errorf("got %s", Repr(d))
		}
		d.Delete(1)
		if padding > 0 && d.Get(3) != 1 {
			t.Errorf("after a deletion: %s", Repr(d))
		}
	}
}

func TestCopySharesNothing(t *testing.T) {
	d := NewDict("a", NewList(NewDict("b", 1)))
	c := d.Copy()
	c.Get("a").(*List).Items[0].(*Dict).Set("b", 2)
	if got := Repr(d); got != "{'a': [{'b': 1}]}" || Equal(d, c) {
		t.Errorf("the original became %s", got)
	}
}
