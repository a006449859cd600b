//go:build kafka

package e2e

import (
	"encoding/asn1"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/testkit/pki"
	"penstock/internal/x500"
)

// ruleDice makes rules from pieces of Java's syntax, of which Go shares only some.
type ruleDice struct{ *rand.Rand }

func (d ruleDice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d ruleDice) several(most int, piece func() string) string {
	var text strings.Builder
	for range d.IntN(most + 1) {
		text.WriteString(piece())
	}
	return text.String()
}

func (d ruleDice) pattern(depth int) string {
	return d.several(3, func() string {
		var atom string
		switch roll := d.IntN(20); {
		case roll < 6 && depth > 0:
			atom = d.pick("(", "(", "(", "(?:", "(?i:", "(?<n>") + d.pattern(depth-1) + d.pick("", "", "|"+d.pattern(depth-1)) + ")"
		case roll < 9:
			atom = d.pick("[", "[^") + d.several(4, func() string {
				return d.pick("a", "b", "A", ",", "-", "-", "^", `\w`, `\W`, `\s`, `\d`, `\/`, `\]`, `\-`, "a-z", "é", "&", ".", `\p{L}`, "[", "[:alpha:]")
			}) + "]"
		case roll == 9:
			atom = d.pick(`\b`, `\1`, `\v`, `\h`, `\Z`, `\z`, `\A`, `\Qa\E`, `\p{Punct}`, `\p{Lu}`, `\P{L}`, `\x61`, `\xe9`, `\012`, `\_`,
				"(?i)", "(?s)", "(?U)", "(?=a)", "{", "}", "]", ")", "|", "^", "$")
		default:
			atom = d.pick(".", ".", ".", "a", "a", "b", "A", "k", "s", ",", "=", "é", `\w`, `\S`, `\s`, `\/`, `\\`, "[^,]")
		}
		return atom + d.pick("", "", "", "", "*", "*", "*?", "+", "+?", "?", "??", d.pick("{2}", "{0,2}", "{1,}?", "{1}", "{0}", "{0,1}", "{,2}", "{01}", "*+"))
	})
}

func (d ruleDice) rule() string {
	replacement := d.several(4, func() string {
		return d.pick("$1", "$1", "$0", "$2", "<", "x", ",", "0", "1", d.pick("$3", "$9", `\/`, `\$`, `\\`, "${n}", "$"))
	})
	return "RULE:" + d.pick("", "", "^", "^", "(?i)") + d.pattern(2) + d.pick("", "(.*)", "(.*?)", ".*") + d.pick("", "$") + "/" + replacement + "/" + d.pick("", "", "L", "U")
}

