package expr

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const sample = `{"n":7,"s":"12","w":"pear","e":"","a":[4,"fig",9],"big":9007199254740993,"t":true,"z":null,"o":{"p":0.1}}`

func mustCompile(tb testing.TB, source string) *Expr {
	tb.Helper()
	return compileKey(tb, source)[0]
}

func TestOnlyTrueMatches(t *testing.T) {
	for want, sources := range map[bool][]string{
		true: {
			`/s > /n`, `/s = 12.0`, `/a = 9 AND /a != 9`, `/a[1] = 'fig'`, `/w LIKE 'p%'`, `/w MATCHES 'ea'`, `/e = ''`, `/x IS NULL`,
			`/big = 9007199254740993`, `/n BETWEEN 7 AND 7`, `/n in (1, 7) and /w not like 'P%'`, `/z IS NULL`, `/t`, `TRUE`, `/x = 1 OR /n <> 8`,
			`/o/p + 0.2 = 0.3`, `/a IN ('fig')`, `/w LIKE 'p_a_'`,
		},
		false: {
			`/s > '7'`, `/w > 1`, `NOT /w > 1`, `/a[3] = 9`, `/w LIKE 'ea'`, `/e IS NULL`, `/x = 1`, `NOT (/x = 1)`, `/big = 9007199254740992`,
			`/n NOT IN (1, NULL)`, `/z = NULL`, `/n / 0 = 0`, `/w LIKE 'PEAR'`,
		},
	} {
		for _, source := range sources {
			if got := mustCompile(t, source).Match(recordOf(sample)); got != want {
				t.Errorf("%s is %v", source, got)
			}
		}
	}
}

func TestFunctionsAndArithmetic(t *testing.T) {
	record := Record{Now: 99}
	record.ResetKafka(&kgo.Record{
		Topic: "orders", Partition: 2, Key: []byte("k"), Timestamp: time.UnixMilli(5),
		Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("first")}, {Key: "h", Value: []byte("last")}},
	}, []byte(sample))
	for source, want := range map[string]string{
		`/n / 2`: `3.5`, `1 / 3`: `0.33333333333333333333`, `-/n % 4`: `-3`, `2 + 3 * 4`: `14`, `/big * /big`: `81129638414606699710187514626049`,
		`9223372036854775807 + 1`: `9223372036854775808`, `/s + 1`: `13`, `/w + 1`: `null`,
		`IF(/x = 1, 'a', 'b')`: `"b"`, `IF(/n = 8, 1)`: `null`, `COALESCE(/x, /z, /n)`: `7`, `CONCAT(/w, /x, '-', /n)`: `"pear-7"`,
		`UPPER('größe')`: `"GRÖßE"`, `lower('ÀB')`: `"àb"`, `TRIM(' a ')`: `"a"`, `LENGTH('né')`: `2`, `LENGTH(/a)`: `3`, `SUBSTR(/w, 2, 2)`: `"ea"`,
		`REPLACE(/w, 'ea', '')`: `"pr"`, `INSTR(/w, 'a')`: `3`, `ABS(-2.5)`: `2.5`, `ROUND(-2.5)`: `-3`, `ROUND(1.005, 2)`: `1.01`,
		`GREATEST(/n, /s, /x)`: `12`, `LEAST('b', 'a')`: `"a"`, `'it''s'`: `"it's"`,
		`NOW()`: `99`, `KEY()`: `"k"`, `HEADER('h')`: `"last"`, `HEADER('x')`: `null`, `TOPIC()`: `"orders"`, `PARTITION()`: `2`, `TIMESTAMP()`: `5`,
	} {
		if got := mustCompile(t, source).Eval(&record).String(); got != want {
			t.Errorf("%s is %s, not %s", source, got, want)
		}
	}
}

func TestAValueThatIsNotJSONHasNoFields(t *testing.T) {
	for _, value := range []string{`{"n":7`, `{"n":7,}`, `{"n":7} x`, "{\"n\":7,\"w\":\"\xff\"}", ``} {
		if mustCompile(t, `/n = 7`).Match(recordOf(value)) || !mustCompile(t, `/n IS NULL`).Match(recordOf(value)) {
			t.Errorf("%q has a field", value)
		}
	}
}

