package cmd

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"penstock/feature"
	"penstock/feature/cli"
)

// expectRun checks a command's exit status, and that its standard output, a
// "|" and its standard error hold each of the texts. It returns that whole.
func expectRun(t *testing.T, args []string, status int, texts ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	got := run(t.Context(), args, &stdout, &stderr)
	output := stdout.String() + "|" + stderr.String()
	for _, text := range texts {
		if got != status || !strings.Contains(output, text) {
			t.Errorf("%q: got status %d and\n%s\nwant status %d and %q", args, got, output, status, text)
		}
	}
	return output
}

func builtIn(t *testing.T, extras ...any) []feature.Feature {
	all, err := features(extras...)
	must(t, err)
	return all
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestWrongUsageExitsWith2AndPrintsNoResult(t *testing.T) {
	for line, want := range map[string]string{
		"chek":                                 `unknown command "chek"; did you mean check?`,
		"leases":                               "a subcommand is required",
		"leases lst":                           `unknown command "lst"; did you mean list?`,
		"completion sh":                        `unknown command "sh"`,
		"help nothing":                         `unknown command "nothing"`,
		"version 2":                            `unknown command "2"`,
		"serve --upstraem a:1":                 "unknown flag: --upstraem",
		"serve":                                "give --config FILE or --upstream",
		"serve --config=":                      "--config is empty",
		"check --config absent.yaml":           "absent.yaml: the file cannot be read",
		"check --upstream a":                   `--upstream: upstream.brokers[0]: "a" is not one HOST:PORT`,
		"check --upstream a:1 --admin :80":     "--admin: admin.listen: :80 can be reached from other machines",
		"check --upstream a:1 --log-level all": `--log-level: log.level: "all" is not known`,
		"leases revoke":                        "accepts between 1 and 2",
		"leases list --output xml":             `--output: "xml" is not known`,
		"leases list --server ftp://host":      "--server must look like",
		"leases list --ca absent.pem":          "--ca: the file cannot be read: no such file",
	} {
		if output := expectRun(t, strings.Fields(line), cli.ExitUsage, "|penstock: "+want); output[0] != '|' {
			t.Errorf("%s printed %q", line, output)
		}
	}
}

func TestPlainCommandsSucceed(t *testing.T) {
	t.Setenv("PENSTOCK_TOKEN", "hunter2")
	for line, want := range map[string]string{
		"": "Available Commands", "version": "penstock devel go", "completion bash": "bash completion",
		"help leases list": "--token", "check --upstream a:1 --upstream b:1": "The config is valid: it has no policies",
	} {
		if output := expectRun(t, strings.Fields(line), cli.ExitDone, want); !strings.HasSuffix(output, "|") || strings.Contains(output, "hunter2") {
			t.Errorf("%s printed %q", line, output)
		}
	}
}

func answering(t *testing.T, status int, body string) []string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	return []string{"leases", "list", "--server", server.URL}
}

func TestOutputFormatsKeepAClientsTextAsText(t *testing.T) {
	const answer = `{"other":[1],"leases":[{"topic":"ledger","partition":12,"state":"held","generation":4,"waiters":["a","b"],"holder":"é\t\u001b[2J\nforged"}]}`
	list := answering(t, http.StatusOK, answer)
	for format, want := range map[string]string{
		"table":  "TOPIC   PARTITION  STATE  GENERATION  WAITERS  HOLDER\nledger  12         held   4           2        é\\t\\x1b[2J\\nforged\n",
		"values": "ledger\t12\theld\t4\t2\té\\t\\x1b[2J\\nforged\n",
		"json":   answer,
	} {
		if got := expectRun(t, append(list, "--output", format), cli.ExitDone, want); got != want+"|" {
			t.Errorf("%s: got %q", format, got)
		}
	}
}

func TestACutListOfDeadLettersSaysHowToGoOn(t *testing.T) {
	list := func(answer, format string) []string {
		return append([]string{"dead-letters", "list", "mailers", "--output", format}, answering(t, http.StatusOK, answer)[2:]...)
	}
	const cut, whole = `{"dead_letters":[{"id":"6"}],"next":"7"}`, `{"dead_letters":[{"id":"6"}]}`
	for _, format := range []string{"table", "values"} {
		expectRun(t, list(cut, format), cli.ExitDone, "|penstock: there are more dead letters; go on with --from 7\n")
	}
	for _, args := range [][]string{list(whole, "table"), list(cut, "json")} {
		if output := expectRun(t, args, cli.ExitDone, "6"); !strings.HasSuffix(output, "|") {
			t.Errorf("%q printed %q", args, output)
		}
	}
	expectRun(t, list(strings.TrimSuffix(whole, "}"), "table"), cli.ExitFailed, "the output is incomplete")
}

func TestABadAnswerFailsWithItsCause(t *testing.T) {
	expectRun(t, answering(t, 200, `{"leases":[{"topic":"a"},`), cli.ExitFailed, "the output is incomplete")
	expectRun(t, answering(t, 200, `{"leases":[{"topic":"a"}`), cli.ExitFailed, "the output is incomplete")
	expectRun(t, answering(t, 200, `{}`), cli.ExitFailed, `the answer has no "leases" list`)
	expectRun(t, answering(t, 502, `<html>`), cli.ExitFailed, "not as Penstock would")
	expectRun(t, answering(t, 400, `{"detail":"bad\u001b filter"}`), cli.ExitUsage, `penstock: bad\x1b filter`)
	expectRun(t, answering(t, 401, `{"detail":"no token"}`), cli.ExitFailed, "no token (see --token)")
	page := append(answering(t, 200, `<html>`), "--output", "json")
	expectRun(t, page, cli.ExitFailed, "the output is incomplete")
}

func TestTLSMistakesTowardsTheProxyAreExplained(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"leases":[{"holder":%q}]}`, r.Header.Get("Authorization"))
	}))
	defer server.Close()
	address := server.Listener.Addr().String()
	t.Setenv("PENSTOCK_TOKEN", "abc\n")
	t.Setenv("PENSTOCK_SERVER", address)
	ca := writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	expectRun(t, []string{"leases", "list", "--ca", ca}, cli.ExitDone, "Bearer abc\n")
	expectRun(t, []string{"leases", "list", "--ca", writeFile(t, "\uFEFF"+readFile(t, ca))}, cli.ExitDone, "Bearer abc\n")
	expectRun(t, []string{"leases", "list"}, cli.ExitFailed, "use https:// in --server")
	expectRun(t, []string{"leases", "list", "--server", server.URL}, cli.ExitFailed, "name its authority with --ca")
}
