package sourced

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"penstock/internal/expr"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/rowheader"
)

// statesFormat is the version of what keyStates keeps in its store. testdata/states1.txt is a sample.
const statesFormat = 1

// Each key in the store begins with one of these.
const (
	statesSpace    = 'k' // key: its keyState
	deadlinesSpace = 'd' // time, key: a row that expires
	evictableSpace = 'e' // time, key: a deleted row, which matters until then
)

// savedStates is what keyStates has beside its store.
type savedStates struct {
	Level       level `json:"level"`
	EvictedUpTo int64 `json:"evicted_up_to"`
	HasMerged   bool  `json:"has_merged"`
}

func (k *keyState) appendTo(dst []byte) []byte {
	dst = append(kbin.AppendBool(kbin.AppendUint32(dst, k.digest), k.noted), byte(k.Kind))
	for _, number := range [...]int64{int64(k.Source), int64(k.Number), k.Offset, k.Time, k.DeletedAt, k.UnversionedAt} {
		dst = kbin.AppendVarlong(dst, number)
	}
	if d := k.details; d != nil {
		dst = kbin.AppendVarintString(kbin.AppendVarintString(kbin.AppendVarlong(dst, d.deadline), d.ownTTL), string(d.keySchema))
		dst = d.version.AppendStored(kbin.AppendVarintBytes(dst, d.value))
	}
	return dst
}

// readKeyState refers to the bytes that it is given.
func readKeyState(key string, stored []byte) *keyState {
	src := kbin.Reader{Src: stored}
	k := &keyState{key: key, digest: src.Uint32(), noted: src.Bool()}
	k.Kind, k.Source, k.Number = applied.Kind(src.Int8()), src.Varint(), src.Varint()
	k.Offset, k.Time, k.DeletedAt, k.UnversionedAt = src.Varlong(), src.Varlong(), src.Varlong(), src.Varlong()
	if len(src.Src) > 0 {
		k.details = &details{deadline: src.Varlong(), ownTTL: src.VarintString(), keySchema: rowheader.KeySchema(src.VarintString()), value: src.VarintBytes()}
		k.details.version = expr.FromStored(src.Src)
	}
	return k
}
