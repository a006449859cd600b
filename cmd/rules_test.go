package cmd

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"penstock/feature/cli"
)

func TestRulesTestSaysWhenAMissComesOfBrokenJSON(t *testing.T) {
	var out strings.Builder
	root := newRootCommand(builtIn(t))
	root.SetArgs([]string{"rules", "test", "--ruleset", "paid", "--config", writeFile(t, "rulesets: [{name: paid, match: /amount > 0}]")})
	root.SetIn(strings.NewReader("{\"amount\":1}\n{\"amount\":0}\n{\"amount\":1,\n{\"amount\":1,}\ntext\n"))
	root.SetOut(&out)
	if err := root.ExecuteContext(t.Context()); err != nil {
		t.Fatal(err)
	}
	const note = "; the value is not JSON (unexpected end"
	if rows := strings.Split(out.String(), "\n"); len(rows) != 7 || !strings.Contains(rows[3], note) || strings.Count(rows[4], "not JSON") != 1 || strings.Count(out.String(), "not JSON") != 2 {
		t.Errorf("only the third line should have %q, and the fourth say so once:\n%s", note, &out)
	}
}

func TestAKeyThatNeedsMoreThanTheValueIsRefused(t *testing.T) {
	trial := []string{"rules", "test", "--ruleset", "paid", "--config", writeFile(t, "rulesets: [{name: paid, match: /amount > 0}]")}
	publish := append([]string{"publish", "orders"}, answering(t, http.StatusOK, "{}")[2:]...)
	for _, command := range [][]string{trial, publish} {
		for _, key := range []string{"KEY()", "HEADER('h')", "TOPIC()", "PARTITION()", "TIMESTAMP()", "/id + NOW()"} {
			expectRun(t, append(command, "--key-from", "/id", "--key-from", key), cli.ExitUsage, "reads more than the value")
		}
	}
}

func TestRulesTestShowsWhatAPrincipalWouldRead(t *testing.T) {
	trial := []string{"rules", "test", "--config", writeFile(t, `
rulesets: [{name: mask, actions: [{json: {steps: [{op: remove, selector: $.card}]}}]}]
filters: [{topic: orders, principals: ["User:desk-*"], filter: /desk = PRINCIPAL(), ruleset: mask, client_filter: true}]`), "--topic", "orders"}
	const input = `{"desk":"desk-1","card":1,"q":1}` + "\n" + `{"desk":"desk-2"}` + "\n" + `{"desk":"desk-1","card":1,"card":2,"q":9}`
	for _, c := range []struct {
		flags []string
		want  string
	}{
		{[]string{"--principal", "desk-1"}, `show {"desk":"desk-1","q":1}, hide null, withhold null, `},
		{[]string{"--principal", "User:desk-1", "--client-id", "a?filter=/card = 1"}, `hide null, hide null, withhold null, `},
		{[]string{"--principal", "Token:desk-2"}, `show {"desk":"desk-1","card":1,"q":1}, show {"desk":"desk-2"}, show {"desk":"desk-1","card":1,"card":2,"q":9}, `},
	} {
		var out bytes.Buffer
		root := newRootCommand(builtIn(t))
		root.SetArgs(slices.Concat(trial, c.flags, []string{"-o", "json"}))
		root.SetIn(strings.NewReader(input))
		root.SetOut(&out)
		must(t, root.ExecuteContext(t.Context()))
		var got string
		for lines := json.NewDecoder(&out); lines.More(); {
			var line struct {
				Verdict string
				Record  struct{ Value json.RawMessage }
			}
			must(t, lines.Decode(&line))
			got += line.Verdict + " " + string(line.Record.Value) + ", "
		}
		if got != c.want {
			t.Errorf("%q:\ngot  %s\nwant %s", c.flags, got, c.want)
		}
	}
	expectRun(t, append(trial, "--client-id", "a"), cli.ExitUsage, "name its principal")
	expectRun(t, append(trial, "--principal", "a", "--ruleset", "mask"), cli.ExitUsage, "with no ruleset")
	expectRun(t, append(trial, "--principal", "desk-1", "--client-id", "a?filter=/q >"), cli.ExitUsage, "column")
}