func (d ruleDice) subject() string {
	return d.several(5, func() string {
		return d.pick("a", "a", "a", "b", "b", "A", ",", "=", d.pick("é", "É", "ß", "İ", "Σ", "ŉ", "ǅ", "\u212a", "ſ", "😀", "\n", "\r", "\v", "\u2028", " ", "/", `\`, "-", "1", "$"))
	})
}

// Penstock may refuse a rule or a subject that Kafka takes. It must never give another name, or a name where Kafka gives none.
func TestPrincipalRulesGiveWhatKafkasOwnClassGives(t *testing.T) {
	s := suite.Begin(t)
	type trial struct{ rules, subject, got string }
	var trials []trial
	try := func(text, subject string) (taken bool) {
		rules, err := x500.ParseRules([]string{text})
		if err != nil {
			return false
		}
		name, err := rules.Apply(subject)
		got := fmt.Sprintf("name:%x", name)
		if err != nil {
			if got = "unmatched"; !strings.HasPrefix(err.Error(), "none of") {
				return false
			}
		}
		trials = append(trials, trial{text, subject, got})
		return true
	}
	for _, usual := range []string{
		`RULE:^CN=(.*?),OU=ServiceUsers.*$/$1/L, RULE:^CN=(.*?),OU=(.*?),O=(.*?),L=(.*?),ST=(.*?),C=(.*?)$/$1@$2/U,DEFAULT`,
		"RULE:^.*[Cc][Nn]=([a-zA-Z0-9.]*).*$/$1/L,\n  DEFAULT", `RULE:^CN=([^,]+).*$/$1/`, `RULE:(?i)^cn=([\w-.]+)(,.*|$)/$1@$4/`,
		`RULE:^CN=((?:\\,|[^,])+).*/$1/`, `RULE:^CN=spiffe:\/\/(?<host>[^\/]+)\/(.*)/${host}\/$2/`, `RULE:(.*)/$1@corp/`,
		`RULE:(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)(.*)/$11$12$10$010/`,
	} {
		for _, subject := range []string{
			"CN=Duke,OU=ServiceUsers,O=Org,C=US", "CN=Zoë Straße,OU=SME,O=mycp,L=Fulton,ST=MD,C=US", `CN=Doe\, Jane,O=Org`, "CN=spiffe://a.example/ns/b", "OU=none", "",
		} {
			if !try(usual, subject) {
				t.Errorf("%s is refused, or refuses %s", usual, subject)
			}
		}
	}
	dice := ruleDice{rand.New(rand.NewPCG(1, 2))}
	for len(trials) < 60_000 {
		rules := dice.rule() + dice.pick("", "", "", ",DEFAULT", " , "+dice.rule())
		for range 6 {
			try(rules, dice.subject())
		}
	}

	var input strings.Builder
	for _, trial := range trials {
		fmt.Fprintf(&input, "%x:%x\n", trial.rules, trial.subject)
	}
	java := s.JavaCommand("PrincipalRules")
	java.Stdin, java.Stderr = strings.NewReader(input.String()), t.Output()
	output, err := java.Output()
	harness.Must(t, err)
	answers := strings.Fields(string(output))
	if len(answers) != len(trials) {
		t.Fatalf("%d answers to %d trials", len(answers), len(trials))
	}
	named, wrong := 0, 0
	for i, trial := range trials {
		if trial.got != answers[i] {
			if wrong++; wrong <= 20 {
				t.Errorf("%s on %q gives %s, and in Kafka %s", trial.rules, trial.subject, trial.got, answers[i])
			}
		} else if trial.got != "unmatched" {
			named++
		}
	}
	if wrong > 0 || named < len(trials)/4 {
		t.Errorf("of %d trials, %d differ and %d give a name", len(trials), wrong, named)
	}
}

// The broker shows what it calls a client in its refusal to make a delegation token.
func TestPrincipalRulesGiveTheBrokersPrincipal(t *testing.T) {
	s := suite.BeginSecured(t)
	p := s.StartProxy(s.Login("reissue", harness.MappedListener).YAML("leases: [{topic: 'ledger*-$ID'}]"))
	part := func(oid, value string) []pki.Attribute {
		return []pki.Attribute{{OID: oid, Tag: asn1.TagUTF8String, Value: value}}
	}
	unit, name := part("2.5.4.11", "pay"), part("2.5.4.3", s.Name("Zoë"))
	for i, subject := range [][]byte{pki.Subject(t, unit, name), pki.Subject(t, name, unit), pki.Subject(t, part("2.5.4.3", s.Name("a=b")+", c"))} {
		file, topic := s.IssueTo(t, subject), s.Topic(fmt.Sprint("ledger", i), 1)
		ask := &kmsg.CreateDelegationTokenRequest{Version: 2, Renewers: []kmsg.CreateDelegationTokenRequestRenewer{{PrincipalType: "Nobody"}}}
		broker, _, _ := strings.Cut(s.Brokers(harness.MappedListener), ",")
		reply, _ := s.DialWith(s.WithCertificate(broker, file), broker).Ask(ask)
		known := reply.(*kmsg.CreateDelegationTokenResponse).PrincipalName
		s.GrantAll(known)
		client.InProcess()[0].Producer(t, client.ProducerConfig{Conn: s.WithCertificate(p.Addr, file)}).MustSend(client.Record{Topic: topic, Value: "entry"})
		expectLeaseHolder(s, p, topic, "User:"+known)
	}
}
