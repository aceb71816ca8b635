package jinja

import (
	"errors"
	"math"
	"math/big"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
)

// maxIntDigits bounds the text of an integer, as Python does.
const maxIntDigits = 4300

func (r *run) binary(op string, a, b any) any {
	if value.IsNumber(a) && value.IsNumber(b) {
		return r.arithmetic(op, a, b)
	}
	r.needDefined(a)
	if format, ok := a.(string); ok && op == "%" {
		if r.isSafe(format) {
			b = r.escapeAll(b)
		}
		return r.markedLike(format, r.percent(format, b))
	}
	r.needDefined(b)
	switch op {
	case "+":
		if sum, ok := r.concatenate(a, b); ok {
			return sum
		}
	case "*":
		if product, ok := r.repeat(a, b); ok {
			return product
		}
		if product, ok := r.repeat(b, a); ok {
			return product
		}
	case "-":
		if _, ok := a.(*view); ok && iterable(b) {
			return r.setOperation("difference", a, b)
		}
	}
	fail("unsupported operand type(s) for %s: '%s' and '%s'", op, value.TypeName(a), value.TypeName(b))
	return nil
}

func (r *run) concatenate(a, b any) (any, bool) {
	x, isText := value.Text(a)
	items, isList := value.Items(a)
	if !isText && !isList {
		return nil, false
	}
	if kind := value.TypeName(a); kind != value.TypeName(b) {
		fail(`can only concatenate %s (not "%s") to %s`, kind, value.TypeName(b), kind)
	}
	if isList {
		more, _ := value.Items(b)
		r.reserve(len(items)+len(more), itemCost)
		return like(a, slices.Concat(items, more)), true
	}
	if y, isBytes := b.(value.Bytes); isBytes {
		r.reserve(1, len(x)+len(y))
		return value.Bytes(x) + y, true
	}
	return r.join([]any{a, b}, "", true), true
}

func (r *run) repeat(v, times any) (any, bool) {
	n, ok := smallInt(times)
	if !ok {
		return nil, false
	}
	if s, ok := v.(string); ok {
		return r.markedLike(s, r.repeated(s, n)), true
	}
	items, ok := value.Items(v)
	if len(items) == 0 {
		n = 0
	}
	r.reserve(n, len(items)*itemCost)
	return like(v, slices.Repeat(items, max(0, n))), ok
}

func (r *run) repeated(s string, n int) string {
	r.reserve(n, len(s))
	return strings.Repeat(s, max(0, n))
}

func toBig(v any) *big.Int {
	if n, ok := smallInt(v); ok {
		return big.NewInt(int64(n))
	}
	n, _ := v.(*big.Int)
	return n
}

// toFloat converts a number.
func toFloat(v any) float64 {
	if f, ok := v.(float64); ok {
		return f
	}
	if n, ok := smallInt(v); ok {
		return float64(n)
	}
	f, _ := toBig(v).Float64()
	if math.IsInf(f, 0) {
		fail("int too large to convert to float")
	}
	return f
}

// truncate is int(f).
func truncate(f float64) any {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		fail("cannot convert float %s to integer", value.Repr(f))
	}
	n, _ := big.NewFloat(f).Int(nil)
	return value.Int(n)
}

func (r *run) arithmetic(op string, a, b any) any {
	if (op == "/" || op == "//" || op == "%") && !value.Truth(b) {
		fail("division by zero")
	}
	x, xSmall := smallInt(a)
	y, ySmall := smallInt(b)
	if xSmall && ySmall && max(x, y) < math.MaxInt32 && min(x, y) > math.MinInt32 { // no overflow in 64 bits
		switch x, y := int64(x), int64(y); op {
		case "+":
			return fromInt64(x + y)
		case "-":
			return fromInt64(x - y)
		case "*":
			return fromInt64(x * y)
		case "%":
			return fromInt64((x%y + y) % y)
		case "//":
			return fromInt64((x - (x%y+y)%y) / y)
		case "/":
			return float64(x) / float64(y)
		}
	}
	if p, q := toBig(a), toBig(b); p != nil && q != nil && (op != "**" || q.Sign() >= 0) {
		r.spend(stepCost + p.BitLen() + q.BitLen())
		return bigArithmetic(op, p, q)
	}
	return floatArithmetic(op, toFloat(a), toFloat(b))
}

func fromInt64(n int64) any {
	if int64(int(n)) == n {
		return int(n)
	}
	return big.NewInt(n)
}

func bigArithmetic(op string, x, y *big.Int) any {
	z := new(big.Int)
	switch op {
	case "+":
		z.Add(x, y)
	case "-":
		z.Sub(x, y)
	case "*":
		z.Mul(x, y)
	case "/":
		f, _ := new(big.Rat).SetFrac(x, y).Float64()
		return f
	case "**":
		if x.BitLen() > 1 && (y.BitLen() > 20 || int64(x.BitLen()-1)*y.Int64() > MaxIntBits) {
			z.Lsh(big.NewInt(1), MaxIntBits)
		} else {
			z.Exp(x, y, nil)
		}
	default:
		rest := new(big.Int)
		if z.QuoRem(x, y, rest); rest.Sign() != 0 && rest.Sign() != y.Sign() {
			z.Sub(z, big.NewInt(1))
			rest.Add(rest, y)
		}
		if op == "%" {
			z = rest
		}
	}
	if z.BitLen() > MaxIntBits {
		fail("the integer would pass the size limit of %d bits", MaxIntBits)
	}
	return value.Int(z)
}

