package cmd

import (
	"net/http"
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
