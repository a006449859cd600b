package x500

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func apply(subject string, entries ...string) (string, error) {
	rules, err := ParseRules(entries)
	if err != nil {
		return "", err
	}
	return rules.Apply(subject)
}

// The end-to-end tests compare random rules with Kafka's own class.
func TestTheFirstRuleThatMatchesAllOfASubjectNamesIt(t *testing.T) {
	const subject = "CN=Straße,OU=a/b"
	for want, entries := range map[string][]string{
		subject:          nil,
		"Straße":         {"RULE:CN=/part/", "RULE:^CN=([^,]+).*$/$1/", "DEFAULT"},
		"STRASSE":        {"RULE:^OU=.*/other/ ,\n RULE:^CN=(.*?),OU=.*$/$1/U, DEFAULT,"},
		"straße/b$2":     {`RULE:^CN=(?<name>.*),OU=a\/b/${name}\/b$2/L`},
		"Straße0$":       {`RULE:(?i)^cn=(.*),.*/$10\$/`},
		subject + "@x@x": {"RULE:(.*)/$1@x/"}, // Java also replaces the empty match at the end
	} {
		if got, err := apply(subject, entries...); got != want || err != nil {
			t.Errorf("%q gives %q (%v), want %q", entries, got, err, want)
		}
	}
}

func TestWhatJavaWouldReadOtherwiseIsAnError(t *testing.T) {
	for _, c := range []struct{ rule, subject, want string }{
		{"RULE:^CN=a$/a/", "CN=b", `none of principal_rules matches the subject "CN=b"`},
		{" ", "", "[0]: this is empty"},
		{"default", "", "is not DEFAULT, or RULE:"},
		{"RULE:^CN=([^", "", "quote a rule that has a comma"},
		{"RULE:(.*)/$1", "", "is not DEFAULT, or RULE:"},
		{"RULE:(.*)/$1/l", "", "is not DEFAULT, or RULE:"},
		{"RULE:(?!a).*/a/", "", "`(?!a).*` begins something that is not supported"},
		{`RULE:(a)\1/a/`, "", "`\\1` begins"},
		{`RULE:\p{Punct}/a/`, "", "begins"},
		{"RULE:[a-z&&b]/a/", "", "begins"},
		{"RULE:[[:alpha:]]/a/", "", "begins"},
		{"RULE:(?U)a+/a/", "", "begins"},
		{"RULE:a{,2}/a/", "", "begins"},
		{"RULE:a*+/a/", "", "`*+` is wrong or not supported"},
		{"RULE:a)(b/a/", "", "is wrong or not supported"},
		{"RULE:(a*)+/a/", "", "repeating what can match nothing"},
		{"RULE:(?:(a)b)*/a/", "", "a group within a repeated group"},
		{"RULE:(?<n>a)(?<n>b)/a/", "", "the same name"},
		{"RULE:(?i)é/a/", "", "only with ASCII"},
		{"RULE:a/$1/", "", "no group for $1"},
		{"RULE:(a)/$2$3/", "", "no group for $3"},
		{"RULE:(a)/${b}/", "", "no group for ${b}"},
		{"RULE:(a)/a$/", "", "a $ names no group"},
		{"RULE:^CN=(.*)$/$1/,DEFAULT", "CN=admin\r", "U+000D"},
		{"RULE:(?i)^CN=kafka$/admin/", "CN=\u212aafka", "U+212A"},
		{"RULE:^CN=(.*)/$1/L", "CN=ΑΣ1Β", "capital sigma"},
		{"RULE:.*?/a/", "😀", "cut in two"},
	} {
		if got, err := apply(c.subject, c.rule); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s on %q gives %q and %v, want an error with %q", c.rule, c.subject, got, err, c.want)
		}
	}
}

func TestACommonNameStaysOneAttribute(t *testing.T) {
	for name, want := range map[string]string{"Zoë": "CN=Zoë", "a,OU=admin": `CN=a\,OU\=admin`, "a@b*": "CN=a@b*"} {
		if got, err := Name(CommonName(name)); got != want || err != nil {
			t.Errorf("%q is spelled %q (%v), want %q", name, got, err, want)
		}
	}
}

func FuzzRulesGiveTextOrAnError(f *testing.F) {
	f.Add(`RULE:^CN=(?<n>[^,]+)(,.*)?$/${n}\/$2$7/L, DEFAULT`, "CN=Zoë,OU=a")
	f.Add(`RULE:(?i)a{1,2}|.*?/$0/U`, "aé")
	f.Fuzz(func(t *testing.T, entry, subject string) {
		if !utf8.ValidString(entry) || !utf8.ValidString(subject) || len(subject) > 200 {
			return
		}
		name, err := apply(subject, entry)
		if !utf8.ValidString(name) || err != nil && name != "" {
			t.Fatalf("%s on %q gives %q and %v", entry, subject, name, err)
		}
		if again, _ := apply(subject, entry+",DEFAULT"); err == nil && again != name {
			t.Errorf("%s on %q gives %q, but %q if a rule follows", entry, subject, name, again)
		}
	})
}
