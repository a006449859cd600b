package cmd

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"penstock/cmd/internal/config"
	"penstock/internal/testkit/pki"
)

const minimal = "upstream: {brokers: [kafka:9092]}\n"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// folder holds a config file and what it names.
type folder struct {
	t    *testing.T
	path string
}

func newFolder(t *testing.T) folder { return folder{t, t.TempDir()} }

func (f folder) write(name, content string) string {
	f.t.Helper()
	path := filepath.Join(f.path, name)
	must(f.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(f.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (f folder) writePair(name string, pair pki.Pair) {
	f.write(name+".crt", pair.Cert)
	f.write(name+".key", pair.Key)
}

func (f folder) source(text string) *config.Source {
	return &config.Source{Features: builtIn(f.t), Path: f.write("p.yaml", text)}
}

func (f folder) load(text string) *config.Config {
	f.t.Helper()
	loaded, err := f.source(text).Load(nil)
	must(f.t, err)
	return loaded
}

func (f folder) expectError(err error, want string) {
	f.t.Helper()
	if err == nil || !strings.HasPrefix(strings.TrimPrefix(err.Error(), f.path+"/"), want) {
		f.t.Errorf("got  %v\nwant %s", err, want)
	}
}

func TestEachSectionsMistakesNameTheirLine(t *testing.T) {
	f := newFolder(t)
	f.writePair("a", pki.NewAuthority(t).Issue(t, "a"))
	const token = "token: 0123456789abcdef"
	for text, want := range map[string]string{
		"listen: 0.0.0.0:9092": "p.yaml:1: advertise: clients cannot connect to a wildcard",
		"tls: {cert: a.crt, key: a.key, client_ca: '${UNSET:-}'}": "p.yaml:2: tls.client_ca: a path or PEM text is required",
		"listen: kafka:9092":                                                            "p.yaml:1: upstream.brokers[0]: kafka:9092 is the proxy's own",
		"listen: 9092":                                                                  `p.yaml:2: listen: "9092" is not one HOST:PORT`,
		"listen: 127.0.0.1:19080":                                                       "p.yaml:1: admin.listen: 127.0.0.1:19080 is where Kafka clients connect too",
		"broker_ports:\n  1: 9000\n  2: 9000":                                           "p.yaml:4: broker_ports.2: port 9000 is already used",
		"sni:\n  broker_host: b{id}.example":                                            "p.yaml:3: sni.broker_host: SNI is part of TLS",
		"proxy_protocol:\n  from:\n    - balancer":                                      `p.yaml:4: proxy_protocol.from[0]: "balancer" is not an IP address`,
		"limits:\n  idle_timeout: -1s":                                                  "p.yaml:3: limits.idle_timeout: cannot be negative",
		"tls:\n  cert: a.crt":                                                           "p.yaml:2: tls.key: a path or PEM text is required",
		"tls:\n  key: a.key\n  cert: b.crt":                                             "p.yaml:4: tls.cert: the file cannot be read: no such file or directory (a relative path starts at " + f.path,
		"tls: {cert: a.crt, key: a.key, client_ca: .}":                                  "p.yaml:2: tls.client_ca: this is a folder",
		"admin:\n  listen: 0.0.0.0:1":                                                   "p.yaml:3: admin.listen: 0.0.0.0:1 can be reached from other machines",
		"admin:\n  allowed_origins: ['*']":                                              "p.yaml:3: admin.allowed_origins[0]: give one origin",
		"admin:\n  tokens:\n  - {name: a, token: short}":                                "p.yaml:4: admin.tokens[0].token: use at least 16",
		"admin:\n  tokens:\n  - name: a\n    " + token + "\n    topics:":                "p.yaml:6: admin.tokens[0].topics: the list is empty",
		"admin:\n  tokens:\n  - name: a\n    " + token + "\n    topics: a,b":            `p.yaml:6: admin.tokens[0].topics[0]: "a,b" holds ','`,
		"admin:\n  tokens:\n  - {name: a, " + token + "}\n  - {name: b, " + token + "}": `p.yaml:5: admin.tokens[1].token: is the same as that of "a"`,
		"cluster:\n  roles: [tabels]":                                                   `p.yaml:3: cluster.roles: "tabels" is not known`,
		"cluster:\n  heartbeat_timeout: 10ms":                                           "p.yaml:3: cluster.heartbeat_timeout: use at least 1s",
		"cluster:\n  name: a b":                                                         "p.yaml:3: cluster.name: ",
		"drain:\n  delay: -1s":                                                          "p.yaml:3: drain.delay: must not be negative",
		"log:\n  level: loud":                                                           `p.yaml:3: log.level: "loud" is not known`,
		"leases:\n  - topic: a\n  - grace: 1s":                                          "p.yaml:4: leases[1].topic: a topic name is required",
		"subscriptions:\n  - group: a\n    type: solo":                                  "p.yaml:4: subscriptions[0].type: ",
		"sow:\n  - name: a\n    source: b\n    key: [/a, '']":                           "p.yaml:5: sow[0].key[1]: ",
	} {
		_, err := f.source(minimal + text).Load(nil)
		f.expectError(err, want)
	}
}

func TestABlankIsRefusedWhereASingleValueMayStandForASection(t *testing.T) {
	f := newFolder(t)
	for text, want := range map[string]string{
		"routes:\n  - name: a\n    on_sink_down:":      "p.yaml:4: routes[0].on_sink_down: is empty; give a value",
		"routes:\n  - name: a\n    on_record_failure:": "p.yaml:4: routes[0].on_record_failure: is empty; give a value",
		"rulesets:\n  - name: a\n    match: #x":        "p.yaml:4: rulesets[0].match: is empty",
	} {
		_, err := f.source(minimal + text).Load(nil)
		f.expectError(err, want)
	}
	f.load(minimal + "log:\nadmin:\ncluster:\nroutes:")
}

func TestFlagsOverrideTheFileAndBrokersSplitAtCommas(t *testing.T) {
	f := newFolder(t)
	source := f.source(minimal + "listen: 127.0.0.1:1\nadvertise: file.example")
	source.Overrides = []config.Override{{Flag: "--upstream", Key: "upstream.brokers", Value: "a:1, b:2"}, {Flag: "--listen", Key: "listen", Value: "127.0.0.1:2"}}
	loaded, err := source.Load(nil)
	must(t, err)
	if got := fmt.Sprint(loaded.Upstream.Brokers, " ", loaded.Listen, " ", loaded.Advertise); got != "[a:1 b:2] 127.0.0.1:2 file.example" {
		t.Errorf("got %s", got)
	}
	source.Overrides[0].Value = "a:1,b"
	_, err = source.Load(nil)
	f.expectError(err, `--upstream: upstream.brokers[1]: "b" is not one HOST:PORT`)
}

func TestSecretsStayOutOfErrorsAndOfAPrintedConfig(t *testing.T) {
	f := newFolder(t)
	pair := pki.NewAuthority(t).Issue(t, "a")
	t.Setenv("SECRET", "hunter2-hunter2-hunter2")
	t.Setenv("KEY", pair.Key)
	t.Setenv("CERT", pair.Cert)
	keyLine := strings.Split(pair.Key, "\n")[1]
	leaks := func(text string) bool { return strings.Contains(text, "hunter2") || strings.Contains(text, keyLine) }
	for _, text := range []string{
		`upstream: {brokers: ["user:${SECRET}@kafka:9092"]}`,
		`upstream: {brokers: [k:1], identity: {sasl: {mechanism: PLAIN, username: a, password_file: "${SECRET}"}}}`,
		`upstream: {brokers: [k:1], identity: {sasl: "${SECRET}"}}`,
		minimal + `admin: {tokens: ["${SECRET}"]}`,
		minimal + `admin: {tokens: [{name: a, token: "${SECRET} "}]}`,
		minimal + `admin: {tokens: [{"hunter2-hunter2": admin}]}`,
		minimal + `tls: {cert: "${KEY}", key: "${CERT}"}`,
		minimal + `tls: {cert: "${CERT}", key: "` + keyLine + `"}`,
	} {
		if _, err := f.source(text).Load(nil); err == nil || leaks(err.Error()) {
			t.Errorf("%s: got %v", text, err)
		}
	}
	loaded := f.load(`
tls: {cert: "${CERT}", key: "${KEY}"}
upstream: {brokers: [k:1], identity: {sasl: {mechanism: PLAIN, username: a, password: "${SECRET}"}}}
admin: {tokens: [{name: a, token: "${SECRET}"}]}`)
	encoded, err := json.Marshal(loaded)
	if printed := fmt.Sprintf("%s %+v %#v", encoded, loaded, loaded.Upstream.Credentials.Identity.SASL); err != nil || leaks(printed) {
		t.Errorf("%v: %s", err, printed)
	}
}

func TestTheFingerprintFollowsPoliciesAndNotTheirSpelling(t *testing.T) {
	f := newFolder(t)
	fingerprint := func(text string) string { return f.load(minimal + text).Fingerprint() }
	plain := fingerprint("leases: [{topic: a}]")
	if same := fingerprint("loops: 2\nsow: []\nleases: [{grace: 3000ms, mode: Exclusive, topic: a}]"); plain == "" || same != plain {
		t.Errorf("equal policies have the fingerprints %q and %q", plain, same)
	}
	if fingerprint("leases: [{topic: a, grace: 4s}]") == plain || fingerprint("leases: []") != "" {
		t.Error("the fingerprint does not follow the policies")
	}
}

func TestAChangeThatNeedsARestartIsNamed(t *testing.T) {
	f := newFolder(t)
	authority := pki.NewAuthority(t)
	f.writePair("a", authority.Issue(t, "a"))
	f.writePair("b", authority.Issue(t, "b"))
	running := f.load(minimal + "tls: {cert: a.crt, key: a.key}")
	_, err := f.source(minimal + "tls: {cert: b.crt, key: b.key}\nlog: {level: debug}\nleases: [{topic: a}]\nbroker_ports: {}").Load(running.CanBecome)
	must(t, err)
	_, err = f.source(minimal + "tls: {cert: a.crt, key: a.key}\nloops: 3\nlimits: {idle_timeout: 1s}").Load(running.CanBecome)
	f.expectError(err, "p.yaml:3: loops: a change to this needs a restart (as does limits.idle_timeout)")
	_, err = f.source(minimal).Load(running.CanBecome)
	f.expectError(err, "p.yaml:1: tls: a change to this needs a restart")
}

func TestASwapOfSymbolicLinksIsSeenOnceItHasSettled(t *testing.T) {
	f := newFolder(t)
	authority := pki.NewAuthority(t)
	publish := func(version string) {
		f.writePair(version+"/tls", authority.Issue(t, version))
		must(t, os.Symlink(version, f.path+"/..data_tmp"))
		must(t, os.Rename(f.path+"/..data_tmp", f.path+"/..data"))
	}
	publish("first")
	must(t, os.Symlink("..data/tls.crt", f.path+"/tls.crt"))
	must(t, os.Symlink("..data/tls.key", f.path+"/tls.key"))
	source := f.source(minimal + "tls: {cert: tls.crt, key: tls.key}")
	_, err := source.Load(nil)
	must(t, err)
	polls := []bool{source.Changed(), source.Changed()}
	publish("second")
	polls = append(polls, source.Changed(), source.Changed())
	loaded, err := source.Load(nil)
	must(t, err)
	polls = append(polls, source.Changed(), source.Changed())
	if got := fmt.Sprint(polls, loaded.TLS.Leaf().Subject); got != "[false false false true false false] CN=second" {
		t.Errorf("got %s", got)
	}
}

func TestARenewalTakesNewCertificatesAndKeepsTheOldRuleFiles(t *testing.T) {
	const text = minimal + "tls: {cert: a.crt, key: a.key}\nrulesets: [{name: r, actions: [{template: t.txt}]}]\ninspect: [{topic: a, ruleset: r}]\n"
	f, authority := newFolder(t), pki.NewAuthority(t)
	f.writePair("a", authority.Issue(t, "first"))
	f.write("t.txt", "old")
	source := f.source(text)
	running, err := source.Load(nil)
	must(t, err)
	for name, change := range map[string]struct{ config, template string }{
		"mistake":  {text + "lisen: a", "new"},
		"restart":  {text + "loops: 3", "new"},
		"template": {text, "not\x00text"},
	} {
		f.write("p.yaml", change.config)
		f.write("t.txt", change.template)
		f.writePair("a", authority.Issue(t, name))
		if _, err := source.Load(running.CanBecome); err == nil {
			t.Fatalf("%s: the change was taken", name)
		}
		renewed, err := source.Renew()
		must(t, err)
		if body, subject := bodyFrom(t, renewed), renewed.TLS.Leaf().Subject.CommonName; body != "old" || subject != name || renewed.Fingerprint() != running.Fingerprint() {
			t.Errorf("%s: got the body %q, the certificate %q and the fingerprint %s for %s", name, body, subject, renewed.Fingerprint(), running.Fingerprint())
		}
	}
	f.write("p.yaml", text)
	f.write("t.txt", "new")
	_, err = source.Load(running.CanBecome)
	must(t, err)
	renewed, err := source.Renew()
	must(t, err)
	if body := bodyFrom(t, renewed); body != "new" {
		t.Errorf("after a good load the body is %q", body)
	}
}

func TestAFileThatAppearsOrReturnsIsAChange(t *testing.T) {
	f := newFolder(t)
	source := f.source(minimal + "admin: {tokens: [{name: a, token_file: late}]}")
	_, err := source.Load(nil)
	f.expectError(err, "p.yaml:2: admin.tokens[0].token_file: the file cannot be read")
	polls := []bool{source.Changed(), source.Changed()}
	f.write("late", "0123456789abcdef\n")
	if polls = append(polls, source.Changed(), source.Changed()); fmt.Sprint(polls) != "[false false false true]" {
		t.Errorf("got %v", polls)
	}
}

func TestDoubtfulSettingsAreWarnedOf(t *testing.T) {
	f := newFolder(t)
	f.writePair("a", pki.NewAuthority(t).Issue(t, "a"))
	const secured = "tls: {cert: a.crt, key: a.key}\n"
	const token = "admin: {tokens: [{name: a, token: 0123456789abcdef}]}\n"
	now, public := time.Now(), "listen: 0.0.0.0:1\nadvertise: localhost:2\n"
	for _, c := range []struct {
		text string
		at   time.Time
		want string
	}{
		{minimal + public + secured, now, ""},
		{minimal + secured, now.AddDate(1, 0, 0), "tls.cert expired"},
		{minimal + secured + "advertise: other.example", now, "tls.cert does not cover other.example"},
		{"upstream: {brokers: [k:1], tls: {insecure_skip_verify: true}}", now, "upstream.tls.insecure_skip_verify is on"},
		{public + "upstream: {brokers: [k:1], tls: {}}", now, "upstream.tls is on but tls is not"},
		{public + secured + token + "upstream: {brokers: [k:1], tls: {cert: a.crt, key: a.key}, login: {mode: shared}}", now, "upstream.login.mode is shared, and clients need neither"},
		{token + "upstream: {brokers: [k:1], tls: {cert: a.crt, key: a.key}}", now, "upstream.tls.cert is set, so clients that use no SASL are refused"},
		{"upstream: {brokers: [k:1], tls: {cert: a.crt, key: a.key}, login: {mode: shared}}", now, "the proxy has credentials for Kafka and no admin.tokens"},
		{minimal + "admin: {listen: ':1', tokens: [{name: a, token: 0123456789abcdef}]}", now, "admin.tls is not set"},
		{minimal + "subscriptions: [{group: caf\u00e9}, {group: cafe\u0301}]", now, `the group "cafe\u0301" has an accent`},
	} {
		got := strings.Join(f.load(c.text).Warnings(c.at), "|")
		if !strings.HasPrefix(got, c.want) || (got == "") != (c.want == "") || strings.Contains(got, "|") {
			t.Errorf("%s\ngot %q, want %q", c.text, got, c.want)
		}
	}
}
