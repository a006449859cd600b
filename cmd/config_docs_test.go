package cmd

import (
	"context"
	"encoding"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/keytab"

	"penstock/cmd/internal/config"
	"penstock/internal/setting"
	"penstock/internal/setting/strict"
	"penstock/internal/testkit/pki"
	"penstock/policy/rules"
)

func readProjectFiles(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, pattern := range patterns {
		paths, err := filepath.Glob("../" + pattern)
		must(t, err)
		for _, path := range paths {
			content, err := os.ReadFile(path)
			must(t, err)
			files[strings.TrimPrefix(path, "../")] = string(content)
		}
	}
	return files
}

// loadExample supplies what an example leaves to its reader: brokers, variables and files.
func loadExample(t *testing.T, name, text string) {
	t.Helper()
	f, authority := newFolder(t), pki.NewAuthority(t)
	for _, variable := range regexp.MustCompile(`\$\{(\w+)\}`).FindAllStringSubmatch(text, -1) {
		t.Setenv(variable[1], "a-value-for-"+variable[1])
	}
	text = strings.ReplaceAll(text, " /etc/", " etc/")
	for _, file := range regexp.MustCompile(`([\w./-]+)\.(crt|key|pem)\b`).FindAllStringSubmatch(text, -1) {
		pair := authority.Issue(t, file[1])
		if strings.HasSuffix(file[1], "-ca") {
			pair = authority.Pair
		}
		f.writePair(file[1], pair)
		f.write(file[1]+".pem", pair.Cert+pair.Key)
	}
	for _, file := range regexp.MustCompile(`_file: ([\w./-]+)`).FindAllStringSubmatch(text, -1) {
		f.write(file[1], "the-secret-in-"+file[1])
	}
	for _, file := range regexp.MustCompile(`\bfile: ([\w./-]+)`).FindAllStringSubmatch(text, -1) {
		if f.write(file[1], stylesheet); strings.HasSuffix(file[1], ".schema.json") { // a stylesheet is a template too
			f.write(file[1], "{}")
		}
	}
	if strings.Contains(text, "penstock.keytab") {
		keys := keytab.New()
		must(t, keys.AddEntry("penstock", "EXAMPLE.COM", "secret", time.Now(), 1, etypeID.AES256_CTS_HMAC_SHA1_96))
		content, err := keys.Marshal()
		must(t, err)
		f.write("penstock.keytab", string(content))
		t.Setenv("KRB5_CONFIG", f.write("krb5.conf", "[realms]\nEXAMPLE.COM = {\nkdc = 127.0.0.1\n}\n"))
	}
	source := f.source(text)
	source.Features = builtIn(t, rules.Plugin{Name: "pseudonym", New: func(map[string]string) (rules.Action, error) { return idleAction{}, nil }})
	if !strings.Contains(text, "brokers:") {
		source.Overrides = []config.Override{{Flag: "--upstream", Key: "upstream.brokers", Value: "kafka:9092"}}
	}
	// A build without XSLT gets as far as the stylesheet.
	if _, err := source.Load(nil); err != nil && !strings.Contains(err.Error(), "xslt.file: this penstock was built without XSLT") {
		t.Errorf("%s: %v\n%s", name, err, text)
	}
}

const stylesheet = `<stylesheet version="1.0" xmlns="http://www.w3.org/1999/XSL/Transform"/>`

// idleAction stands for the one in examples/plugin, which is a program.
type idleAction struct{}

func (idleAction) Apply(context.Context, *rules.Record) error { return nil }
func (idleAction) Close() error                               { return nil }

// Another program's YAML is fenced as yml.
func TestNoConfigInTheDocsIsFencedAsSomethingElse(t *testing.T) {
	var keys []string
	for _, field := range strict.Fields(newFolder(t).load(minimal).Type()) {
		keys = append(keys, field.Key)
	}
	part := regexp.MustCompile(`(?m)^(` + strings.Join(keys, "|") + `):|\A +- `)
	for name, page := range readProjectFiles(t, "README.md", "docs/*.md") {
		for _, block := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$").FindAllStringSubmatch(page, -1) {
			if block[1] != "yaml" && part.MatchString(block[2]) {
				t.Errorf("%s: make this a whole config, and fence it as yaml:\n%s", name, block[2])
			}
		}
	}
}

