package subscription

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/setting"
)

func TestValidateNamesTheMistake(t *testing.T) {
	for want, config := range map[string]Config{
		"[0].group: a group id or a glob is required":            {{}},
		`[1].type: "standby" is not known; use exclusive`:        {{Group: "a"}, {Group: "b", Type: "standby"}},
		"[0].enforce: only an exclusive group":                   {{Group: "a", Type: Failover, Enforce: new(false)}},
		"[0].source: is for the types shared and key_shared":     {{Group: "a", Queue: Queue{Source: "jobs"}}},
		"[0].source: a topic name is required":                   {{Group: "a", Type: Shared}},
		"[0].group: a shared subscription has topics of its own": {{Group: "a*", Type: Shared, Queue: Queue{Source: "jobs"}}},
		`[0].group: "a b" cannot be part of a topic name`:        {{Group: "a b", Type: Shared, Queue: Queue{Source: "jobs"}}},
		"[0].max_retries: use 0 to 50":                           {{Group: "a", Type: Shared, Queue: Queue{Source: "jobs", MaxRetries: new(51)}}},
		"[0].max_backoff: must be at least backoff":              {{Group: "a", Type: Shared, Queue: Queue{Source: "jobs", MaxBackoff: time.Second}}},
		"[0].source: the subscription would feed itself":         {{Group: "a", Type: Shared, Queue: Queue{Source: "q.dlq", QueueTopic: "q"}}},
		"[1].queue_topic: the topic jobs.a.dlq belongs to": {
			{Group: "a", Type: Shared, Queue: Queue{Source: "jobs"}}, {Group: "a.dlq", Type: KeyShared, Queue: Queue{Source: "jobs"}},
		},
		`[1].group: "ab" is never reached, because the entry for`: {{Group: "a*"}, {Group: "ab"}},
		`[1].group: "a*" is never reached`:                        {{Group: "*"}, {Group: "a*"}},
		"[0].group: a group id has at most 32767 bytes":           {{Group: setting.Pattern(strings.Repeat("g", 1<<15))}},
	} {
		if err := config.Validate(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheFirstMatchingRuleApplies(t *testing.T) {
	config := Config{{Group: "pay-test", Enforce: new(false)}, {Group: "pay-?"}, {Group: "pay-*"}}
	if err := config.Validate(); err != nil {
		t.Fatal(err)
	}
	for group, want := range map[string]*Rule{"pay-test": &config[0], "pay-1": &config[1], "pay-eu": &config[2], "pay": nil} {
		if got := config.match(group); got != want {
			t.Errorf("%s: got %v, want %v", group, got, want)
		}
	}
	if rule := config[1]; rule.Type != Exclusive || !*rule.Enforce {
		t.Errorf("defaults: got %+v", rule)
	}
	if got, want := config.Governs(), []control.Scope{{Kind: control.Group, Pattern: "pay-?"}, {Kind: control.Group, Pattern: "pay-*"}}; !slices.Equal(got, want) {
		t.Errorf("governs %v, want %v", got, want)
	}
	describe := kafka.ACL{Resource: kmsg.ACLResourceTypeGroup, Name: "pay-", Prefixed: true, Operation: kmsg.ACLOperationDescribe}
	if needs := config.Needs(); !slices.Contains(needs, describe) || len(Config{}.Needs()) > 0 {
		t.Errorf("needs %v, and %v without rules", needs, Config{}.Needs())
	}
}
