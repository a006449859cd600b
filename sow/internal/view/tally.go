package view

import (
	"bytes"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"penstock/internal/expr"
	"penstock/sow/internal/maintain/state"
)

// tally is what one group has of one argument of its aggregates.
type tally struct {
	// kind is Count, Sum, which serves Avg too, or Min, which serves Max too.
	kind expr.Func
	arg  *expr.Expr

	count int64
	total expr.Total
	// These are stored values, and empty for null. The store has all the others, since any may take their place.
	least, greatest []byte

	key, value []byte
}

// newTallies gives the tallies that some calls need, and the one for each call.
func newTallies(calls []expr.Call) (distinct, byCall []*tally) {
	byCall = make([]*tally, len(calls))
	for i, call := range calls {
		if call.Arg == nil {
			continue
		}
		switch call.Func {
		case expr.Avg:
			call.Func = expr.Sum
		case expr.Max:
			call.Func = expr.Min
		}
		at := slices.IndexFunc(distinct, func(t *tally) bool { return t.kind == call.Func && t.arg.String() == call.Arg.String() })
		if at < 0 {
			at, distinct = len(distinct), append(distinct, &tally{kind: call.Func, arg: call.Arg})
		}
		byCall[i] = distinct[at]
	}
	return distinct, byCall
}

// argument is as much of a record's as the tally needs.
func (t *tally) argument(record *expr.Record) expr.Value {
	switch value := t.arg.Eval(record); {
	case value.IsNull():
		return value
	case t.kind == expr.Count:
		return expr.Int(1)
	case t.kind == expr.Sum:
		return value.AsNumber()
	default:
		return value.Canonical()
	}
}

func (t *tally) appendTo(dst []byte) []byte {
	switch t.kind {
	case expr.Count:
		return kbin.AppendVarlong(dst, t.count)
	case expr.Sum:
		return t.total.AppendStored(dst)
	}
	return kbin.AppendCompactBytes(kbin.AppendCompactBytes(dst, t.least), t.greatest)
}

// read empties the tally if src is at its end.
func (t *tally) read(src *kbin.Reader) {
	switch t.kind {
	case expr.Count:
		t.count = src.Varlong()
	case expr.Sum:
		t.total.ReadStored(src)
	default:
		t.least, t.greatest = src.CompactBytes(), src.CompactBytes()
	}
}

// take counts a stored argument in, with a step of 1, or out, with -1. The tally's keys in the store have that prefix.
func (t *tally) take(store state.Store, prefix, argument []byte, step int64) {
	switch {
	case t.kind == expr.Count:
		t.count += step
	case t.kind == expr.Min:
		t.takeValue(store, prefix, argument, step)
	case step > 0:
		t.total.Add(expr.FromStored(argument))
	default:
		t.total.Remove(expr.FromStored(argument))
	}
}

func (t *tally) takeValue(store state.Store, prefix, argument []byte, step int64) {
	value := expr.FromStored(argument)
	t.key = expr.AppendSortKey(append(t.key[:0], prefix...), value)
	stored, _ := store.Get(t.key)
	times := (&kbin.Reader{Src: stored}).Varlong() + step
	toLeast, toGreatest := expr.Compare(value, expr.FromStored(t.least)), expr.Compare(value, expr.FromStored(t.greatest))
	if times > 0 {
		t.value = append(kbin.AppendVarlong(t.value[:0], times), argument...)
		if store.Set(t.key, t.value); toLeast < 0 || len(t.least) == 0 {
			t.least = argument
		}
		if toGreatest > 0 {
			t.greatest = argument
		}
		return
	}
	if store.Delete(t.key); toLeast == 0 {
		t.least = firstValue(store.Range(t.key, expr.PrefixEnd(prefix)))
	}
	if toGreatest == 0 {
		t.greatest = firstValue(store.Backward(prefix, t.key))
	}
}

func firstValue(entries iter.Seq2[[]byte, []byte]) []byte {
	for _, stored := range entries {
		src := kbin.Reader{Src: stored}
		src.Varlong()
		return bytes.Clone(src.Src)
	}
	return nil
}

func (t *tally) result(of expr.Func) expr.Value {
	switch of {
	case expr.Count:
		return expr.Int(t.count)
	case expr.Sum:
		return t.total.Sum()
	case expr.Avg:
		return t.total.Average()
	case expr.Min:
		return expr.FromStored(t.least)
	default:
		return expr.FromStored(t.greatest)
	}
}