func floatArithmetic(op string, x, y float64) float64 {
	switch op {
	case "+":
		return x + y
	case "-":
		return x - y
	case "*":
		return x * y
	case "/":
		return x / y
	case "**":
		z := math.Pow(x, y)
		if (math.IsNaN(z) || math.IsInf(z, 0)) && x-x == 0 && y-y == 0 {
			fail("%s ** %s has no finite, real result", value.Repr(x), value.Repr(y))
		}
		return z
	}
	rest := math.Mod(x, y)
	quotient := (x - rest) / y
	if rest == 0 {
		rest = math.Copysign(0, y)
	} else if rest < 0 != (y < 0) {
		rest, quotient = rest+y, quotient-1
	}
	if op == "%" {
		return rest
	}
	if quotient == 0 {
		return math.Copysign(0, x/y)
	}
	return math.Round(quotient)
}

func (r *run) equal(a, b any) bool {
	switch x := a.(type) {
	case string:
		if y, ok := b.(string); ok {
			r.spend(len(x) / 64)
			return x == y
		}
	case *value.List:
		if y, ok := b.(*value.List); ok && x.Len() != y.Len() {
			return false
		}
	case *value.Dict:
		if y, ok := b.(*value.Dict); ok && x.Len() != y.Len() {
			return false
		}
	case *view:
		y, ok := b.(*view)
		return ok && x.dict.Len() == y.dict.Len() && !slices.ContainsFunc(r.items(x), func(item any) bool { return !r.contains(y, item) })
	}
	if x, y := blank(a), blank(b); x || y {
		return x && y
	}
	if value.TypeName(a) == value.TypeName(b) {
		r.weigh(a)
	}
	return value.Equal(a, b)
}

// same is Python's "is", with equal scalars counting as one object.
func same(a, b any) bool {
	x, xTuple := a.(value.Tuple)
	y, yTuple := b.(value.Tuple)
	if xTuple || yTuple {
		return xTuple && yTuple && len(x) == len(y) && (len(x) == 0 || &x[0] == &y[0])
	}
	return a == b
}

// order compares a and b, and reports false for a NaN.
func (r *run) order(a, b any) (int, bool) {
	r.needDefined(a)
	r.needDefined(b)
	r.spend(1)
	r.weigh(a)
	order, err := value.Compare(a, b)
	if errors.Is(err, value.ErrUnordered) {
		return 0, false
	}
	return must(order, err), true
}

func (r *run) relation(op string, a, b any) bool {
	switch op {
	case "==":
		return r.equal(a, b)
	case "!=":
		return !r.equal(a, b)
	case "in":
		return r.contains(b, a)
	case "not in":
		return !r.contains(b, a)
	}
	order, ok := r.order(a, b)
	return ok && (order < 0 && op[0] == '<' || order > 0 && op[0] == '>' || order == 0 && len(op) == 2)
}

func (r *run) contains(container, item any) bool {
	switch c := container.(type) {
	case string, value.Bytes:
		whole, _ := value.Text(c)
		part, _ := value.Text(item)
		if r.needDefined(item); value.TypeName(item) != value.TypeName(c) {
			fail("'in <string>' requires string as left operand, not %s", value.TypeName(item))
		}
		r.spend(len(whole) / 16)
		return strings.Contains(whole, part)
	case *value.Dict:
		return c.Has(r.key(item))
	case *saltTable:
		return c.has(r.str(item))
	case *view:
		if c.kind == "keys" || c.kind == "set" {
			return c.dict.Has(r.key(item))
		}
	}
	if items, isList := value.Items(container); isList {
		if found, decided := r.containsScalar(items, item); decided {
			return found
		}
	}
	if !iterable(container) {
		fail("argument of type '%s' is not iterable", value.TypeName(container))
	}
	next := r.iterate(container)
	for member, ok := next(); ok; member, ok = next() {
		if r.spend(1); r.equal(member, item) {
			return true
		}
	}
	return false
}

// containsScalar is the quick way to look for a string or an integer among its like.
func (r *run) containsScalar(items []any, item any) (found, decided bool) {
	switch wanted := item.(type) {
	case string:
		r.spend(len(items) * (1 + len(wanted)/64))
		return containsLike(items, wanted)
	case int:
		r.spend(len(items))
		return containsLike(items, wanted)
	}
	return false, false
}

func containsLike[T comparable](items []any, wanted T) (found, decided bool) {
	for _, item := range items {
		if like, isLike := item.(T); !isLike || like == wanted {
			return isLike, isLike
		}
	}
	return false, true
}

// sorted returns items in the stable order of their keys.
func (r *run) sorted(items []any, key func(any) any, reverse bool) []any {
	type keyed struct{ key, item any }
	pairs := make([]keyed, len(items))
	for i, item := range items {
		pairs[i] = keyed{key(item), item}
	}
	slices.SortStableFunc(pairs, func(a, b keyed) int {
		order, _ := r.order(a.key, b.key)
		if reverse {
			return -order
		}
		return order
	})
	for i, pair := range pairs {
		items[i] = pair.item
	}
	return items
}
