package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/harness"
)

const tableQueryConfig = `
admin:
  tokens:
    - {name: all, token: all-tables-0123456789}
    - {name: narrow, token: one-table-0123456789, topics: ["absent-*"]}
sow:
  - name: prices-$ID
  - name: absent-$ID
`

func TestTablesAnswerOverHTTPAndOnTheCommandLine(t *testing.T) {
	s := suite.Begin(t)
	table, absent := s.Topic("prices", 1, "cleanup.policy=compact"), s.Name("absent")
	p := s.NewProxy()
	p.Token = "all-tables-0123456789"
	p.Configure(tableQueryConfig)
	p.Start()
	writer := s.Franz(s.Direct)
	for _, pair := range [][2]string{
		{"b", "old"}, {"b", `{"big": 9007199254740993}`}, {"a/../ %", "plain \"text\"\x1b"}, {"\xff", "\x00\xfe"}, {"", `"s"`},
	} {
		record := &kgo.Record{Topic: table, Key: append([]byte{}, pair[0]...), Value: []byte(pair[1]), Timestamp: time.UnixMilli(1700000000123)}
		harness.Must(t, writer.ProduceSync(s.Context(), record).FirstErr())
	}
	row := func(start string, offset int) string {
		return fmt.Sprintf(`{%s,"headers":{},"partition":0,"offset":%d,"timestamp":"2023-11-14T22:13:20.123Z"}`, start, offset)
	}
	rows := []string{
		row(`"key":"","value":"s","encoding":"json"`, 4),
		row(`"key":"a/../ %","value":"plain \"text\"\u001b","encoding":"text"`, 2),
		row(`"key":"b","value":{"big": 9007199254740993},"encoding":"json"`, 1),
		row(`"key":"/w==","key_encoding":"base64","value":"AP4=","encoding":"base64"`, 3),
	}
	list := func(rows ...string) string { return "{\"records\":[\n" + strings.Join(rows, ",\n") + "\n]}\n" }
	page := func(rows ...string) string { return strings.TrimSuffix(list(rows...), "}\n") + `,"next":"` }
	expect := func(path string, status int, want string) {
		t.Helper()
		if got, body := p.HTTP("GET", "/v1/sow"+path, ""); got != status || !strings.Contains(body, want) {
			t.Errorf("%s: got %d %s, want %d %s", path, got, body, status, want)
		}
	}
	p.AwaitStatus("/v1/sow/"+table, 200)
	expect("/"+table, 200, list(rows...))
	expect("/"+table+"?offset=1&limit=2&consistency=local", 200, page(rows[1:3]...))
	expect("/"+table+"?offset=4", 200, "{\"records\":[\n]}")
	expect("/"+table+"?limit=0", 200, "{\"records\":[\n]}")
	expect("/"+table+"/keys/", 200, rows[0])
	expect("/"+table+"/keys/%FF", 200, rows[3])
	expect("/"+table+"/keys/c", 404, `has no key \"c\"`)
	expect("/"+table+"?limit=-1", 400, "give a whole number")
	expect("/"+table+"?fliter=/a", 400, `\"fliter\" is not known`)
	expect("/"+table+"?filter=/a=", 400, "filter: column 4")
	expect("/"+table+"?at=-1s", 400, "keeps no history")
	expect("/"+table+"?at=noon", 400, "give a time such as")
	expect("/"+table+"?filter=/big>1&order_by=&limit=&offset=&select=&at=", 200, list(rows[2]))
	expect("/"+table+"?order_by=KEY()+DESC&offset=1&limit=2", 200, page(rows[2], rows[1]))
	expect("-search?tables=^prices&select=/big&filter=KEY()='b'", 200, `{"table":"`+table+`","key":"b","value":{"big":9007199254740993},`)
	expect("-search?tables=none&order_by=/x&limit=1", 200, "{\"records\":[\n]}")
	expect("-search?tables=(", 400, "missing closing")
	expect("/"+table+"?consistency=eventual", 400, "use current or local")
	expect("/nothing", 404, "there is no table")
	expect("/"+absent, 503, "its topic does not exist")
	expect("", 200, `"state":"ready","rows":4,`)

	for _, c := range []struct {
		args []string
		code int
		want string
	}{
		{[]string{"query", table, "-o", "values", "--offset=2"}, 0, "{\"big\":9007199254740993}\nAP4=\n"},
		{[]string{"query", table, "-o", "json", "--limit=1", "--consistency=local"}, 0, page(rows[0])},
		{[]string{"get", table, "a/../ %"}, 0, `2023-11-14T22:13:20.123Z  plain "text"\x1b`},
		{[]string{"get", table, "", "-o", "values"}, 0, `"s"`},
		{[]string{"get", table, "c"}, 1, "has no key"},
		{[]string{"query", table, "--consistency=eventual"}, 2, "use current or local"},
		{[]string{"query"}, 2, "name one table"},
		{[]string{"list"}, 0, "its topic does not exist"},
	} {
		if got := p.Penstock(append([]string{"sow"}, c.args...)...); got.Code != c.code || !strings.Contains(got.Stdout+got.Stderr, c.want) {
			t.Errorf("%q: got %+v, want status %d and %q", c.args, got, c.code, c.want)
		}
	}

	p.Token = "one-table-0123456789"
	for _, path := range []string{"/" + table, "/" + table + "/keys/b", "/nothing"} {
		expect(path, 403, "has no rights")
	}
	if _, body := p.HTTP("GET", "/v1/sow", ""); strings.Contains(body, table) || !strings.Contains(body, absent) {
		t.Errorf("a token for one table lists %s", body)
	}
}