func TestASyntaxErrorNamesItsColumn(t *testing.T) {
	for _, c := range []struct {
		source string
		column int
		want   string
	}{
		{`/a = `, 6, "expected"},
		{`/é = 'x`, 8, "a closing '"},
		{`status = 1`, 1, "such as /id"},
		{`(/a = 1`, 8, ")"},
		{`/a MATCHES '('`, 12, "missing closing"},
		{`SUBSTR(/a)`, 1, "start"},
		{`SUM(/a)`, 1, "SUM"},
		{`/a = 1 /b`, 8, ""},
		{strings.Repeat("(", 100) + "1" + strings.Repeat(")", 100), 0, "32"},
		{"/a = '" + strings.Repeat("x", maxLength) + "'", 0, "4096"},
	} {
		_, err := Compile(c.source)
		if mistake, ok := errors.AsType[*SyntaxError](err); !ok || c.column != 0 && mistake.Column != c.column || !strings.Contains(mistake.Problem, c.want) {
			t.Errorf("%.40s: got %v, want column %d and %q", c.source, err, c.column, c.want)
		}
	}
}

func TestTextCannotBeBlownUp(t *testing.T) {
	source := "/w"
	for range 20 {
		source = "REPLACE(" + source + ", 'p', 'pppppppppppppppp')"
	}
	if got := mustCompile(t, source).Eval(recordOf(sample)); !got.IsNull() {
		t.Errorf("got %d bytes", got.Size())
	}
}

func TestAFilterDoesNotAllocate(t *testing.T) {
	filter, value := mustCompile(t, `/w = 'pear' AND /n * 2 > 3.5 AND /w LIKE 'p%r'`), []byte(sample)
	var r Record
	matched := false
	if allocations := testing.AllocsPerRun(100, func() { r.Reset(value); matched = filter.Match(&r) }); allocations != 0 || !matched {
		t.Errorf("got %v with %v allocations", matched, allocations)
	}
}

func TestProjectionsAndOrders(t *testing.T) {
	projection, err := CompileProjection(`/o/p, /n * 2 AS twice, /x, /a`)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := projection.Append(nil, recordOf(sample)); err != nil || string(got) != `{"p":0.1,"twice":14,"x":null,"a":[4,"fig",9]}` {
		t.Errorf("got %s, %v", got, err)
	}
	order, err := CompileOrder(`/g DESC, /v`)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{`{"g":2,"v":9}`, `{"g":1}`, `{"g":1,"v":false}`, `{"g":1,"v":2}`, `{"g":1.0,"v":10}`, `{"g":1,"v":"1"}`}
	got := slices.Clone(want)
	slices.Reverse(got)
	slices.SortFunc(got, func(a, b string) int {
		return slices.Compare(order.AppendKey(nil, recordOf(a)), order.AppendKey(nil, recordOf(b)))
	})
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestASumIsExactAfterAMillionOthersCameAndWent(t *testing.T) {
	number := func(text string) Value { return mustCompile(t, text).Eval(new(Record)) }
	var total Total
	total.Add(number("0.1"))
	others := []Value{number("1e17"), number("0.7"), number("-3.333333")}
	for _, change := range []func(Value){total.Add, total.Remove} {
		for i := range 1_000_000 {
			change(others[i%len(others)])
		}
	}
	if total.Add(number("0.2")); total.Sum().String() != "0.3" || total.Average().String() != "0.15" {
		t.Errorf("the sum is %s and the average %s", total.Sum(), total.Average())
	}
}

// The canonical text is part of a table's revision, so it must mean what the source did.
func FuzzCompile(f *testing.F) {
	for _, seed := range []string{
		`NOT /a[0] >= -1.5e3 or /"b c" not between 1 and 2`, `if(/w like 'p\%', concat(/n, 'x'), /n / 2 % 3)`, `/s in (12, 'x') is not null`, `/w matches '^p' = (1 - -/n < 2)`,
	} {
		f.Add(seed, []byte(sample))
	}
	f.Fuzz(func(t *testing.T, source string, value []byte) {
		_, _ = CompileOrder(source)
		if projection, err := CompileProjection(source); err == nil {
			if row, err := projection.Append(nil, recordOf(string(value))); err == nil && !IsJSON(row) {
				t.Fatalf("%q made %q", source, row)
			}
		}
		first, err := Compile(source)
		if err != nil {
			if _, ok := errors.AsType[*SyntaxError](err); !ok {
				t.Fatalf("%q: %v", source, err)
			}
			return
		}
		second, err := Compile(first.String())
		if err != nil && len(first.String()) > maxLength {
			return
		}
		if err != nil || second.String() != first.String() {
			t.Fatalf("%q is spelled %s, which gives %s, %v", source, first, second, err)
		}
		if a, b := first.Eval(recordOf(string(value))), second.Eval(recordOf(string(value))); Compare(a, b) != 0 {
			t.Fatalf("%q is %s, and %s is %s", source, a, second, b)
		}
	})
}