func TestEveryConfigInTheDocsLoads(t *testing.T) {
	count := 0
	for name, page := range readProjectFiles(t, "README.md", "docs/*.md") {
		for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(page, -1) {
			loadExample(t, name, block[1])
			count++
		}
	}
	if count == 0 {
		t.Error("no example was found")
	}
}

func TestTheConfigForComposeLoads(t *testing.T) {
	const name = "deploy/compose/config/penstock.yaml"
	loadExample(t, name, string(readProjectFile(t, name)))
}

// settingsOf maps each key to "live" or "restart".
func settingsOf(t reflect.Type, key, change string, into map[string]string) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	section := func(t reflect.Type) bool {
		return t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
	}
	switch {
	case t.Kind() == reflect.Slice && section(t.Elem()) && t != reflect.TypeFor[setting.Pairs]():
		settingsOf(t.Elem(), key+"[]", change, into)
	case section(t):
		for _, field := range strict.Fields(t) {
			inner := change
			if field.Tag.Get("reload") == "live" {
				inner = "live"
			}
			settingsOf(field.Type, strings.TrimPrefix(key+"."+field.Key, "."), inner, into)
		}
	default:
		into[key] = change
	}
}

// referenceRows returns each row as the whole, the key, the default and the change.
func referenceRows(t *testing.T) [][]string {
	page := readProjectFiles(t, "docs/configuration.md")["docs/configuration.md"]
	return regexp.MustCompile("(?m)^\\| `(\\S+)` \\| ([^|]*) \\| (live|restart) \\|").FindAllStringSubmatch(page, -1)
}

func TestTheReferenceHasEverySettingAndNoOther(t *testing.T) {
	built, documented := map[string]string{}, map[string]string{}
	settingsOf(newFolder(t).load(minimal).Type(), "", "restart", built)
	for _, row := range referenceRows(t) {
		documented[row[1]] = row[3]
	}
	// The keys within these have pages of their own.
	files := readProjectFiles(t, "docs/*.md")
	pages := files["docs/rules.md"] + files["docs/routes.md"] + files["docs/aws.md"]
	nested := regexp.MustCompile(`^(rulesets\[]\.(?:match|actions)|(?:inspect|filters)\[]\.ruleset|routes\[]\.(?:on_\w+|aws|rules))(?:\[])?\.(.*)`)
	likeTheIdentity := regexp.MustCompile(`^(upstream\.login\.(?:users\[]\.)?sasl)\.(.*)`)
	for key := range built {
		if parts := likeTheIdentity.FindStringSubmatch(key); parts != nil && documented["upstream.identity.sasl."+parts[2]] != "" {
			built[parts[1]] = built[key]
			delete(built, key)
		}
		if parts := nested.FindStringSubmatch(key); parts != nil {
			delete(built, key)
			built[parts[1]] = "live"
			for name := range strings.SplitSeq(strings.ReplaceAll(parts[2], "[]", ""), ".") {
				if !strings.Contains(pages, "`"+name+"`") {
					t.Errorf("no page on rules or routes names %s, of %s", name, key)
				}
			}
		}
	}
	// These keys are known only so that they can be refused clearly.
	f := newFolder(t)
	for key, value := range map[string]string{"claim_topic": "b", "enforce": "false", "require_idempotence": "true"} {
		if _, err := f.source(minimal + "leases: [{topic: a, " + key + ": " + value + "}]").Load(nil); err != nil {
			delete(built, "leases[]."+key)
		}
	}
	if diff := cmp.Diff(built, documented); diff != "" {
		t.Errorf("docs/configuration.md (+) differs from the config types (-):\n%s", diff)
	}
}

