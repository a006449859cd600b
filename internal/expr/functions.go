package expr

import (
	"math"
	"strings"
)

// many is more arguments than fit in an expression.
const many = maxLength

type function struct {
	// usage shows the arguments in an error.
	usage            string
	minArgs, maxArgs int
	uses             Uses
	build            func(args []valuer) valuer
}

func functionNamed(name string) (function, bool) {
	pure, clock, metadata, aggregate := Uses{}, Uses{Now: true}, Uses{Metadata: true}, Uses{Aggregates: true}
	f, ok := map[string]function{
		"IF":       {"condition, then[, else]", 2, 3, pure, ifThenElse},
		"COALESCE": {"value, …", 1, many, pure, coalesce},
		"GREATEST": {"value, …", 1, many, pure, extreme(1)},
		"LEAST":    {"value, …", 1, many, pure, extreme(-1)},
		"ABS":      {"number", 1, 1, pure, numeric(absolute)},
		"ROUND":    {"number[, places]", 1, 2, pure, rounded},

		"CONCAT":  {"text, …", 1, many, pure, concat},
		"UPPER":   {"text", 1, 1, pure, mapText(strings.ToUpper)},
		"LOWER":   {"text", 1, 1, pure, mapText(strings.ToLower)},
		"TRIM":    {"text[, characters]", 1, 2, pure, trim},
		"LENGTH":  {"text or array", 1, 1, pure, length},
		"SUBSTR":  {"text, start[, length]", 2, 3, pure, substring},
		"REPLACE": {"text, old, new", 3, 3, pure, replace},
		"INSTR":   {"text, part", 2, 2, pure, instr},

		"NOW":       {"", 0, 0, clock, noArgs(func(r *Record) Value { return Int(r.Now) })},
		"KEY":       {"", 0, 0, metadata, noArgs(func(r *Record) Value { return fromBytes(r.Key) })},
		"TOPIC":     {"", 0, 0, metadata, noArgs(func(r *Record) Value { return Text(r.Topic) })},
		"PARTITION": {"", 0, 0, metadata, noArgs(func(r *Record) Value { return Int(int64(r.Partition)) })},
		"TIMESTAMP": {"", 0, 0, metadata, noArgs(func(r *Record) Value { return Int(r.Timestamp) })},
		"HEADER":    {"name", 1, 1, metadata, header},

		string(Count): {"* or value", 1, 1, aggregate, outsideGroup},
		string(Sum):   {"number", 1, 1, aggregate, outsideGroup},
		string(Avg):   {"number", 1, 1, aggregate, outsideGroup},
		string(Min):   {"value", 1, 1, aggregate, outsideGroup},
		string(Max):   {"value", 1, 1, aggregate, outsideGroup},
	}[name]
	return f, ok
}

func noArgs(read valuer) func([]valuer) valuer { return func([]valuer) valuer { return read } }

// outsideGroup is an aggregate on a single record. A Grouping puts a slot in its place.
func outsideGroup([]valuer) valuer { return func(*Record) Value { return Value{} } }

func header(args []valuer) valuer {
	return func(r *Record) Value {
		if name, ok := args[0](r).Text(); ok && r.Headers != nil {
			return fromBytes(r.Headers.Header(name))
		}
		return Value{}
	}
}

func ifThenElse(args []valuer) valuer {
	return func(r *Record) Value {
		switch {
		case args[0](r).truth() == yes:
			return args[1](r)
		case len(args) == 3:
			return args[2](r)
		}
		return Value{}
	}
}

func coalesce(args []valuer) valuer {
	return func(r *Record) Value {
		for _, arg := range args {
			if v := arg(r); v.kind != Null {
				return v
			}
		}
		return Value{}
	}
}

// extreme skips nulls. If any argument is a number, all are read as numbers.
func extreme(direction int) func([]valuer) valuer {
	better := func(best, v Value) Value {
		if best.kind == Null || v.kind != Null && Compare(v, best) == direction {
			return v
		}
		return best
	}
	return func(args []valuer) valuer {
		return func(r *Record) Value {
			var best, bestNumber Value
			sawNumber := false
			for _, arg := range args {
				v := arg(r)
				best, bestNumber = better(best, v), better(bestNumber, v.AsNumber())
				sawNumber = sawNumber || v.kind == Number
			}
			if sawNumber {
				return bestNumber
			}
			return best
		}
	}
}

func numeric(apply func(Value) Value) func([]valuer) valuer {
	return func(args []valuer) valuer {
		return func(r *Record) Value {
			if number := args[0](r).AsNumber(); number.kind == Number {
				return apply(number)
			}
			return Value{}
		}
	}
}

func absolute(number Value) Value {
	if compareNumbers(number, Int(0)) < 0 {
		return negate(number)
	}
	return nullIfOutOfRange(number)
}

func rounded(args []valuer) valuer {
	return func(r *Record) Value {
		if places, ok := integerArg(r, args, 1, 0); ok {
			return round(args[0](r).AsNumber(), places)
		}
		return Value{}
	}
}

// integerArg reads an argument that may be left out. It keeps the result small
// enough to add to another.
func integerArg(r *Record, args []valuer, index int, absent int64) (int64, bool) {
	if index >= len(args) {
		return absent, true
	}
	n, ok := args[index](r).AsNumber().Int64()
	return min(max(n, math.MinInt64/4), math.MaxInt64/4), ok
}
