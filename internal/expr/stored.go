package expr

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"penstock/internal/rawjson"
)

// AppendStored adds the value in a form that FromStored reads. Unlike JSON, it keeps a string that is not UTF-8. Null adds nothing.
func (v Value) AppendStored(dst []byte) []byte {
	switch v.kind {
	case Null:
		return dst
	case String:
		return append(append(dst, '"'), v.text...)
	}
	return v.AppendJSON(dst)
}

// FromStored takes all that one AppendStored added. The result refers to those bytes.
func FromStored(stored []byte) Value {
	if len(stored) > 0 && stored[0] == '"' {
		return Text(rawjson.View(stored[1:]))
	}
	return fromRaw(rawjson.View(stored))
}

// AppendStored adds the total in a form that ReadStored reads. Equal totals give the same bytes.
func (t *Total) AppendStored(dst []byte) []byte {
	t.sum.Reduce(&t.sum)
	dst = kbin.AppendVarint(kbin.AppendBool(kbin.AppendVarlong(dst, t.count), t.sum.Negative), t.sum.Exponent)
	return kbin.AppendCompactBytes(dst, t.sum.Coeff.Bytes())
}

// ReadStored replaces the total.
func (t *Total) ReadStored(src *kbin.Reader) {
	t.count, t.sum.Negative, t.sum.Exponent = src.Varlong(), src.Bool(), src.Varint()
	t.sum.Coeff.SetBytes(src.CompactBytes())
}