func TestStatingADocumentedDefaultChangesNothing(t *testing.T) {
	f := newFolder(t)
	entries := map[string]string{
		"leases[]":        "leases: [{topic: a, MORE}]",
		"subscriptions[]": "subscriptions: [{group: a, MORE}]",
		"inspect[]":       "rulesets: [{name: r}]\ninspect: [{topic: a, ruleset: r, MORE}]",
		"routes[]":        "routes: [{name: a, source: b, rules: [{to: {discard: true}}], MORE}]",
		"sow[]":           "sow: [{name: a, MORE}]",
		"admin.tokens[]":  "admin: {tokens: [{name: a, token: 0123456789abcdef, MORE}]}",
	}
	// These sections take more than the one key, and hold what was loaded, so only the key is compared.
	f.writePair("a", pki.NewAuthority(t).Pair)
	const certificates, token = "{cert: a.crt, key: a.key, client_ca: a.crt}", "authentication: {oidc: {issuer: 'https://a', audience: b}}\n"
	f.write("krb5.conf", "[libdefaults]\ndefault_realm = A\n[realms]\nA = {\nkdc = 127.0.0.1\n}\n")
	sections := map[string]struct {
		text string
		get  func(*config.Config) string
	}{
		"tls.client_auth":                     {minimal + "tls: " + certificates, func(c *config.Config) string { return c.TLS.ClientAuth }},
		"admin.tls.client_auth":               {minimal + "admin: {tls: " + certificates + "}", func(c *config.Config) string { return c.Admin.TLS.ClientAuth }},
		"authentication.oidc.principal_claim": {minimal + token, func(c *config.Config) string { return c.Authentication.OIDC.PrincipalClaim }},
		"upstream.login.mechanism": {
			token + "upstream: {brokers: [k:1], " + ownPassword + ", login: {mode: delegate, principals: ['User:*']}}",
			func(c *config.Config) string { return c.Upstream.Credentials.Login.Mechanism },
		},
		"upstream.identity.sasl.kerberos.service_name": {
			"upstream: {brokers: [k:1], identity: {sasl: {mechanism: GSSAPI, kerberos: {principal: a@A, password: b, krb5_conf: krb5.conf}}}}",
			func(c *config.Config) string { return c.Upstream.Credentials.Identity.SASL.Kerberos.ServiceName },
		},
	}
	for _, row := range referenceRows(t) {
		key, value := row[1], strings.Trim(row[2], "`")
		if row[2] != "`"+value+"`" || strings.HasPrefix(value, "upstream.") {
			continue // the default is described, and not a value
		}
		if section, found := sections[key]; found {
			if got := section.get(f.load(section.text)); got != value {
				t.Errorf("the default of %s is %s, and not %s", key, got, value)
			}
			continue
		}
		implied, stated := minimal, &config.Source{Features: builtIn(t), Text: []byte(minimal), Overrides: []config.Override{{Key: key, Value: value}}}
		if list, field, inList := strings.Cut(key, "[]."); inList {
			entry := entries[list+"[]"]
			if list == "subscriptions" && field != "type" {
				entry = strings.Replace(entry, "MORE", "type: shared, source: b, MORE", 1)
			}
			implied += strings.Replace(entry, "MORE", "", 1)
			stated = &config.Source{Features: builtIn(t), Text: []byte(minimal + strings.Replace(entry, "MORE", field+": "+value, 1))}
		}
		if got, err := stated.Load(nil); err != nil || !sameSettings(got, f.load(implied)) {
			t.Errorf("the default of %s is not %s (%v)", key, value, err)
		}
	}
}

// sameSettings leaves out what features have compiled, which holds functions. The fingerprint stands for it.
func sameSettings(a, b *config.Config) bool {
	keys := func(loaded *config.Config) (values []any) {
		parts := []reflect.Value{reflect.ValueOf(loaded).Elem()}
		for _, settings := range loaded.Features.Settings {
			parts = append(parts, reflect.ValueOf(settings).Elem())
		}
		for _, part := range parts {
			for _, field := range strict.Fields(part.Type()) {
				values = append(values, part.FieldByIndex(field.Index).Interface())
			}
		}
		return values
	}
	return a.Fingerprint() == b.Fingerprint() && reflect.DeepEqual(keys(a), keys(b))
}
