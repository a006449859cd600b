package strict

import (
	"encoding/binary"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"penstock/internal/setting"
)

type sample struct {
	Name     string         `yaml:"name"`
	Count    int32          `yaml:"count"`
	MaxBytes int64          `yaml:"max_bytes"`
	Enabled  *bool          `yaml:"enabled"`
	Hosts    []string       `yaml:"hosts"`
	Ports    map[int32]int  `yaml:"ports"`
	Login    *login         `yaml:"login"`
	Rules    []rule         `yaml:"rules"`
	Timeout  *time.Duration `yaml:"timeout"`
}

type login struct {
	Username string         `yaml:"username"`
	Password setting.Secret `yaml:"password"`
}

type rule struct {
	Topic string        `yaml:"topic"`
	Grace time.Duration `yaml:"grace"`
}

func environment(name string) (string, bool) {
	value, set := map[string]string{"HOST": "kafka", "N": "7", "EMPTY": "", "TRICKY": "a\ncount: 9 # ${HOST}"}[name]
	return value, set
}

func read(text string) (sample, error) {
	var result sample
	document, err := Parse("f.yaml", []byte(text))
	if err == nil {
		err = document.Decode(&result, environment)
	}
	return result, err
}

func TestValuesAreReadByTheirFieldsType(t *testing.T) {
	for text, want := range map[string]sample{
		"name: 0123":                        {Name: "0123"},
		"name: no":                          {Name: "no"},
		"name: 1.10":                        {Name: "1.10"},
		"count: 010":                        {Count: 10},
		`count: "1_000"`:                    {Count: 1000},
		"max_bytes: 100MiB":                 {MaxBytes: 100 << 20},
		"max_bytes: 1.5 kB":                 {MaxBytes: 1500},
		"enabled: No":                       {Enabled: new(false)},
		"enabled: null":                     {},
		"timeout: 0":                        {Timeout: new(time.Duration(0))},
		"hosts: a":                          {Hosts: []string{"a"}},
		"hosts:":                            {Hosts: []string{}},
		"login: {}":                         {Login: &login{}},
		"ports: {1001: 9093}":               {Ports: map[int32]int{1001: 9093}},
		"name: ${HOST}-${N}":                {Name: "kafka-7"},
		"count: ${N}":                       {Count: 7},
		"name: ${UNSET:-a:b}${EMPTY:-c}":    {Name: "a:bc"},
		"name: $${HOST} $HOST $$":           {Name: "${HOST} $HOST $$"},
		"name: ${TRICKY}":                   {Name: "a\ncount: 9 # ${HOST}"},
		"name: a # ${UNSET}":                {Name: "a"},
		"rules: [&r {grace: 1s}, {<<: *r}]": {Rules: []rule{{Grace: time.Second}, {Grace: time.Second}}},
		"rules: [&r {topic: a}, {<<: *r, topic: b}]": {Rules: []rule{{Topic: "a"}, {Topic: "b"}}},
	} {
		got, err := read(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v\n%s", text, err, diff)
		}
	}
}

func TestFractionsAndUnsignedNumbersAreReadAndUnexportedFieldsAreNoKeys(t *testing.T) {
	type numbers struct {
		Share  float64 `yaml:"share"`
		Port   uint16  `yaml:"port"`
		hidden string  `yaml:"hidden"`
	}
	for text, want := range map[string]string{
		"{share: 0.25, port: 65535}": "", "share: NaN": "is not a number", "share: 0,5": "is not a number",
		"port: 65536": "is too large", "port: -1": "must not be negative", "hidden: a": "is not known",
	} {
		var got numbers
		document, err := Parse("f.yaml", []byte(text))
		if err == nil {
			err = document.Decode(&got, nil)
		}
		if want == "" && (err != nil || got != numbers{0.25, 65535, ""}) || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, %v; want %q", text, got, err, want)
		}
	}
}

