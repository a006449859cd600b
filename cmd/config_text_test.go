package cmd

import (
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"penstock/cmd/internal/config"
	"penstock/feature"
	"penstock/internal/testkit/pki"
	"penstock/policy/rules"
)

// savings are the ways in which editors and shells save a text.
func savings(t *testing.T) map[string]func(string) string {
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	utf16 := func(order unicode.Endianness, text string) string {
		saved, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		must(t, err)
		return saved
	}
	return map[string]func(string) string{
		"CRLF":               crlf,
		"a byte-order mark":  func(text string) string { return "\uFEFF" + text },
		"UTF-16LE with CRLF": func(text string) string { return utf16(unicode.LittleEndian, crlf(text)) },
		"UTF-16BE":           func(text string) string { return utf16(unicode.BigEndian, text) },
	}
}

func TestFilesAsPeopleSaveThemGiveTheSameConfig(t *testing.T) {
	pair := pki.NewAuthority(t).Issue(t, "a")
	files := map[string]string{
		"a.crt": pair.Cert, "a.key": pair.Key, "password": "smörgås\n", "token": "0123456789abcdef\n",
		"note.txt": "Hej ##name##, välkommen", "note.json": "{\n  \"note\": \"##$body##\"\n}\n",
		"p.yaml": `upstream:
  brokers: [kafka:9092]
  identity: {sasl: {mechanism: PLAIN, username: a, password_file: password}}
tls: {cert: a.crt, key: a.key}
admin: {tokens: [{name: a, token_file: token}]}
subscriptions:
  - {group: mailers, type: key_shared, source: jobs}
rulesets: [{name: r, actions: [{template: note.txt}, {json_template: {file: note.json}}]}]
inspect: [{topic: a, ruleset: r}]
`,
	}
	load := func(save func(string) string) *config.Config {
		f := newFolder(t)
		for name, text := range files {
			f.write(name, save(text))
		}
		return f.load(save(files["p.yaml"]))
	}
	ways := savings(t)
	ways["other spellings"] = strings.NewReplacer("type: key_shared", "type:\tKey-Shared", "PLAIN", "plain", "abcdef\n", "abcdef \n \n", "\ntls:", "\t\n\t\ntls:").Replace
	clean := load(func(text string) string { return text })
	for way, save := range ways {
		loaded := load(save)
		if loaded.Upstream.Credentials.Identity.SASL.Password != "smörgås" || loaded.Admin.Tokens[0].Token != "0123456789abcdef" {
			t.Errorf("%s: a secret was misread", way)
		}
		if warnings := loaded.Warnings(time.Now()); loaded.Fingerprint() != clean.Fingerprint() || !loaded.TLS.Leaf().Equal(clean.TLS.Leaf()) || len(warnings) > 0 {
			t.Errorf("%s: the policies or the certificate differ, or there are warnings: %q", way, warnings)
		}
		if got, want := bodyFrom(t, loaded), "{\n  \"note\": \"Hej Åsa, välkommen\"\n}"; got != want {
			t.Errorf("%s: got the body %q, want %q", way, got, want)
		}
	}
}

func TestATemplateIsTextAndKeepsItsLineEnds(t *testing.T) {
	const text = minimal + "rulesets: [{name: r, actions: [{template: t.txt}]}]"
	f := newFolder(t)
	for _, c := range []struct{ file, body, warning string }{
		{"a\n##name##\n", "a\nÅsa\n", ""},
		{"a\r\n##name##\r\n", "a\r\nÅsa\r\n", "the template t.txt has lines that end in CR or CRLF"},
		{savings(t)["UTF-16BE"](`<?xml version="1.0"?><a>##name##</a>`), `<?xml version="1.0"?><a>Åsa</a>`, ""},
	} {
		f.write("t.txt", c.file)
		loaded := f.load(text)
		body, warning := bodyFrom(t, loaded), strings.Join(loaded.Warnings(time.Now()), "|")
		if body != c.body || !strings.HasPrefix(warning, c.warning) || (warning == "") != (c.warning == "") {
			t.Errorf("%q gave the body %q and the warning %q", c.file, body, warning)
		}
	}
	for _, file := range []string{
		"v\xe4lkommen", "a\x00b\x00", "<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe5</a>",
		savings(t)["UTF-16BE"](`<?xml version="1.0" encoding="utf-16"?><a/>`),
	} {
		f.write("t.txt", file)
		_, err := f.source(text).Load(nil)
		f.expectError(err, "p.yaml:2: rulesets[0].actions[0].template.file: the file is not UTF-8 text; save it as UTF-8, and name UTF-8 in any XML declaration")
	}
}

func TestASecretsFileThatHoldsMoreIsWarnedOf(t *testing.T) {
	f := newFolder(t)
	const identity = "admin: {tokens: [{name: a, token: 0123456789abcdef}]}\nupstream: {brokers: [k:1], identity: {sasl: "
	for key, text := range map[string]string{
		"upstream.identity.sasl.password_file": identity + "{mechanism: PLAIN, username: a, password_file: s}}}",
		"upstream.identity.sasl.token_file":    identity + "{mechanism: OAUTHBEARER, token_file: s}}}",
		"upstream.identity.sasl.client_credentials.client_secret_file": identity +
			"{mechanism: OAUTHBEARER, client_credentials: {token_url: 'https://example.com', client_id: a, client_secret_file: s}}}}",
		"schema_registry.password_file": minimal + "schema_registry: {url: 'https://example.com', username: a, password_file: s}",
		"schema_registry.token_file":    minimal + "schema_registry: {url: 'https://example.com', token_file: s}",
	} {
		for secret, oddity := range map[string]string{
			"hunter2 \r\n": "has a space at one end", "hunter2\n# old\n": "has several lines", "h\xfcnter2": "is not UTF-8 text", "h\x00u\x00": "is not UTF-8 text",
		} {
			f.write("s", secret)
			if got, want := strings.Join(f.load(text).Warnings(time.Now()), "|"), key+" "+oddity+", and is used as it is"; got != want {
				t.Errorf("%q gave %q, want %q", secret, got, want)
			}
		}
	}
}

// bodyFrom applies the ruleset r, as penstock rules test does.
func bodyFrom(t *testing.T, loaded *config.Config) string {
	t.Helper()
	var out strings.Builder
	command := rules.Feature().Commands(func(string) (*feature.Config, error) { return &loaded.Features, nil })[0]
	command.SetArgs([]string{"test", "--config", "p.yaml", "--ruleset", "r", "--header", "name=Åsa", "--output", "values"})
	command.SetIn(strings.NewReader("x\n"))
	command.SetOut(&out)
	must(t, command.ExecuteContext(t.Context()))
	return strings.TrimSuffix(out.String(), "\n")
}
