package lease

import (
	"testing"
	"time"

	"penstock/internal/setting"
)

func TestValidateFillsDefaultsAndKeepsAZeroGrace(t *testing.T) {
	config := ruleList{{Topic: "ledger"}, {Topic: "files.*", Mode: "Exclusive", Grace: new(time.Duration), Enforce: new(true)}}
	if err := config.validate(); err != nil {
		t.Fatal(err)
	}
	if got := config[0]; got.Scope != "partition" || got.Mode != "exclusive" || *got.Grace != 3*time.Second {
		t.Errorf("defaults: got %+v", got)
	}
	if got := config[1]; got.Mode != "exclusive" || *got.Grace != 0 {
		t.Errorf("given values: got %+v", got)
	}
}

func TestValidateNamesTheFieldAndTheFix(t *testing.T) {
	for want, rule := range map[string]ruleConfig{
		`[1].topic: a topic name is required`:                                                 {},
		`[1].topic: "a" has an earlier rule, so this one never applies; remove one`:           {Topic: "a"},
		`[1].scope: "group" is not known; use partition or topic`:                             {Topic: "b", Scope: "group"},
		`[1].mode: "first" is not known; use exclusive or wait or fence or shared`:            {Topic: "b", Mode: "first"},
		`[1].grace: -1s is out of range; use 0s to 24h`:                                       {Topic: "b", Grace: new(-time.Second)},
		`[1].restart_grace: -1s is out of range; use 0s to 24h`:                               {Topic: "b", RestartGrace: new(-time.Second)},
		`[1].grace: 25h0m0s is out of range; use 0s to 24h`:                                   {Topic: "b", Grace: new(25 * time.Hour)},
		`[1].idle_timeout: 1ms is out of range; use 1s to 24h, or 0s for none`:                {Topic: "b", IdleTimeout: time.Millisecond},
		`[1].idle_timeout: mode shared has no holder to time out; remove the key`:             {Topic: "b", Mode: "shared", IdleTimeout: time.Hour},
		`[1].lockout: -1s is out of range; use 1s to 24h`:                                     {Topic: "b", Lockout: -time.Second},
		`[1].transactional_ids: mode shared has no holder to fence; remove the key`:           {Topic: "b", Mode: "shared", TransactionalIDs: []setting.Pattern{}},
		`[1].principals: the list is empty; name a principal, or remove the key to admit all`: {Topic: "b", Principals: []setting.Pattern{}},
		`[1].principals: "ann" has no type; write it as Kafka's ACLs do, such as "User:ann"`:  {Topic: "b", Principals: []setting.Pattern{"ann"}},
	} {
		if err := (ruleList{{Topic: "a"}, rule}).validate(); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheFirstMatchingRuleApplies(t *testing.T) {
	index := ruleList{{Topic: "a.1"}, {Topic: "a.*"}, {Topic: "a.2"}, {Topic: "b"}, {Topic: "?"}}.resolve()
	for topic, want := range map[string]string{"a.1": "a.1", "a.2": "a.*", "b": "b", "c": "?", "cc": ""} {
		got := ""
		if rule := index.Enforced(topic); rule != nil {
			got = string(rule.Topic)
		}
		if got != want {
			t.Errorf("%s: got rule %q, want %q", topic, got, want)
		}
	}
}
