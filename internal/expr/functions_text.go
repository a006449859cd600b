package expr

import (
	"math"
	"strings"
	"unicode/utf8"

	"penstock/internal/rawjson"
)

// concat skips nulls. An array or an object has no text, and makes the result null.
func concat(args []valuer) valuer {
	return func(r *Record) Value {
		var joined strings.Builder
		for _, arg := range args {
			v := arg(r)
			text, ok := v.Text()
			if !ok && v.kind != Null || !r.spend(len(text)) {
				return Value{}
			}
			joined.WriteString(text)
		}
		return Text(joined.String())
	}
}

func mapText(change func(string) string) func([]valuer) valuer {
	return func(args []valuer) valuer {
		return func(r *Record) Value {
			if text, ok := args[0](r).Text(); ok && r.spend(len(text)) {
				return Text(change(text))
			}
			return Value{}
		}
	}
}

func trim(args []valuer) valuer {
	return func(r *Record) Value {
		text, ok := args[0](r).Text()
		if !ok {
			return Value{}
		}
		if len(args) == 1 {
			return Text(strings.TrimSpace(text))
		}
		if characters, ok := args[1](r).Text(); ok && r.canCompare(Text(text), Text(characters)) {
			return Text(strings.Trim(text, characters))
		}
		return Value{}
	}
}

func length(args []valuer) valuer {
	return func(r *Record) Value {
		v := args[0](r)
		if v.kind == Array {
			count := int64(0)
			for range rawjson.Elements(v.text) {
				count++
			}
			return Int(count)
		}
		if text, ok := v.Text(); ok {
			return Int(characters(text))
		}
		return Value{}
	}
}

func characters(text string) int64 { return int64(utf8.RuneCountInString(text)) }

// substring counts from 1, or from the end for a negative start. A negative
// length takes the characters before the start.
func substring(args []valuer) valuer {
	return func(r *Record) Value {
		text, isText := args[0](r).Text()
		start, hasStart := integerArg(r, args, 1, 0)
		count, hasCount := integerArg(r, args, 2, math.MaxInt64/2)
		if !isText || !hasStart || !hasCount {
			return Value{}
		}
		if start < 0 {
			start += characters(text) + 1
		}
		from, to := min(start, start+count)-1, max(start, start+count)-1
		return Text(text[byteOffset(text, from):byteOffset(text, to)])
	}
}

// byteOffset finds the character of an index, or the nearer end of text.
func byteOffset(text string, index int64) int {
	if index < int64(len(text)) {
		for at := range text {
			if index--; index < 0 {
				return at
			}
		}
	}
	return len(text)
}

func replace(args []valuer) valuer {
	return func(r *Record) Value {
		text, isText := args[0](r).Text()
		old, hasOld := args[1](r).Text()
		replacement, hasReplacement := args[2](r).Text()
		if !isText || !hasOld || !hasReplacement {
			return Value{}
		}
		if old == "" || !strings.Contains(text, old) {
			return Text(text)
		}
		if !r.spend(len(text) + strings.Count(text, old)*(len(replacement)-len(old))) {
			return Value{}
		}
		return Text(strings.ReplaceAll(text, old, replacement))
	}
}

// instr counts from 1, and is 0 for a part that is not there.
func instr(args []valuer) valuer {
	return func(r *Record) Value {
		text, isText := args[0](r).Text()
		part, hasPart := args[1](r).Text()
		if !isText || !hasPart {
			return Value{}
		}
		if before, _, found := strings.Cut(text, part); found {
			return Int(characters(before) + 1)
		}
		return Int(0)
	}
}
