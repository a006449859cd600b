package rawjson_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"penstock/internal/rawjson"
)

// reference is what encoding/json makes of a valid value.
type reference struct {
	tokens   []json.Token
	depth    int
	repeated []string
}

func (r *reference) read(t *testing.T, decoder *json.Decoder, depth int) {
	next := func() json.Token {
		token, err := decoder.Token()
		if err != nil {
			t.Fatal(err)
		}
		r.tokens = append(r.tokens, token)
		return token
	}
	opening, nests := next().(json.Delim)
	if !nests {
		return
	}
	r.depth = max(r.depth, depth+1)
	for seen := map[string]bool{}; decoder.More(); r.read(t, decoder, depth+1) {
		if opening == '{' {
			name, _ := next().(string)
			if seen[name] {
				r.repeated = append(r.repeated, name)
			}
			seen[name] = true
		}
	}
	next()
}

func appendTokens(tokens []json.Token, value string) []json.Token {
	switch value[0] {
	case '{':
		tokens = append(tokens, json.Delim('{'))
		for name, member := range rawjson.Members(value) {
			tokens = appendTokens(append(tokens, name), member)
		}
		return append(tokens, json.Delim('}'))
	case '[':
		tokens = append(tokens, json.Delim('['))
		for element := range rawjson.Elements(value) {
			tokens = appendTokens(tokens, element)
		}
		return append(tokens, json.Delim(']'))
	case '"':
		return append(tokens, rawjson.Unquote(value))
	}
	if word, is := map[string]json.Token{"true": true, "false": false, "null": nil}[value]; is {
		return append(tokens, word)
	}
	return append(tokens, json.Number(value))
}

func FuzzTheReaderAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		` { "a" : [1, -0.5e+3, 123456789012345678901234567890, true, null, [[]], {}], "b\n" : "é\"[,", "c":false} `, `{"a":1,"\u0061":{"b":1,"b":2}}`,
		`["\ud83d\ude00", "\ud800", "\udc00\ud800\u0041", "\/\b"]`, `1e999`, `{"a":}`, `{"a":1,}`, `{"a" 1}`, `{"a":1} x`, `[1 2]`, `[01]`, `"\x"`, "\"\xff\"", "\"\t\"", `{"a`, ``,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var index rawjson.Index
		index.Reset(text)
		first := index.Member("a")
		value, err := rawjson.Parse("the text", text)
		valid := json.Valid([]byte(text)) && utf8.ValidString(text)
		if (err == nil) != valid || index.Valid() != valid {
			t.Fatalf("%q: Parse says %v, an Index %t, and encoding/json %t", text, err, index.Valid(), valid)
		}
		parts := slices.Collect(rawjson.Elements(text))
		for name, member := range rawjson.QuotedMembers(text) {
			parts = append(parts, name, member)
		}
		if at := slices.IndexFunc(parts, func(part string) bool { return !json.Valid([]byte(part)) }); at >= 0 {
			t.Fatalf("%q has the part %q", text, parts[at])
		}
		if !valid {
			return
		}

		var want reference
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		want.read(t, decoder, 0)
		if got := appendTokens(nil, value); !slices.Equal(got, want.tokens) {
			t.Errorf("%q has the tokens %q, want %q", text, got, want.tokens)
		}
		if depth, _ := rawjson.Measure(text); depth != want.depth {
			t.Errorf("%q is %d deep, want %d", text, depth, want.depth)
		}
		if name, found := rawjson.RepeatedName(value); found != (len(want.repeated) > 0) || found && name != want.repeated[0] {
			t.Errorf("%q repeats %q (%t), want the first of %q", text, name, found, want.repeated)
		}
		var compact bytes.Buffer
		if got := rawjson.AppendCompact(nil, value); json.Compact(&compact, []byte(text)) != nil || !bytes.Equal(got, compact.Bytes()) {
			t.Errorf("%q is compacted to %q, want %q", text, got, &compact)
		}
		var members map[string]json.RawMessage
		_ = json.Unmarshal([]byte(text), &members) // what is no object has none
		if last, count := index.Count("a"); last != string(members["a"]) || count <= 1 && first != last {
			t.Errorf("%q has a first %q and a last %q of %d, want %q", text, first, last, count, members["a"])
		}
		var back string
		if err := json.Unmarshal(rawjson.AppendQuoted(nil, text), &back); err != nil || back != text {
			t.Errorf("%q is quoted so that it reads as %q, %v", text, back, err)
		}
	})
}

func TestNestingEndsWhereItDoesInEncodingJSON(t *testing.T) {
	for depth, want := range map[int]bool{10000: true, 10001: false} {
		text := `{"a":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
		var index rawjson.Index
		index.Reset(text)
		if rawjson.Valid(text) != want || index.Valid() != want || json.Valid([]byte(text)) != want {
			t.Errorf("at a depth of %d, not all say %t", depth, want)
		}
	}
}

func TestOnlyHalfASurrogatePairIsInexact(t *testing.T) {
	for quoted, want := range map[string]bool{
		`"\ud83d\ude00"`: true, `"\ufffd"`: true, `"\\ud800"`: true, `""`: true,
		`"\ud800"`: false, `"\udc00"`: false, `"\ud800\u0041"`: false, `"\ud800\ud83d\ude00"`: false, `"\ude00\ud83d"`: false,
	} {
		if _, exact := rawjson.UnquoteExact(quoted); exact != want {
			t.Errorf("%s: exact is %t", quoted, exact)
		}
	}
}
