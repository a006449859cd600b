package expr

import (
	"math"

	"github.com/cockroachdb/apd/v3"
)

// Arithmetic is decimal. Each operator tries 64 bits first, and then apd.
const (
	// precision holds the product of any two 64-bit integers.
	precision = 38
	// quotientPrecision holds any 64-bit integer.
	quotientPrecision = 20
	// maxScale bounds the digits of an operand or a result, and its power of ten either way.
	maxScale = 1000
	// exactPrecision holds every digit between the largest and the smallest operand.
	exactPrecision = 4 * maxScale
)

// operator takes two numbers.
type operator func(a, b Value) Value

type wideOperator func(c *apd.Context, result, x, y *apd.Decimal) (apd.Condition, error)

func add(a, b Value) Value {
	if x, y, exponent, ok := align(a, b); ok && (x+y > x) == (y > 0) {
		return narrow(x+y, exponent)
	}
	return calculate((*apd.Context).Add, precision, a, b)
}

func subtract(a, b Value) Value {
	if x, y, exponent, ok := align(a, b); ok && (x-y < x) == (y > 0) {
		return narrow(x-y, exponent)
	}
	return calculate((*apd.Context).Sub, precision, a, b)
}

func multiply(a, b Value) Value {
	if exponent := int(a.exponent) + int(b.exponent); exponent >= -maxNarrowExponent && exponent <= maxNarrowExponent {
		if coefficient, ok := product(a.coefficient, b.coefficient); ok {
			return narrow(coefficient, int32(exponent))
		}
	}
	return calculate((*apd.Context).Mul, precision, a, b)
}

func divide(a, b Value) Value {
	if x, y, _, ok := align(a, b); ok && y != 0 && x != math.MinInt64 {
		for exponent := int32(0); ok; exponent-- {
			if x%y == 0 {
				return narrow(x/y, exponent)
			}
			x, ok = scale(x, 1)
		}
	}
	return calculate((*apd.Context).Quo, quotientPrecision, a, b)
}

func remainder(a, b Value) Value {
	if x, y, exponent, ok := align(a, b); ok && y != 0 {
		return narrow(x%y, exponent)
	}
	return calculate((*apd.Context).Rem, exactPrecision, a, b)
}

func negate(v Value) Value {
	if v.exponent != wide && v.coefficient != math.MinInt64 {
		return narrow(-v.coefficient, v.exponent)
	}
	d := v.digits()
	if d.sign = -d.sign; !d.inRange() {
		return Value{}
	}
	return parseNumber(string(d.append(nil)))
}

// round goes half away from zero. places may be negative.
func round(v Value, places int64) Value {
	var number apd.Decimal
	if !v.toDecimal(&number) {
		return Value{}
	}
	exponent := int32(-min(max(places, -2*maxScale), 2*maxScale))
	if number.Exponent < exponent {
		if _, err := rounding(exactPrecision).Quantize(&number, &number, exponent); err != nil {
			return Value{}
		}
	}
	return nullIfOutOfRange(fromDecimal(&number))
}

func rounding(digits uint32) *apd.Context {
	return &apd.Context{Precision: digits, MaxExponent: apd.MaxExponent, MinExponent: apd.MinExponent, Traps: apd.DefaultTraps, Rounding: apd.RoundHalfUp}
}

// calculate gives null for a division by zero, and for what is out of range.
func calculate(operation wideOperator, digits uint32, a, b Value) Value {
	var result, x, y apd.Decimal
	if !a.toDecimal(&x) || !b.toDecimal(&y) {
		return Value{}
	}
	if _, err := operation(rounding(digits), &result, &x, &y); err != nil {
		return Value{}
	}
	return nullIfOutOfRange(fromDecimal(&result))
}

func (d digits) inRange() bool {
	return !d.overflows && len(d.significant) <= maxScale && d.point() <= maxScale && d.point() > -maxScale
}

// nullIfOutOfRange holds a number to the range of arithmetic.
func nullIfOutOfRange(v Value) Value {
	if v.exponent == wide && !v.digits().inRange() {
		return Value{}
	}
	return v
}

// toDecimal reports whether v is a number in the range of arithmetic.
func (v Value) toDecimal(number *apd.Decimal) bool {
	if v.kind != Number {
		return false
	}
	if v.exponent != wide {
		number.SetFinite(v.coefficient, v.exponent)
		return true
	}
	d := v.digits()
	if !d.inRange() {
		return false
	}
	number.Form, number.Negative, number.Exponent = apd.Finite, d.sign < 0, int32(d.exponent)
	_, ok := number.Coeff.SetString("0"+d.significant, 10)
	return ok
}

func fromDecimal(number *apd.Decimal) Value {
	return parseNumber(string(Value{text: number.Text('e')}.digits().append(nil)))
}

// Total is an exact sum, from which numbers can be taken out again. It reads
// strings as numbers, and skips all that arithmetic would make null. The zero
// Total is empty. Do not copy one that is in use.
type Total struct {
	sum   apd.Decimal
	count int64
}

// Add adds v.
func (t *Total) Add(v Value) { t.change((*apd.Context).Add, v, 1) }

// Remove undoes an Add of an equal value.
func (t *Total) Remove(v Value) { t.change((*apd.Context).Sub, v, -1) }

func (t *Total) change(operation wideOperator, v Value, count int64) {
	var number apd.Decimal
	if v.AsNumber().toDecimal(&number) {
		_, _ = operation(&apd.BaseContext, &t.sum, &t.sum, &number) // it never rounds, and no sum leaves its range
		t.count += count
	}
}

// Sum is null if the total holds no number.
func (t *Total) Sum() Value {
	if t.count == 0 {
		return Value{}
	}
	return fromDecimal(&t.sum)
}

// Average is Sum divided by Count.
func (t *Total) Average() Value {
	if t.count == 0 {
		return Value{}
	}
	return divide(t.Sum(), Int(t.count))
}