func TestFilesAsEditorsSaveThemReadTheSame(t *testing.T) {
	const clean = "name: é\nrules:\n  - topic: a\n    grace: 3s\n"
	wide := func(order binary.AppendByteOrder) string {
		var encoded []byte
		for _, unit := range utf16.Encode([]rune("\uFEFF" + clean)) {
			encoded = order.AppendUint16(encoded, unit)
		}
		return string(encoded)
	}
	want := sample{Name: "é", Rules: []rule{{"a", 3 * time.Second}}}
	for name, text := range map[string]string{
		"CRLF":               strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                 strings.ReplaceAll(clean, "\n", "\r"),
		"byte-order mark":    "\uFEFF" + clean,
		"UTF-16 LE":          wide(binary.LittleEndian),
		"UTF-16 BE":          wide(binary.BigEndian),
		"no last newline":    strings.TrimSpace(clean),
		"trailing blanks":    strings.ReplaceAll(clean, "\n", " \t\n"),
		"lines of only tabs": strings.ReplaceAll(clean, "\n", "\n\t\n"),
		"tab after a colon":  strings.ReplaceAll(clean, ": ", ":\t"),
		"document markers":   "---\n" + clean + "---\n",
		"JSON":               `{"name": "é", "rules": [{"topic": "a", "grace": "3s"}]}`,
	} {
		got, err := read(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestABlockScalarKeepsALineOfOnlyTabs(t *testing.T) {
	for _, end := range []string{"\n", "\r\n"} {
		got, err := read(strings.ReplaceAll("name: |\n  a\n  \t\n  b\n", "\n", end))
		if want := "a\n\t\nb\n"; err != nil || got.Name != want {
			t.Errorf("got %q, %v; want %q", got.Name, err, want)
		}
	}
}

func mistakes() map[string]string {
	return map[string]string{
		"name: a\u00a0b":                            "f.yaml:1: name: the value has a no-break space",
		"count: 1\nname: #a":                        "f.yaml:2: name: is empty",
		"```yaml\nname: a\n```":                     "f.yaml:1: put a value that starts with *, @, % or ` in quotes, and remove a line that starts with one",
		"n\x00a\x00m\x00e\x00":                      "f.yaml:1: this line has a control character or is not UTF-8",
		"count: 1\nname: \"a\nhosts: b\n":           "f.yaml:2: not valid YAML (found unexpected end of stream)",
		"login: {username: a\nname: b\ncount: 1":    "f.yaml:1: not valid YAML (did not find expected ',' or '}')",
		"rules:\n  - {topic: \"a\"\nname: b":        "f.yaml:2: not valid YAML (did not find expected ',' or '}')",
		"login\n  username: a":                      "f.yaml:1: write 'key: value'",
		"# nothing\n":                               "f.yaml:1: the file has no settings",
		"name: a\ncuont: 1":                         `f.yaml:2: the key "cuont" is not known; did you mean "count"?`,
		"maxBytes: 1":                               `f.yaml:1: the key "maxBytes" is not known; did you mean "max_bytes"?`,
		"rules:\n  - topic: a\n    colour: red":     `f.yaml:3: rules[0]: the key "colour" is not known here; check its indentation, or use one of topic, grace`,
		"rules:\n  - topic: a\ngrace: 3s":           `f.yaml:3: the key "grace" is not known here; indent it under rules`,
		"${HOST}: a":                                `f.yaml:1: the key "${HOST}" is not known`,
		"name: a\ncount: 1\nname: b":                "f.yaml:3: name: is set already, on line 1",
		"ports: {1: 2, 01: 3}":                      "f.yaml:1: ports.01: is another spelling of an earlier key",
		"ports:\n  one: 2":                          `f.yaml:2: ports.one: "one" is not a whole number`,
		"name: a\n---\ncount: 1":                    "f.yaml:2: a second document starts here",
		"name: a\nlogin:\n\tusername: b":            "f.yaml:3: a tab indents this line",
		"login:\n  username: a\n\tpassword: b":      "f.yaml:3: a tab indents this line",
		"name: a\ntimeout: 30":                      "f.yaml:2: timeout: 30 has no unit; write 30s",
		"timeout: 1 day":                            `f.yaml:1: timeout: "1 day" is not a duration`,
		"enabled: ${EMPTY}":                         "f.yaml:1: enabled: is empty",
		"count: 1,000":                              `f.yaml:1: count: "1,000" is not a whole number`,
		"count: 3000000000":                         "f.yaml:1: count: 3000000000 is too large",
		"max_bytes: 1,5MB":                          `f.yaml:1: max_bytes: "1,5MB" is not a size`,
		"max_bytes: 1.000":                          "f.yaml:1: max_bytes: 1.000 is not a whole number of bytes",
		"enabled: maybe":                            `f.yaml:1: enabled: "maybe" is not true or false`,
		"name: [a]":                                 "f.yaml:1: name: expected a single value, not a list",
		"rules:\n  topic: a":                        "f.yaml:1: rules: expected a list, not 'key: value' pairs; start each entry with '- '",
		"rules:\n  - topic: a\n  -":                 "f.yaml:3: rules[1]: the entry is empty",
		"login: true":                               "f.yaml:1: login: expected 'key: value' pairs, not a single value",
		"name: a\nlogin:":                           "f.yaml:2: login: is empty; write {}",
		"count: 1\nname: ${UNSET}":                  "f.yaml:2: name: the environment variable UNSET is not set",
		"name: ${HOST":                              "f.yaml:1: name: '${' must begin",
		"name: ${A:-${B}}":                          "f.yaml:1: name: '${' must begin",
		"name: a\nhosts: [${HOST}]":                 `f.yaml:2: inside [ ] or { }, put "${NAME}" in quotes`,
		"count: 1\nname: *":                         "f.yaml:2: put a value that starts with *",
		"count: 1\nname: *.eu":                      "f.yaml:2: put a value that starts with *",
		"count: 1\nname: *eu":                       "f.yaml:2: a value starts with '*' but names no anchor",
		"name: “a”":                                 "f.yaml:1: name: the value has a curly quote",
		"name: a\u200b":                             "f.yaml:1: name: the value has an invisible character (U+200B)",
		"count: 1\nname:\u00a0a\nhosts: b":          "f.yaml:2: this line has a no-break",
		"count: 1\nname: caf\xe9":                   "f.yaml:2: this line has a control character or is not UTF-8",
		"count: 1\nname:a\nhosts: b":                "f.yaml:2: write 'key: value'",
		"name: {{ host }}":                          "f.yaml:1: name: expected a single value",
		"login: &l {<<: *l}":                        "f.yaml:1: login: '<<' takes an alias",
		"name: a\nrules:\n  - topic: a\n grace: 1s": "f.yaml:4: not valid YAML",
	}
}

func TestMistakesNameTheLineAndTheFix(t *testing.T) {
	for text, want := range mistakes() {
		if _, err := read(text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestNoMistakeRepeatsASecret(t *testing.T) {
	for _, text := range []string{
		"login: hunter2", "login: [hunter2]", "login: {password:hunter2}", "login: {password=hunter2}",
		"login: {password: abc,hunter2}", "login: {password hunter2}", "login:\n  password: *hunter2",
		"login:\n  password: !hunter2", "login:\n  password: @hunter2", "login:\n  password: [hunter2]",
		"login:\n  password: {hunter2}", "login:\n  password: hunter2${", "login:\n  password: \"hunter2",
		"login:\n  password: “hunter2”", "login:\n  passwd: hunter2", "password: hunter2", "{password:hunter2}",
		"login: {password: hunter2, password: hunter2}", "login:\n  password: a: hunter2",
	} {
		if _, err := read(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestAliasesCannotMultiplyWithoutBound(t *testing.T) {
	text := "login: &l {<<: [" + strings.Repeat("*l, ", 50) + "]}"
	if _, err := read(text); err == nil {
		t.Error("a mapping that merges itself was accepted")
	}
	text = "rules:\n  - &a0 {topic: a}\n"
	for level := '1'; level <= '9'; level++ {
		text += "  - &a" + string(level) + " {<<: [" + strings.Repeat("*a"+string(level-1)+", ", 30) + "]}\n"
	}
	if _, err := read(text); err == nil || !strings.Contains(err.Error(), "expands to over") {
		t.Errorf("got %v", err)
	}
}

func TestAFlagOverridesLiterallyAndIsBlamed(t *testing.T) {
	document, err := Parse("f.yaml", []byte("name: ${UNSET}\ncount: 1"))
	if err != nil {
		t.Fatal(err)
	}
	document.Override("--name", "name", "$${HOST}")
	document.Override("--user", "login.username", "null")
	var got sample
	err = document.Decode(&got, environment)
	if diff := cmp.Diff(sample{Name: "$${HOST}", Count: 1, Login: &login{Username: "null"}}, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
	for field, want := range map[string]string{"name": "--name: name: bad", "count": "f.yaml:2: count: bad", "hosts": "f.yaml:1: hosts: bad"} {
		if got := document.Locate(setting.Invalid(field, "bad")).Error(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzEveryErrorNamesALine(f *testing.F) {
	for text := range mistakes() {
		f.Add(text)
	}
	located := regexp.MustCompile(`^f\.yaml:[1-9]\d*: `)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := read(text); err != nil && !located.MatchString(err.Error()) {
			t.Errorf("%q: %v", text, err)
		}
	})
}
