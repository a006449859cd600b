package format

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/big"
	"strconv"
	"strings"
)

// The functions here take a changed value from JSON, and give its type's empty value for null.

// exactNumber refuses a number whose digits would take long to work out.
func exactNumber(value any) (*big.Rat, bool) {
	text, isNumber := value.(json.Number)
	if at := strings.IndexAny(string(text), "eE"); !isNumber || len(text) > 4*maxDecimalSize || at >= 0 && len(text)-at > len("e+308") {
		return nil, false
	}
	return new(big.Rat).SetString(string(text))
}

// wholeNumber gives value times factor, if that is whole. Null is zero.
func wholeNumber(value any, factor *big.Rat) (*big.Int, bool) {
	if value == nil {
		return new(big.Int), true
	}
	number, ok := exactNumber(value)
	if !ok || !number.Mul(number, factor).IsInt() {
		return nil, false
	}
	return number.Num(), true
}

func signedOf(value any, bits int) (int64, error) {
	number, ok := wholeNumber(value, big.NewRat(1, 1))
	if !ok || !fitsSigned(number, bits) {
		return 0, misfit(fmt.Sprintf("a whole number of %d bits", bits))
	}
	return number.Int64(), nil
}

func unsignedOf(value any, bits int) (uint64, error) {
	number, ok := wholeNumber(value, big.NewRat(1, 1))
	if !ok || number.Sign() < 0 || number.BitLen() > bits {
		return 0, misfit(fmt.Sprintf("a whole number of %d bits, and not negative", bits))
	}
	return number.Uint64(), nil
}

func fitsSigned(number *big.Int, bits int) bool { return signedBits(number) <= bits }

func signedBits(number *big.Int) int {
	if number.Sign() < 0 {
		return new(big.Int).Not(number).BitLen() + 1
	}
	return number.BitLen() + 1
}

// twosComplement takes at least size bytes, and never none, which Java does not read.
func twosComplement(number *big.Int, size int) []byte {
	size = max(size, (signedBits(number)+7)/8)
	if number.Sign() < 0 {
		number = new(big.Int).Add(number, new(big.Int).Lsh(big.NewInt(1), uint(8*size)))
	}
	return number.FillBytes(make([]byte, size))
}

func powerOfTen(exponent int) *big.Rat {
	return new(big.Rat).SetInt(new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(exponent)), nil))
}

// decimalOf gives a number with as few places as it needs.
func decimalOf(value any) (unscaled *big.Int, scale int, err error) {
	if number, ok := exactNumber(value); ok {
		scale, _ = number.FloatPrec()
	}
	unscaled, ok := wholeNumber(value, powerOfTen(scale))
	if !ok || scale > maxDecimalSize || !fitsSigned(unscaled, 8*maxDecimalSize) {
		return nil, 0, misfit("a number of at most 1000 bytes and 1000 places")
	}
	return unscaled, scale, nil
}

func floatOf(value any, bits int) (float64, error) {
	text, isNumber := value.(json.Number)
	switch value {
	case nil:
		return 0, nil
	case "NaN", "Infinity", "-Infinity":
		text, isNumber = json.Number(fmt.Sprint(value)), true
	}
	number, err := strconv.ParseFloat(string(text), bits)
	if !isNumber || err != nil {
		return 0, misfit(fmt.Sprintf("a floating-point number of %d bits", bits))
	}
	return number, nil
}

func boolOf(value any) (bool, error) {
	truth, ok := value.(bool)
	if !ok && value != nil {
		return false, misfit("true or false")
	}
	return truth, nil
}

func stringOf(value any) (string, error) {
	text, ok := value.(string)
	if !ok && value != nil {
		return "", misfit("a string")
	}
	return text, nil
}

func bytesOf(value any) ([]byte, error) {
	text, err := stringOf(value)
	if decoded, damage := base64.StdEncoding.DecodeString(text); err == nil && damage == nil {
		return decoded, nil
	}
	return nil, misfit("bytes in base64")
}
