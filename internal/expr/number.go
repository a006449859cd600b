package expr

import (
	"cmp"
	"math"
	"math/bits"
	"strconv"
	"strings"
)

const (
	// wide, as a Value's exponent, marks a number that only its text can hold.
	wide = math.MinInt32
	// maxNarrowExponent keeps narrow numbers well inside the range of arithmetic.
	maxNarrowExponent = 400
	// maxPadding is the most zeros that are written out in place of an exponent.
	maxPadding = 40
)

// narrow is a number whose digits fit in 64 bits.
func narrow(coefficient int64, exponent int32) Value {
	return Value{kind: Number, coefficient: coefficient, exponent: exponent}
}

// parseNumber takes text that numberLength accepts whole.
func parseNumber(text string) Value {
	var magnitude uint64
	exponent, inFraction := 0, false
	for at := range len(text) {
		switch c := text[at]; {
		case c-'0' <= 9:
			if magnitude > math.MaxInt64/10 {
				return Value{kind: Number, text: text, exponent: wide}
			}
			if magnitude = magnitude*10 + uint64(c-'0'); inFraction {
				exponent--
			}
		case c == '.':
			inFraction = true
		case c|0x20 == 'e':
			written, _ := strconv.ParseInt(text[at+1:], 10, 32) // too large a one comes back as the limit
			return fit(text, magnitude, exponent+int(written))
		}
	}
	return fit(text, magnitude, exponent)
}

func fit(text string, magnitude uint64, exponent int) Value {
	if magnitude > math.MaxInt64 || exponent > maxNarrowExponent || exponent < -maxNarrowExponent {
		return Value{kind: Number, text: text, exponent: wide}
	}
	number := Value{kind: Number, text: text, coefficient: int64(magnitude), exponent: int32(exponent)}
	if text[0] == '-' {
		number.coefficient = -number.coefficient
	}
	return number
}

// numberLength measures the decimal number with which text begins. Beyond what
// JSON allows, it takes a plus sign, leading zeros, and a point at either end.
func numberLength(text string) int {
	skipSign := func(at int) int {
		if at < len(text) && (text[at] == '-' || text[at] == '+') {
			return at + 1
		}
		return at
	}
	skipDigits := func(at int) int {
		for at < len(text) && text[at]-'0' <= 9 {
			at++
		}
		return at
	}
	start := skipSign(0)
	end := skipDigits(start)
	if end < len(text) && text[end] == '.' {
		start, end = start+1, skipDigits(end+1)
	}
	if end == start {
		return 0
	}
	if end < len(text) && text[end]|0x20 == 'e' {
		if from := skipSign(end + 1); skipDigits(from) > from {
			return skipDigits(from)
		}
	}
	return end
}

// AsNumber is a number itself, the number that a string spells, or else null.
func (v Value) AsNumber() Value {
	if v.kind == Number {
		return v
	}
	if v.kind != String || v.text == "" || numberLength(v.text) != len(v.text) {
		return Value{}
	}
	number := parseNumber(v.text)
	if number.exponent != wide {
		return narrow(number.coefficient, number.exponent) // the spelling may not be JSON's
	}
	if d := number.digits(); !d.overflows {
		return parseNumber(string(d.append(nil)))
	}
	return Value{}
}

// Int64 is the value of a whole number that fits.
func (v Value) Int64() (int64, bool) {
	if v.kind != Number {
		return 0, false
	}
	if v.exponent == 0 {
		return v.coefficient, true
	}
	d := v.digits()
	n, err := strconv.ParseInt(string(d.append(nil)), 10, 64)
	if err != nil {
		return 0, false
	}
	return n, true
}

// scale multiplies by a power of ten, and reports whether the result fits.
func scale(coefficient int64, power int32) (int64, bool) {
	for ; power > 0 && coefficient != 0; power-- {
		if coefficient > math.MaxInt64/10 || coefficient < math.MinInt64/10 {
			return coefficient, false
		}
		coefficient *= 10
	}
	return coefficient, true
}

// align gives two narrow numbers the same exponent, if they then fit.
func align(a, b Value) (x, y int64, exponent int32, ok bool) {
	if a.exponent == wide || b.exponent == wide {
		return 0, 0, 0, false
	}
	exponent = min(a.exponent, b.exponent)
	x, xFits := scale(a.coefficient, a.exponent-exponent)
	y, yFits := scale(b.coefficient, b.exponent-exponent)
	return x, y, exponent, xFits && yFits
}

func product(a, b int64) (int64, bool) {
	high, _ := bits.Mul64(magnitude(a), 2*magnitude(b))
	return a * b, high == 0 && b != math.MinInt64
}

func magnitude(n int64) uint64 {
	if n < 0 {
		return -uint64(n)
	}
	return uint64(n)
}

func compareNumbers(a, b Value) int {
	if a.exponent == b.exponent && a.exponent != wide {
		return cmp.Compare(a.coefficient, b.coefficient)
	}
	if x, y, _, ok := align(a, b); ok {
		return cmp.Compare(x, y)
	}
	x, y := a.digits(), b.digits()
	if x.sign != y.sign {
		return cmp.Compare(x.sign, y.sign)
	}
	return x.sign * cmp.Or(cmp.Compare(x.point(), y.point()), strings.Compare(x.significant, y.significant))
}

// digits is a number of any size: sign × significant × 10^exponent.
type digits struct {
	sign int
	// significant has no zero at either end.
	significant string
	exponent    int
	// overflows says that the exponent, as written, did not fit in 32 bits.
	overflows bool
}

func (v Value) digits() digits {
	d, text := digits{sign: 1}, v.text
	if text == "" {
		text, d.exponent = strconv.FormatInt(v.coefficient, 10), int(v.exponent)
	}
	if text[0] == '-' {
		d.sign = -1
	}
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		written, err := strconv.ParseInt(text[at+1:], 10, 32)
		text, d.exponent, d.overflows = text[:at], int(written), err != nil
	}
	whole, fraction, _ := strings.Cut(text, ".")
	padded := strings.TrimLeft(whole+fraction, "+-0")
	if d.significant = strings.TrimRight(padded, "0"); d.significant == "" {
		return digits{overflows: d.overflows}
	}
	d.exponent += len(padded) - len(d.significant) - len(fraction)
	return d
}

// point is how many digits stand before the decimal point.
func (d digits) point() int { return len(d.significant) + d.exponent }

// append writes the one spelling of the number. Keys hold it, so it must never change.
func (d digits) append(dst []byte) []byte {
	if d.sign == 0 {
		return append(dst, '0')
	}
	if d.sign < 0 {
		dst = append(dst, '-')
	}
	switch point := d.point(); {
	case d.exponent > maxPadding || point < -maxPadding:
		return strconv.AppendInt(append(append(dst, d.significant...), 'e'), int64(d.exponent), 10)
	case d.exponent >= 0:
		return appendZeros(append(dst, d.significant...), d.exponent)
	case point > 0:
		return append(append(append(dst, d.significant[:point]...), '.'), d.significant[point:]...)
	default:
		return append(appendZeros(append(dst, "0."...), -point), d.significant...)
	}
}

func appendZeros(dst []byte, count int) []byte {
	for range count {
		dst = append(dst, '0')
	}
	return dst
}
